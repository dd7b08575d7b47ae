"""The schedule of periodic evaluations. It does no I/O and reads no clock."""

import math
from collections.abc import Mapping
from typing import Any

from thrust_rl_core.config import Config
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.group_pb2 import Evaluated
from thrust_rl_core.v1.learner_pb2 import EvaluationRequest
from thrust_rl_core.v1.policy_pb2 import EvaluationResult
from thrust_rl_learner.messages.view import EvaluationJob

LONGEST_PAUSE = 32  # in intervals, after failures in a row


class EvaluationSchedule:
    """Decides when an evaluation is due, and remembers the latest result."""

    def __init__(self, config: Config, now: float) -> None:
        self.changes = ""  # the arguments that `set-env` has changed, as JSON
        self.trial = ""  # those that it is about to, which one step of an evaluation tries out first
        self._config, self._against_random = config.evaluation, config.self_play.enabled
        self.job: EvaluationJob | None = None
        self.latest: EvaluationResult | None = None
        self._due_at, self._pause = now + config.evaluation.interval, 1
        self._seconds = math.inf  # that the latest took
        self._versions: dict[str, int] = {}  # that were evaluated last
        self._tickets = 0
        self._steps: int | None = None  # the run's, when the latest began

    def cancel(self) -> None:
        self.job = None

    def forget_scores(self) -> None:
        """Discard the evaluation in progress and the latest result."""
        self.job, self.latest, self._versions = None, None, {}

    def is_behind(self, snapshots: Mapping[str, Snapshot]) -> bool:
        """Return whether earlier versions have been evaluated, but not these."""
        return bool(self._versions) and _versions(snapshots) != self._versions

    def is_worth_waiting_for(self, snapshots: Mapping[str, Snapshot]) -> bool:
        """Whether these are yet to be evaluated, and that is known to be quick enough."""
        return self._seconds <= self._config.last_wait and _versions(snapshots) != self._versions

    def consider(
        self, snapshots: Mapping[str, Snapshot], generation: int, env_steps: int, now: float, last: bool
    ) -> None:
        """Make a job if an evaluation is due. The `last` one replaces a job for earlier versions."""
        if self.job and self.job.generation != generation:
            self.job = None
        if self.trial:
            if not (self.job and self.job.is_trial):
                request = self._request(episodes=1, max_steps=1, changes_json=self.trial)
                self.job = EvaluationJob(request, snapshots, generation, env_steps, now, is_trial=True)
            return
        is_running = self.job and (self.job.snapshots == snapshots or not last)
        due = not is_running and (last or self._has_waited(env_steps, now))
        if due and self._config.episodes and env_steps and _versions(snapshots) != self._versions:
            self._steps = env_steps
            settings = self._config.model_dump(include={"episodes", "seed", "max_steps"})
            request = self._request(
                against_random=self._against_random, changes_json=self.changes, **settings
            )
            self.job = EvaluationJob(request, snapshots, generation, env_steps, now)

    def record(self, outcome: Evaluated, snapshots: Mapping[str, Snapshot], now: float) -> None:
        """Note the end of an evaluation. `snapshots` are the outcome's."""
        succeeded = outcome.HasField("result")
        self._pause = 1 if succeeded else min(2 * self._pause, LONGEST_PAUSE)
        self.job, self._due_at = None, now + self._pause * self._config.interval
        self._seconds = outcome.seconds if succeeded else math.inf
        if succeeded:
            self.latest, self._versions = outcome.result, _versions(snapshots)

    def _request(self, **fields: Any) -> EvaluationRequest:
        self._tickets += 1
        return EvaluationRequest(ticket=self._tickets, **fields)

    def _has_waited(self, env_steps: int, now: float) -> bool:
        """Return whether the interval has passed. After a failure, only time counts."""
        interval = self._config.interval_steps
        if interval is None or self._pause > 1:
            return now >= self._due_at
        if self._steps is None or self._steps > env_steps:  # the run has just begun, resumed or gone back
            self._steps = env_steps
        return env_steps // interval > self._steps // interval


def _versions(snapshots: Mapping[str, Snapshot]) -> dict[str, int]:
    return {name: snapshot.version for name, snapshot in snapshots.items()}
