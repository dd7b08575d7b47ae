"""Stepping copies of an environment with the actions that the learner chooses."""

from collections.abc import Iterable

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.rollout.agent_recorder import Key
from thrust_rl_core.rollout.agent_runner import Pools, Roles, Snapshots
from thrust_rl_core.rollout.info_metrics import InfoMetrics
from thrust_rl_core.rollout.time_step import TimeStep, encode_time_step
from thrust_rl_core.transport.rows import decode_action
from thrust_rl_core.v1 import experience_pb2 as pb
from thrust_rl_simulator.rollout.single_agent import Collector
from thrust_rl_simulator.rollout.time_steps import TimeStepSource


class RemoteCollector(Collector):
    """Holds time steps until they are taken, and steps with the answers. The learner does the recording."""

    def __init__(self, source: TimeStepSource, roles: Roles, info_metrics: InfoMetrics) -> None:
        self._source, self._roles, self._info_metrics = source, roles, info_metrics
        self.unsent: list[TimeStep] = []
        self._asked: list[Key] = []
        self._actions: dict[Key, Array] = {}

    def take(self, asks: bool = True) -> list[pb.TimeStep]:
        """Return the unsent time steps. Unless it `asks`, those that want an action stay."""
        taken = [step for step in self.unsent if asks or not step.wants_action]
        self.unsent = [] if asks else [step for step in self.unsent if step.wants_action]
        self._asked = [step.key for step in taken if step.wants_action]
        return [encode_time_step(step, self._info_metrics.read(step.info)) for step in taken]

    def accept(self, actions: Iterable[pb.Action]) -> None:
        """Keep the answer to what was last taken, for the next `step`."""
        self._actions = dict(zip(self._asked, map(decode_action, actions), strict=True))

    def reset_ended(self, opponents: Pools) -> None:
        if self._source.ended:
            self._hold(self._source.reset_ended())

    def step(self, snapshots: Snapshots) -> int:
        self._hold(self._source.step(self._actions))
        self.resets_next, self.most_episodes = bool(self._source.ended), max(self._source.episodes)
        return 0

    def flush(self) -> None:
        """Do nothing, since no step is recorded here."""

    def forget_steps(self, restart: bool) -> None:
        if restart:
            self.unsent = []
            self._source.restart()

    def _hold(self, steps: list[TimeStep]) -> None:
        try:
            for step in steps:
                step.check(self._roles.spaces_of(step.agent))
        except FormatError as error:
            remedy = "Check what the environment returns."
            raise UsageError(f"a step cannot be used: {error}", remedy) from None
        self.unsent += steps
