"""The choice and the writing of `best.policy`."""

import logging
from collections.abc import Collection
from typing import Any

from thrust_rl_core import run_files
from thrust_rl_core.errors import ThrustError
from thrust_rl_core.files import replacing
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.policy_pb2 import EvaluationResult
from thrust_rl_learner.messages.view import View
from thrust_rl_learner.storage.run import Run

logger = logging.getLogger(__name__)

_NO_SCORE = (-1, 0, 0.0)


class BestPolicy:
    """Keeps the snapshot with the best evaluation, and of two that score alike, the later.

    Until there has been an evaluation, it keeps the snapshot that was current when the training mean was
    highest, where a mean of more episodes beats any mean of fewer. At the end, such a snapshot also wins if
    it is newer than all that were evaluated, and its training mean beats the best evaluation.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._terms = run.config.evaluation.model_dump(include={"episodes", "max_steps", "seed"})
        self._score = self._score_of(run.record.best) if run.record.best else _NO_SCORE
        self._best: tuple[Collection[Snapshot], dict[str, Any]] | None = None
        self._written: object = None
        self._unevaluated: tuple[Collection[Snapshot], dict[str, Any]] | None = None

    def consider(self, view: View) -> None:
        if view.policies and view.totals.mean_return is not None:
            is_full = view.returns_held >= self._run.config.return_window
            episodes = view.totals.episodes if is_full else view.returns_held
            facts = {"episodes": episodes, "mean_return": view.totals.mean_return}
            if self._score_of(facts) > self._score:
                self._take(view.snapshots.values(), facts)
            if not self._unevaluated or self._score_of(facts) >= self._score_of(self._unevaluated[1]):
                self._unevaluated = (view.snapshots.values(), facts)

    def consider_evaluated(self, snapshots: Collection[Snapshot], result: EvaluationResult) -> None:
        facts = {"episodes": result.episodes, "mean_return": result.mean_return, "evaluation": self._terms}
        if self._score_of(facts) >= self._score:
            self._take(snapshots, facts)
        if self._unevaluated and _version(self._unevaluated[0]) <= _version(snapshots):
            self._unevaluated = None

    def consider_unevaluated(self) -> None:
        """Settle the best policy when the run ends before its last one is evaluated."""
        if not (self._unevaluated and self._score[0] == 1) or self._run.config.self_play.enabled:
            return  # self-play's returns say nothing of how it would do against random play
        config = self._run.config
        if (
            config.evaluation.decides_target
            and config.target_return is not None
            and self._score[2] >= config.target_return
        ):
            return  # this is the policy that was asked for
        snapshots, facts = self._unevaluated
        if facts["mean_return"] > self._score[2]:
            logger.warning(
                "%s is version %d, which was not evaluated. Its training mean, %.4g, beats the best "
                "evaluation, %.4g.",
                *(run_files.BEST, _version(snapshots), facts["mean_return"], self._score[2]),
            )
            self._take(snapshots, facts)

    def forget_scores(self) -> None:
        self._score, self._best, self._unevaluated = _NO_SCORE, None, None

    def write(self) -> None:
        """Write the best so far, if it has changed. Another thread may be calling `consider`."""
        best = self._best
        if best is None or best is self._written:
            return
        snapshots, facts = best
        path = self._run.path / run_files.BEST
        try:
            with replacing(path) as partial:
                partial.write_bytes(run_files.policy_file(snapshots))
        except OSError as error:
            raise ThrustError(f"cannot write {path}: {error.strerror}", "Check the disk.") from error
        self._run.change(best={"policy_version": _version(snapshots), **facts})
        self._written = best

    def _take(self, snapshots: Collection[Snapshot], facts: dict[str, Any]) -> None:
        self._score, self._best = self._score_of(facts), (snapshots, facts)

    def _score_of(self, facts: dict[str, Any]) -> tuple[int, int, float]:
        if "evaluation" in facts:  # one on other terms cannot be compared, and gives way to the next
            return 1, facts["evaluation"] == self._terms, facts["mean_return"]
        return 0, min(facts["episodes"], self._run.config.return_window), facts["mean_return"]


def _version(snapshots: Collection[Snapshot]) -> int:
    return max(each.version for each in snapshots)
