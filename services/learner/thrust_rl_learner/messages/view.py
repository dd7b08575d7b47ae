"""The read-only summaries that the training thread publishes, so that no thread sees half an update."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from thrust_rl_core.config import Config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.admin_pb2 import MemberStatus, Status
from thrust_rl_core.v1.learner_pb2 import WINDOW_MODE_CONTINUOUS, WINDOW_MODE_EPISODES, Role, Welcome, Window
from thrust_rl_core.v1.policy_pb2 import EvaluationResult, TrainingStats
from thrust_rl_learner.admission.policy_specs import PolicySpecs
from thrust_rl_learner.algorithms.base import Flow, Losses
from thrust_rl_learner.algorithms.specs import AlgorithmSpec
from thrust_rl_learner.messages.evaluation_job import EvaluationJob


@dataclass(frozen=True)
class Totals:
    """The counters of a whole run."""

    env_steps: int = 0
    dropped_steps: int = 0
    episodes: int = 0
    updates: int = 0
    mean_return: float | None = None
    seconds: float = 0.0
    eval_steps: int = 0

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Totals":
        return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})


@dataclass(frozen=True)
class Generation:
    """The facts that stay fixed from a start or a checkpoint's load until the next."""

    number: int
    first_versions: Mapping[str, int]  # by policy
    algo: str  # with commas between them, if the policies differ in it
    spec: AlgorithmSpec  # the plain one, if they differ in it
    flow: Flow
    policy_specs: PolicySpecs
    environment: EnvironmentSpec
    first_totals: Totals
    takes_earlier_steps: bool = False  # whether it has resumed the same task, with replays that lost nothing

    def welcome(self, config: Config, run_id: str, seed: int, copies: int) -> Welcome:
        window = config.window
        mode = WINDOW_MODE_EPISODES if window.mode == "episodes" else WINDOW_MODE_CONTINUOUS
        return Welcome(
            run_id=run_id,
            generation=self.number,
            seed=seed,
            copies=copies,
            lock_step=self.flow.lock_step,
            info_keys=self.spec.all_info_keys(config),
            wants_step_info=config.keep_steps or bool(self.spec.info_keys),
            window=Window(mode=mode, length=window.length, interval=window.interval or window.length),
            roles=[Role(pattern=pattern, policy_id=policy) for pattern, policy in self.policy_specs.roles],
            past_opponent_share=config.self_play.past_share * config.self_play.enabled,
        )


@dataclass(frozen=True)
class PolicyView:
    """One policy's latest snapshot, losses and counters."""

    algo: str
    snapshot: Snapshot
    opponents: tuple[Snapshot, ...]
    losses: Losses | None
    learning_rate: float
    env_steps: int
    updates: int
    mean_return: float | None
    paused: bool
    lag: float | None
    causes: tuple[str, ...] = ()  # of not learning, as sentences

    def stats(self) -> TrainingStats | None:
        if self.losses is None:
            return None
        return TrainingStats(
            **vars(self.losses),
            step=self.updates,
            avg_reward=self.mean_return,
            policy_id=self.snapshot.policy_id,
            env_steps=self.env_steps,
        )


@dataclass(frozen=True)
class View:
    """The state of the run after an update or a command."""

    totals: Totals = field(default_factory=Totals)
    version: int = 0  # the highest of any policy
    generation: Generation | None = None  # None until the first simulator's spaces are known
    policies: Mapping[str, PolicyView] = field(default_factory=dict)
    learning_rate: float | None = None  # the first policy's
    received: int = 0  # steps taken from this learner's inbox in this generation
    backlog: int = 0  # steps that the algorithms hold and have yet to train on
    held: int = 0  # those of them that wait for their successors
    speed: float = math.inf  # steps a second that the learner can train on
    reward_per_step: float | None = None
    info: Mapping[str, float] = field(default_factory=dict)
    env_changes: Mapping[str, Any] = field(default_factory=dict)  # the arguments that `set-env` has changed
    members: Sequence[MemberStatus] = ()  # of a population
    device: str = ""
    paused: bool = False
    ending: bool = False  # it gives no more credit, and collects the steps that simulators hold
    finishing: bool = False  # it waits only for a last evaluation
    job: EvaluationJob | None = None  # what this learner's simulators should evaluate
    evaluation: EvaluationResult | None = None  # the latest
    last_checkpoint: Path | None = None  # the one that was saved at the end
    peers: Mapping[int, Status] = field(default_factory=dict)  # the simulators of the other learners, by rank

    @cached_property
    def snapshots(self) -> dict[str, Snapshot]:
        return {name: policy.snapshot for name, policy in self.policies.items()}

    @cached_property
    def opponents(self) -> dict[str, tuple[Snapshot, ...]]:
        return {name: policy.opponents for name, policy in self.policies.items()}

    @cached_property
    def versions(self) -> dict[str, range]:
        """The versions that each policy has had in this generation."""
        first = self.generation.first_versions if self.generation else {}
        return {name: range(first[name], snapshot.version + 1) for name, snapshot in self.snapshots.items()}


class ViewFeed:
    """Carries each new view, with the steps that were dropped since the last, to the network thread."""

    def __init__(self) -> None:
        self.latest = View()
        self._unread = deque[tuple[View, Counter[str]]]()
        self._wake: Callable[[], object] = lambda: None

    def subscribe(self, wake: Callable[[], object]) -> None:
        """Have the publishing thread call `wake` whenever a view is urgent."""
        self._wake = wake

    def publish(self, view: View, dropped: Counter[str] | None = None, urgent: bool = False) -> None:
        self.latest = view
        self._unread.append((view, dropped or Counter()))
        if urgent:
            self._wake()

    def take(self) -> Iterator[tuple[View, Counter[str]]]:
        while self._unread:
            yield self._unread.popleft()
