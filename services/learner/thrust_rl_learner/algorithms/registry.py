"""The one place that turns an algorithm's name into its class, in torch or in NumPy."""

import importlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.config import Config
from thrust_rl_core.errors import UsageError
from thrust_rl_core.secret_arguments import revealed
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import importing
from thrust_rl_learner.algorithms.base import Algorithm, Flow, Setup
from thrust_rl_learner.algorithms.numpy_mlp.actor_critic import NumpyA2C, NumpyPPO
from thrust_rl_learner.algorithms.numpy_mlp.support import supports
from thrust_rl_learner.algorithms.specs import SPECS
from thrust_rl_learner.buffers.hindsight import ComputeReward
from thrust_rl_learner.runtime.devices import choose_device
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.runtime.process import set_blas_threads, set_torch_threads
from thrust_rl_learner.runtime.ram import RamNeeds

# A built-in algorithm is the class NAME of the module `name`, which loads torch. These are the fast paths.
_NUMPY_CLASSES: dict[str, Callable[[Setup], Algorithm]] = {"a2c": NumpyA2C, "ppo": NumpyPPO}


class AlgorithmFactory:
    """Chooses the run's device, and builds an algorithm on it for each policy."""

    def __init__(
        self,
        config: Config,
        seed: int,
        group: Group | None = None,
        run_dir: Path = Path(),
        compute_reward: ComputeReward | None = None,
    ) -> None:
        """`compute_reward` is the environment's, if this host could build one."""
        self._config, self._seed, self.group, self._run_dir = config, seed, group or Group(), run_dir
        self.device = choose_device(config.device)
        if config.algo_args and ":" not in (config.algo or ""):
            raise UsageError(
                "algo_args are for an algorithm of your own", "Set keys such as a2c.gamma instead."
            )
        for name in (config.algo or "", config.observations.encoder):
            if ":" in name:
                importing.find(name)  # so that a wrong name does not wait for a simulator
        named = config.hindsight.reward
        self._compute_reward = importing.find(named) if named else compute_reward
        set_blas_threads(config.threads)  # only now, since that code may load a BLAS of its own

    def build(
        self,
        name: str,
        spaces: Spaces,
        policy_id: str = DEFAULT_POLICY,
        index: int = 0,
        config: Config | None = None,
        sibling: Algorithm | None = None,
        ram: RamNeeds | None = None,
    ) -> Algorithm:
        """Build an algorithm, with the run's config unless another is given.

        `index` counts the run's policies, which differ in seed and share `ram`.
        """
        seed = np.random.SeedSequence(self._seed, spawn_key=(2, index) if index else (0,))
        config = config or self._config
        shared = (self._run_dir, self.group, ram if ram and not sibling else RamNeeds(), self._compute_reward)
        setup = Setup(config, spaces, seed, self.device, policy_id, *shared, sibling)
        if name in _NUMPY_CLASSES and supports(setup, SPECS[name]):
            algorithm = _NUMPY_CLASSES[name](setup)
        elif name in SPECS:
            set_torch_threads(self._config.threads)
            module = "xqc" if name == "sac" and config.sac.variant == "xqc" else name
            algorithm = getattr(importlib.import_module(f"{__package__}.{module}"), module.upper())(setup)
        else:
            algorithm = _build_users(name, setup)
        if config.hindsight.enabled and not algorithm.relabels_goals:
            remedy = f"Use --algo {'dqn' if spaces.action.discrete else 'sac'}."
            raise UsageError("only DQN and SAC can learn from relabelled goals", remedy)
        algorithm.learning_rate = config.lr or algorithm.learning_rate
        return algorithm


def _build_users(name: str, setup: Setup) -> Algorithm:
    from thrust_rl_learner.networks.mlp import seeded_torch

    set_torch_threads(setup.config.threads)
    kind = importing.find(name)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise UsageError(
            f"{name} is not an algorithm", "Make it a subclass of thrust_rl.algorithms.Algorithm."
        )
    if missing := sorted(kind.__abstractmethods__):
        raise UsageError(f"{name} lacks {', '.join(missing)}", "Define them.")
    kind.spec.check(setup.spaces, "the environment", setup.config)
    with seeded_torch(setup.seed):
        arguments = revealed(setup.config.algo_args, "algo")
        algorithm: Algorithm = importing.build(name, kind, setup, arguments=arguments, setting="algo_args")
    if not isinstance(getattr(algorithm, "flow", None), Flow):
        raise UsageError(f"{name} has no flow", "Set one, as in: self.flow = Flow(batch=256, budget=512)")
    return algorithm
