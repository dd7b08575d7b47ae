"""What the rest of the product knows about each algorithm. It loads on a host without torch."""

import json
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from thrust_rl_core.config import Config
from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces.specs import ActionSpace, Spaces
from thrust_rl_core.v1.learner_pb2 import Join

TOTAL_COPIES_FOR_EPISODES = 4  # all of their episodes may end at once, and no lag limit applies
SLOW_STEP_SECONDS = 0.005  # from here on, the steps that a replay saves outweigh the updates that it costs
SLOW_STEPS = "Steps are slow"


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

    @property
    def section(self) -> str:
        """The prefix of its settings."""
        return self.name or "algo_args"

    def settings(self, config: Config) -> Any:
        return getattr(config, self.section)

    def check(self, spaces: Spaces, env: str) -> None:
        """Refuse an environment in which the algorithm cannot act."""
        if not self.supports(spaces.action):
            name = self.name.upper() or "this algorithm"
            raise UsageError(
                f"{name} needs {self.needs}, but {env} has {spaces.action.leaf}",
                f"Use --algo {' or '.join(fitting_algorithms(spaces))}.",
            )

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


A2C_SPEC = AlgorithmSpec("a2c", copies=Copies(64, 8, 32), budget_setting="a2c.batch_size")
PPO_SPEC = AlgorithmSpec("ppo", copies=Copies(8, 4, 8), budget_setting="ppo.batch_size")
SAC_SPEC = AlgorithmSpec(
    "sac", lambda action: action.bounded, "bounded continuous actions", budget_setting="sac.slack_steps"
)
DQN_SPEC = AlgorithmSpec(
    "dqn", lambda action: not action.continuous, "discrete actions", budget_setting="dqn.slack_steps"
)
# The first that fits is the default.
SPECS = {spec.name: spec for spec in (SAC_SPEC, A2C_SPEC, PPO_SPEC, DQN_SPEC)}


def fitting_algorithms(spaces: Spaces) -> list[str]:
    """Return the built-in algorithms that can act in these spaces, the default first."""
    return [name for name, spec in SPECS.items() if spec.supports(spaces.action)]


def choose_algorithm(config: Config, spaces: Spaces, env: str) -> str:
    """Return the name of the algorithm to run, and refuse a built-in one that cannot act in these spaces."""
    if config.algo in SPECS:
        SPECS[config.algo].check(spaces, env)
    return config.algo or fitting_algorithms(spaces)[0]


def advice_for_slow_steps(
    config: Config, algo: str, spaces: Iterable[Spaces], step_seconds: float
) -> str | None:
    """Recommend a replay algorithm with its command, if steps are slow and `algo` uses each of them once."""
    fitting = {SAC_SPEC.name, DQN_SPEC.name}.intersection(*map(fitting_algorithms, spaces))
    if step_seconds < SLOW_STEP_SECONDS or algo not in (A2C_SPEC.name, PPO_SPEC.name) or len(fitting) != 1:
        return None
    (name,) = fitting
    return f"{SLOW_STEPS}, and {name.upper()} needs far fewer than {algo.upper()}: {_command(config, name)}"


def advice_for_goals(config: Config, spaces: Spaces) -> str | None:
    """Recommend hindsight with its command, if the observations have goals and a replay algorithm fits."""
    fitting = [name for name in fitting_algorithms(spaces) if name in (SAC_SPEC.name, DQN_SPEC.name)]
    if config.hindsight.enabled or not (spaces.observation.goal_leaves and fitting):
        return None
    command = _command(config, fitting[0])
    return f"It has goals, which hindsight learns in far fewer steps: {command} --set hindsight.enabled=true"


def _command(config: Config, algo: str) -> str:
    command = ["thrust-rl", "train", config.env or "ENV", "--algo", algo]
    command += ["--simulators", str(config.simulators)] if config.simulators > 1 else []
    for key, value in config.env_args.items():
        command += ["--env-arg", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    command += ["--set", f"wrappers={json.dumps(config.wrapper_list)}"] if config.wrappers else []
    return shlex.join(command)
