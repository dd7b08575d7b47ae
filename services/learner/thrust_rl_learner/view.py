"""What the training thread shows to the others. All of it is immutable, so none sees half an update."""

import math
from dataclasses import dataclass, field

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_core.spaces import Spaces
from thrust_rl_core.v1.policy_pb2 import TrainingStats
from thrust_rl_learner.algorithms.base import Losses
from thrust_rl_learner.credit import Flow
from thrust_rl_learner.tally import Totals


@dataclass(frozen=True)
class Generation:
    number: int
    first_version: int
    algo: str
    flow: Flow
    spaces: Spaces
    environment: EnvironmentSpec


@dataclass(frozen=True)
class View:
    totals: Totals = field(default_factory=Totals)
    version: int = 0
    generation: Generation | None = None  # None until the first simulator's spaces are known
    snapshot: Snapshot | None = None
    losses: Losses | None = None
    learning_rate: float | None = None
    device: str = ""
    paused: bool = False
    received: int = 0  # steps taken from the inbox in this generation
    backlog: int = 0  # steps that the algorithm holds and has yet to train on
    speed: float = math.inf  # steps a second that the learner can train on

    def stats(self) -> TrainingStats | None:
        if self.losses is None:
            return None
        return TrainingStats(
            **vars(self.losses),
            step=self.totals.updates,
            avg_reward=self.totals.mean_return,
            policy_id=DEFAULT_POLICY,
            env_steps=self.totals.env_steps,
        )
