"""Building an algorithm on a device. Importing this loads torch."""

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from thrust_rl_core.config import Config
from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces import Spaces
from thrust_rl_learner.algorithms.a2c import A2C
from thrust_rl_learner.algorithms.base import Algorithm
from thrust_rl_learner.algorithms.sac import SAC


class AlgorithmFactory:
    def __init__(self, config: Config, seed: int) -> None:
        self._config = config
        self._seed = np.random.SeedSequence(seed, spawn_key=(0,))
        self._device = _device(config.device)
        self.device = str(self._device)
        # Left alone, both start a thread for each of the host's cores, whatever a container's quota.
        torch.set_num_threads(config.threads)
        threadpool_limits(1, "blas")

    def build(self, name: str, spaces: Spaces) -> Algorithm:
        config = self._config
        if name == "sac":
            algorithm: Algorithm = SAC(config.sac, spaces, self._seed, self._device)
        else:
            algorithm = A2C(config.a2c, spaces, self._seed, self._device, config.window.mode == "episodes")
        algorithm.learning_rate = config.lr or algorithm.learning_rate
        return algorithm


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if index >= count:
        raise UsageError(
            f"--device {name} needs a GPU that torch cannot see (it sees {count}). "
            "Use --device cpu, or check the driver and that torch is a CUDA build."
        )
    return torch.device("cuda", index)
