"""Noticing that the environment is not the one that the run's steps and scores came from."""

import logging
from collections.abc import Mapping
from typing import Any

from thrust_rl_core.config import Config
from thrust_rl_core.errors import printable
from thrust_rl_learner.storage.resuming import differences
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.run_writer import MOST_CHANGES, RunWriter
from thrust_rl_learner.training.evaluation_schedule import EvaluationSchedule
from thrust_rl_learner.training.state import TrainingState

logger = logging.getLogger(__name__)

_EDITED = "its code was edited"


def environment_difference(saved: Mapping[str, Any], config: Config) -> str:
    """Say how the environment's settings differ from those in a checkpoint, if both name one."""
    if not (saved.get("env") and config.env):
        return ""
    now = config.model_dump(mode="json", include={"env", "env_args", "wrappers"})
    if ".py:" in saved["env"] and saved["env"].partition(".py:")[2] == config.env.partition(".py:")[2]:
        del now["env"]  # a file may have moved, and its digest tells whether it is the same
    return printable("; ".join(differences({"wrappers": [], **saved}, now)))


class EnvironmentChanges:
    """Warns of a change and records it, discards the old scores, and applies `old_steps`."""

    def __init__(self, run: Run, writer: RunWriter, evaluations: EvaluationSchedule) -> None:
        self._config, self._writer, self._evaluations = run.config, writer, evaluations
        self._reads_code = bool(run.code_digest)  # as under `train`, whose simulators start from the files
        self._scored_code = ""  # the digest of the code that the best score is of

    def note_joined(self, training: TrainingState, code_digest: str) -> None:
        """Take the code of a simulator that has joined. One that an edit left behind changes nothing."""
        if code_digest in training.code_digests[:-1] and not self._reads_code:
            logger.warning(
                "a simulator runs an earlier form of the environment's code. Update and restart it."
            )
        else:
            self.note_steps(training, code_digest)

    def note_steps(self, training: TrainingState, code_digest: str, difference: str = "") -> None:
        """Take the code that new steps will come from, and any `difference` in its settings."""
        if what := self._what_changed(training, code_digest, difference):
            scores_are_old = bool(difference) or code_digest != self._scored_code
            self._note(training, f"the environment has changed: {what}", scores_are_old)
        self._scored_code = code_digest if what else self._scored_code or code_digest
        self._apply(training, code_digest, bool(what))

    def note_loaded(self, training: TrainingState, code_digest: str, difference: str) -> str:
        """Compare a loaded checkpoint with the run's environment, and return the warning if they differ."""
        if what := self._what_changed(training, code_digest, difference):
            what = f"the checkpoint is of another environment: {what}"
            self._note(training, what, scores_are_old=False)
        self._apply(training, code_digest, bool(what))
        return what

    def note_evaluated(self, training: TrainingState, code_digest: str) -> None:
        """Take the code that an evaluation ran, which is always the newest, since its process is."""
        if code_digest and self._scored_code not in ("", code_digest):
            logger.warning(
                "the environment's code was edited. Evaluations now run the new code, and earlier scores no "
                "longer count. Simulators keep the old code until they are restarted."
            )
            self._writer.note_change("an evaluation ran edited code", training, forget_best=True)
        self._scored_code = code_digest or self._scored_code

    @staticmethod
    def _what_changed(training: TrainingState, code_digest: str, difference: str) -> str:
        edited = code_digest and training.code_digest not in ("", code_digest)
        return difference or (_EDITED if edited else "")

    def _note(self, training: TrainingState, what: str, scores_are_old: bool) -> None:
        if self._config.old_steps == "drop":
            steps = "The stored steps are dropped."
        else:
            steps = "The stored steps are still trained on, unless you resume with --set old_steps=drop."
        logger.warning("%s. The earlier returns no longer count. %s", what, steps)
        self._writer.note_change(what, training, forget_best=scores_are_old)
        if scores_are_old:
            self._evaluations.forget_scores()

    def _apply(self, training: TrainingState, code_digest: str, changed: bool) -> None:
        if code_digest:
            earlier = [each for each in training.code_digests if each != code_digest]
            training.code_digests = (*earlier[-MOST_CHANGES:], code_digest)
        if changed:
            training.note_change()
        if self._config.old_steps == "drop":
            training.drop_old_steps()
