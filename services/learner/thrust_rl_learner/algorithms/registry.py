"""Building an algorithm on a device."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.config import Config
from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import importing
from thrust_rl_learner.algorithms.a2c import A2C
from thrust_rl_learner.algorithms.base import Algorithm, Flow, MemoryNeeds, Setup
from thrust_rl_learner.algorithms.ppo import PPO
from thrust_rl_learner.algorithms.sac import SAC
from thrust_rl_learner.runtime.devices import choose_device
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.runtime.memory import keep_freed_memory

_BUILT_IN: dict[str, Callable[[Setup], Algorithm]] = {"a2c": A2C, "ppo": PPO, "sac": SAC}


class AlgorithmFactory:
    def __init__(self, config: Config, seed: int, group: Group | None = None, run_dir: Path = Path()) -> None:
        self._config, self._seed, self.group, self._run_dir = config, seed, group or Group(), run_dir
        self.device = choose_device(config.device)
        if config.algo_args and ":" not in (config.algo or ""):
            raise UsageError(
                "algo_args are for an algorithm of your own. Set keys such as a2c.gamma instead."
            )
        for name in (config.algo or "", config.observations.encoder):
            if ":" in name:
                importing.find(name)  # so that a wrong name does not wait for a simulator
        # Left alone, it starts a thread for each of the host's cores, whatever a container's quota.
        threadpool_limits(config.threads, "blas")
        keep_freed_memory()

    def build(
        self,
        name: str,
        spaces: Spaces,
        policy_id: str = DEFAULT_POLICY,
        index: int = 0,
        memory: MemoryNeeds | None = None,
    ) -> Algorithm:
        """`index` counts the run's policies, which get different seeds, and share `memory`."""
        seed = np.random.SeedSequence(self._seed, spawn_key=(2, index) if index else (0,))
        setup = Setup(
            self._config,
            spaces,
            seed,
            self.device,
            policy_id,
            self._run_dir,
            self.group,
            memory or MemoryNeeds(),
        )
        algorithm = _BUILT_IN[name](setup) if name in _BUILT_IN else _users(name, setup)
        algorithm.learning_rate = self._config.lr or algorithm.learning_rate
        return algorithm


def _users(name: str, setup: Setup) -> Algorithm:
    import torch

    from thrust_rl_learner.networks.mlp import seeded_torch

    torch.set_num_threads(setup.config.threads)
    kind = importing.find(name)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise UsageError(f"{name} is not an algorithm. Make it a subclass of thrust_rl.algorithms.Algorithm.")
    if missing := sorted(kind.__abstractmethods__):
        raise UsageError(f"{name} lacks {', '.join(missing)}. Define them.")
    with seeded_torch(setup.seed):
        algorithm: Algorithm = importing.build(
            name, kind, setup, arguments=setup.config.algo_args, setting="algo_args"
        )
    if not isinstance(getattr(algorithm, "flow", None), Flow):
        raise UsageError(f"{name} has no flow. Set one, as in: self.flow = Flow(batch=256, budget=512)")
    return algorithm
