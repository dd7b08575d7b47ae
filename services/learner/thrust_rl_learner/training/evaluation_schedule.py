"""When to evaluate, and with how many steps. It does no I/O and reads no clock."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from thrust_rl_core.config import Config
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.group_pb2 import Evaluated
from thrust_rl_core.v1.learner_pb2 import EvaluationRequest
from thrust_rl_core.v1.policy_pb2 import EvaluationResult
from thrust_rl_learner.messages.evaluation_job import EvaluationJob
from thrust_rl_learner.messages.view import Totals

INTERVAL_SECONDS = 60.0
GROWTH = 1.25  # of the run's steps from one evaluation to the next, where no clock may decide
SHORTEST_LAST_WAIT = 30.0
LONGEST_PAUSE = 32  # in intervals, after failures in a row
HEADROOM = 2  # where episodes differ in length, a greedy one may be this much longer than any so far


class Standing(NamedTuple):
    """What the schedule needs to know of the run."""

    snapshots: Mapping[str, Snapshot]
    generation: int
    totals: Totals
    lengths: Collection[int]  # of the latest episodes of training
    trains_on_evaluations: bool = False
    changes: str = ""  # the arguments that `set-env` has changed, as JSON


class EvaluationSchedule:
    """Keeps evaluations within their share of the run's steps, and begins none that could not end."""

    def __init__(self, config: Config, now: float, must_score: bool = False) -> None:
        """With `must_score`, as a trial of a study has, the last evaluation plays an episode at any cost."""
        self.step_cost = 1  # the steps that one step of an episode counts for
        self.steps_locally = False
        self.lacks_steps = False  # whether the latest that was due had to wait for its budget
        self.job: EvaluationJob | None = None
        self.latest: EvaluationResult | None = None
        self._run, self._config, self._must_score = config, config.evaluation, must_score
        self._ended_at, self._pause = now, 1
        self._versions: dict[str, int] = {}  # that were evaluated last
        self._played_steps: list[int] = []  # of each episode of the latest
        self._steps: int | None = None  # the run's, when the latest began

    def forget_scores(self) -> None:
        """Discard the evaluation in progress and the latest result."""
        self.job, self.latest, self._versions = None, None, {}

    def is_behind(self, run: Standing) -> bool:
        """Return whether the run evaluates itself, and has trained policies that are not evaluated."""
        has_changed = _versions(run.snapshots) != self._versions
        return bool(self._config.episodes and run.totals.updates) and has_changed

    def episode_steps(self, run: Standing) -> int:
        """Return the steps that an episode is expected to take at most."""
        return max(self._known_steps(run))

    def spare_steps(self, run: Standing) -> int:
        return max(0, int(self._config.share * run.totals.env_steps) - run.totals.eval_steps)

    def has_room_for_last(self, run: Standing, reason: str) -> bool:
        fits = self._must_score or self.spare_steps(run) >= self.episode_steps(run)
        waits = self._config.last_wait != 0 or (self._must_score and reason == "target")
        return self.is_behind(run) and fits and waits

    def consider(self, run: Standing, now: float, is_paused: bool = False) -> None:
        """Make a job if an evaluation is due."""
        if self.job and self.job.generation != run.generation:
            self.job = None
        has_waited = self._has_waited(run.totals.env_steps, now)
        if has_waited and not (self.job or is_paused) and self.is_behind(run):
            needed, steps = self._config.episodes * self.episode_steps(run), self.spare_steps(run)
            final_steps, seconds = self._prospect(run.totals)
            if not self._config.decides_target:  # the last policy matters most, so its steps are set aside
                steps = int(min(steps, self._config.share * final_steps - run.totals.eval_steps - needed))
            self.lacks_steps = steps < needed
            if steps >= needed:
                self._steps = run.totals.env_steps
                self._begin(run, self._config.episodes, steps, now + seconds)

    def consider_last(self, run: Standing, now: float) -> None:
        """Make the job for the last policy, with as many episodes as fit."""
        if self.job and self.job.is_last:
            return
        config, steps = self._config, self.spare_steps(run)
        episodes = max(1, min(config.episodes, steps // self.episode_steps(run)))
        seconds = config.last_wait or max(SHORTEST_LAST_WAIT, config.share * run.totals.seconds)
        if self._must_score:
            steps, seconds = episodes * HEADROOM * config.max_steps * self.step_cost, math.inf
        self._begin(run, episodes, steps, now + seconds, is_last=True)

    def record(self, outcome: Evaluated, snapshots: Mapping[str, Snapshot], now: float) -> None:
        """Note the end of an evaluation. `snapshots` are the outcome's."""
        self._pause = min(2 * self._pause, LONGEST_PAUSE) if outcome.error else 1
        self.job, self._ended_at = None, now
        played = [
            each.steps * (1 if each.HasField("total_reward") else HEADROOM) for each in outcome.episodes
        ]
        self._played_steps = played or self._played_steps
        if outcome.HasField("result"):
            self.latest, self._versions = outcome.result, _versions(snapshots)

    def _begin(
        self, run: Standing, episodes: int, steps: int, deadline: float, is_last: bool = False
    ) -> None:
        known = self._known_steps(run)
        request = EvaluationRequest(
            indices=range(episodes),
            steps=steps,
            episode_steps=max(known),
            at_once=is_last,
            against_random=self._run.self_play.enabled,
            wants_steps=run.trains_on_evaluations and self._config.trained_on,
            seed=self._config.seed,
            max_steps=self._config.max_steps,
        )
        room = max(known) * (1 if len(known) == 1 else HEADROOM)
        facts = (run.snapshots, run.generation, run.totals.env_steps, run.changes)
        self.job = EvaluationJob(request, *facts, deadline, max(1, steps // room), is_last)

    def _known_steps(self, run: Standing) -> set[int]:
        """Return the steps of recent episodes. Until one has ended, it may last until it is cut off."""
        most = self._config.max_steps * self.step_cost
        known = (*(length * self.step_cost for length in run.lengths), *self._played_steps)
        return {max(1, min(steps, most)) for steps in known} or {most}

    def _prospect(self, totals: Totals) -> tuple[float, float]:
        """Return the steps that the run will end with, and the seconds until then, at its pace so far."""
        steps, pace = self._run.steps or math.inf, totals.env_steps / max(totals.seconds, 1e-9)
        seconds = (self._run.max_time or math.inf) - totals.seconds
        if not self.steps_locally:  # where it does, training waits for the evaluation
            seconds = min(seconds, (steps - totals.env_steps) / max(pace, 1e-9))
        return min(steps, totals.env_steps + seconds * max(pace, 1e-9)), seconds

    def _has_waited(self, env_steps: int, now: float) -> bool:
        """Return whether the interval has passed. After a failure, only time counts."""
        if self._must_score and not self._config.decides_target:  # only the last score counts
            return False
        if self._steps is None or self._steps > env_steps:  # the run has just begun, resumed or gone back
            self._steps = env_steps
        interval, steps = self._config.interval, self._config.interval_steps
        if self._pause == 1 and steps:
            return env_steps // steps > self._steps // steps
        if self._pause == 1 and self.steps_locally and not interval:
            return env_steps >= GROWTH * self._steps
        return now >= self._ended_at + self._pause * (interval or INTERVAL_SECONDS)


def _versions(snapshots: Mapping[str, Snapshot]) -> dict[str, int]:
    return {name: snapshot.version for name, snapshot in snapshots.items()}
