"""What the rest of the product knows about each algorithm. It loads on a host without torch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from thrust_rl_core.config import Config
from thrust_rl_core.config.command import train_command
from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces.actions import ActionSpace
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1.learner_pb2 import Join

TOTAL_COPIES_FOR_EPISODES = 4  # all of their episodes may end at once, and no lag limit applies
SLOW_STEP_SECONDS = 0.005  # from here on, the steps that a replay saves outweigh the updates that it costs


class Copies(NamedTuple):
    """Default numbers of cheap copies. More make a step cheaper, but delay the first returns."""

    total: int  # in the whole fleet
    fewest: int  # in one simulator
    most: int


@dataclass(frozen=True)
class AlgorithmSpec:
    """An algorithm's settings, the spaces that it supports, and the fleet that suits it."""

    name: str = ""  # that of its config section; empty if it has none
    supports: Callable[[ActionSpace], bool] = lambda action: True
    needs: str = ""  # what `supports` asks for, in words
    copies: Copies | None = None  # without it, a simulator steps one copy
    budget_setting: str = "the budget"  # what to raise so that simulators may run further ahead
    memories: tuple[str, ...] = ("none",)  # the values of `memory.kind` that it can train
    has_central_critic: bool = False
    info_keys: tuple[str, ...] = ()  # the values of `info` that it needs with each step

    @property
    def section(self) -> str:
        """The prefix of its settings."""
        return self.name or "algo_args"

    def settings(self, config: Config) -> Any:
        return getattr(config, self.section)

    def all_info_keys(self, config: Config) -> list[str]:
        return list(dict.fromkeys([*self.info_keys, *config.info_keys]))

    def obstacle(self, config: Config, spaces: Spaces, env: str = "") -> str | None:
        """Say why the algorithm cannot act in an environment, or cannot train under these settings."""
        if not self.supports(spaces.action):
            return f"needs {self.needs}, but {env} has {spaces.action}"
        if config.memory.kind not in self.memories:
            return f"cannot train with memory.kind={config.memory.kind}"
        return "has no central critic" if config.has_central_critic and not self.has_central_critic else None

    def check(self, spaces: Spaces, env: str, config: Config | None = None) -> None:
        """Refuse a run that has an obstacle."""
        config = config or Config()
        if obstacle := self.obstacle(config, spaces, env):
            remedy = f"Use --algo {' or '.join(fitting_algorithms(config, spaces))}."
            raise UsageError(f"{self.name.upper() or 'this algorithm'} {obstacle}", remedy)

    def choose_copies(self, config: Config, join: Join, fleet_size: int | None) -> int:
        """Decide how many copies a simulator steps. `fleet_size` is known only to `train`."""
        if join.copies or config.envs or not self.copies:
            return join.copies or config.envs or 1
        if wanted := getattr(self.settings(config), "total_envs", None):
            return max(1, int(wanted) // (fleet_size or 1))
        if not join.copies_are_cheap:
            return 1
        if config.window.holds_steps:
            return max(1, TOTAL_COPIES_FOR_EPISODES // (fleet_size or TOTAL_COPIES_FOR_EPISODES))
        total, fewest, most = self.copies
        return min(most, max(fewest, total // fleet_size)) if fleet_size else fewest


_on_policy = partial(AlgorithmSpec, memories=("none", "history", "gru"), has_central_critic=True)
_off_policy = partial(AlgorithmSpec, memories=("none", "history"))
A2C_SPEC = _on_policy("a2c", copies=Copies(64, 8, 32), budget_setting="a2c.batch_size")
PPO_SPEC = _on_policy("ppo", copies=Copies(8, 4, 8), budget_setting="ppo.batch_size")
SAC_SPEC = _off_policy(
    "sac",
    lambda action: action.has_bounded_reals,
    "bounded continuous actions",
    budget_setting="sac.slack_steps",
)
DQN_SPEC = _off_policy(
    "dqn", lambda action: action.discrete, "discrete actions", budget_setting="dqn.slack_steps"
)
# The first that fits is the default.
SPECS = {spec.name: spec for spec in (SAC_SPEC, A2C_SPEC, PPO_SPEC, DQN_SPEC)}


def fitting_algorithms(config: Config, spaces: Spaces) -> list[str]:
    """Return the built-in algorithms that can train in these spaces and settings, the default first."""
    return [name for name, spec in SPECS.items() if not spec.obstacle(config, spaces)]


def choose_algorithm(config: Config, spaces: Spaces, env: str) -> str:
    """Return the name of the algorithm to run, and refuse a built-in one that cannot act in these spaces."""
    if config.algo in SPECS:
        SPECS[config.algo].check(spaces, env, config)
    return config.algo or fitting_algorithms(config, spaces)[0]


def replay_for_slow_steps(config: Config, algo: str, spaces: Iterable[Spaces], seconds: float) -> str | None:
    """Return the replay algorithm that fits, if a step takes long and `algo` uses each of them once."""
    fitting = {"sac", "dqn"}.intersection(*(fitting_algorithms(config, each) for each in spaces))
    is_wasteful = seconds >= SLOW_STEP_SECONDS and algo in (A2C_SPEC.name, PPO_SPEC.name)
    return fitting.pop() if is_wasteful and len(fitting) == 1 else None


def advice_for_slow_steps(config: Config, algo: str, spaces: Iterable[Spaces], seconds: float) -> str | None:
    if not (name := replay_for_slow_steps(config, algo, spaces, seconds)):
        return None
    return f"Steps are slow, and {name.upper()} needs far fewer than {algo.upper()}: {_command(config, name)}"


def advice_for_goals(config: Config, spaces: Spaces) -> str | None:
    """Recommend hindsight with its command, if the observations have goals and a replay algorithm fits."""
    fitting = [name for name in fitting_algorithms(config, spaces) if name in (SAC_SPEC.name, DQN_SPEC.name)]
    if config.hindsight.enabled or config.memory.reach or not (spaces.observation.goal_leaves and fitting):
        return None
    command = _command(config, fitting[0])
    return f"It has goals, which hindsight learns in far fewer steps: {command} --set hindsight.enabled=true"


def _command(config: Config, algo: str) -> str:
    """Return a command with what defines the task, since the other settings may be another algorithm's."""
    task = ("algo", "simulators", "env_args", "wrappers", "memory")
    return train_command(config.model_copy(update={"algo": algo}), only=task)
