"""The choice and the writing of `best.policy`."""

import shutil
import statistics
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple

from thrust_rl_core import run_files
from thrust_rl_core.errors import ThrustError
from thrust_rl_core.files import replacing
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.group_pb2 import Evaluated
from thrust_rl_learner.messages.view import View
from thrust_rl_learner.storage.run import Run

MOST_RETURNS = 100  # that the record keeps of the best evaluation
_NO_SCORE = {"episodes": 0, "mean_return": None}


class _Choice(NamedTuple):
    snapshots: Collection[Snapshot]
    score: dict[str, Any]


class BestPolicy:
    """Keeps the snapshot with the best greedy evaluation, and of two that score alike, the later.

    The returns of training are no evidence, since they explore and mix many versions. So without an
    evaluation, the last policy is the best.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._terms = run.config.evaluation.model_dump(include={"max_steps", "seed"})
        self._score = run.record.best if run.record.best and "evaluation" in run.record.best else {}
        self._is_latest = False  # whether no evaluation has followed the best
        self._choice: _Choice | None = None
        self._written: _Choice | None = None

    def consider(self, view: View) -> None:
        if view.totals.env_steps and not self._score:
            self._choice = _Choice(view.snapshots.values(), _NO_SCORE)

    def consider_evaluated(self, snapshots: Collection[Snapshot], outcome: Evaluated) -> None:
        result = outcome.result
        returns = [each.total_reward for each in outcome.episodes[: min(result.episodes, MOST_RETURNS)]]
        score = {key: getattr(result, key) for key in ("episodes", "mean_return", "env_steps")}
        score |= {"returns": returns, "evaluation": self._terms}
        self._is_latest = self._is_beaten_by(score)
        if self._is_latest:
            self._score, self._choice = score, _Choice(snapshots, score)

    def consider_last(self, view: View) -> None:
        """Prefer an unevaluated last policy, if scores were rising and it has trained twice as long since."""
        if self._is_latest and view.totals.env_steps >= 2 * self._score["env_steps"]:
            self._score = {}
        self.consider(view)

    def set_aside(self, env_steps: int) -> Callable[[], None]:
        """Begin afresh, since the task has changed. Return what keeps the best of the old task in a file."""
        choice, self._score, self._choice, self._is_latest = self._choice, {}, None, False

        def keep() -> None:
            self._write(choice)
            kept = self._run.path / run_files.EARLIER_TASKS / f"step-{env_steps:09d}.policy"
            with suppress(FileNotFoundError), (self._run.path / run_files.BEST).open("rb") as best:
                kept.parent.mkdir(exist_ok=True)
                with replacing(kept) as partial, partial.open("wb") as file:
                    shutil.copyfileobj(best, file)

        return keep

    def write(self) -> None:
        """Write the best so far, if it has changed. Another thread may be calling `consider`."""
        self._write(self._choice)

    def _write(self, choice: _Choice | None) -> None:
        if choice is None or choice is self._written:
            return
        path = self._run.path / run_files.BEST
        try:
            with replacing(path) as partial:
                partial.write_bytes(run_files.policy_file(choice.snapshots))
        except OSError as error:
            raise ThrustError(f"cannot write {path}: {error.strerror}", "Check the disk.") from error
        version = max(each.version for each in choice.snapshots)
        self._run.change(best={"policy_version": version, **choice.score})
        self._written = choice

    def _is_beaten_by(self, score: dict[str, Any]) -> bool:
        """Compare on the seeds that both have played. A score on other terms gives way."""
        best = self._score
        if not (best and self._terms.items() <= best["evaluation"].items()):
            return True
        pairs = list(zip(score["returns"], best.get("returns", ()), strict=False))
        if score["episodes"] == best["episodes"] or not pairs:
            return bool(score["mean_return"] >= best["mean_return"])
        return bool(statistics.fmean(new - old for new, old in pairs) >= 0)
