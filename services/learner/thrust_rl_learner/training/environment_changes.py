"""Noticing that the environment is not the one that the run's steps and scores came from."""

import logging
from collections.abc import Mapping
from typing import Any

from thrust_rl_core.config import Config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import printable
from thrust_rl_core.user_code.digest import was_edited
from thrust_rl_learner.storage.resuming import differences
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.run_writer import MOST_CHANGES, RunWriter
from thrust_rl_learner.training.evaluation_schedule import EvaluationSchedule
from thrust_rl_learner.training.state import TrainingState

logger = logging.getLogger(__name__)


def environment_difference(saved: Mapping[str, Any], config: Config) -> str:
    """Say how the environment's settings differ from those in a checkpoint, if both name one."""
    if not (saved.get("env") and config.env):
        return ""
    now = config.model_dump(mode="json", include={"env", "env_args", "wrappers"})
    spec = EnvironmentSpec.from_settings(saved)
    then = {"env": spec.name, "env_args": spec.arguments, "wrappers": spec.wrappers}
    if ".py:" in saved["env"] and saved["env"].partition(".py:")[2] == config.env.partition(".py:")[2]:
        del now["env"]  # a file may have moved, and its digest tells whether it is the same
    return printable("; ".join(differences(then, now)))


class EnvironmentChanges:
    """Warns of a change and records it, discards the old scores, and applies `old_steps`."""

    def __init__(self, run: Run, writer: RunWriter, evaluations: EvaluationSchedule) -> None:
        self._run = run
        self._writer = writer
        self._evaluations = evaluations
        self._scored_code = ""  # the digest of the code that the best score is of
        # A resume with a changed environment is unconfirmed until that has given a step.
        self.unconfirmed = False
        self._resumed_difference = ""
        self._resumed_code = ""

    def note_resumed(self, state: TrainingState, saved: Mapping[str, Any]) -> None:
        """Compare the run's environment with that in the settings of the checkpoint that it resumes."""
        config = self._run.config
        self._resumed_difference = environment_difference(saved, config)
        renamed = any(saved.get(name) != getattr(config, name) for name in ("env", "hook"))
        change = _what_changed(state, self._run.code_digest, self._resumed_difference)
        self.unconfirmed = renamed or bool(change)
        if not self.unconfirmed:
            self.confirm(state)

    def confirm(self, state: TrainingState) -> None:
        """Accept the settings and the code that the run was resumed with."""
        self.note_steps(state, self._resumed_code or self._run.code_digest, self._resumed_difference)
        self._run.save_config()
        self.unconfirmed = False

    def note_joined(self, state: TrainingState, environment: EnvironmentSpec, code_digest: str) -> None:
        """Take the code of a simulator that has joined. One that an edit left behind changes nothing."""
        if self.unconfirmed:
            self._resumed_code = code_digest
            if self._run.config.steps and state.counters.env_steps >= self._run.config.steps:
                self.confirm(state)  # no step will come
        elif environment.task != state.generation.environment.task:
            return
        # The simulators of `train` start from the files that it has read, so theirs is never an earlier form.
        elif code_digest in state.code_digests[:-1] and not self._run.code_digest:
            logger.warning(
                "a simulator runs an earlier form of the environment's code. Update and restart it."
            )
        else:
            self.note_steps(state, code_digest)

    def note_steps(self, state: TrainingState, code_digest: str, difference: str = "") -> None:
        """Take the code that new steps will come from, and any `difference` in its settings."""
        if what := _what_changed(state, code_digest, difference):
            scores_are_old = bool(difference) or code_digest != self._scored_code
            self._note(state, f"the environment has changed: {what}", scores_are_old)
        self._scored_code = code_digest if what else self._scored_code or code_digest
        self._apply(state, code_digest, bool(what))

    def note_set(self, state: TrainingState, arguments: str) -> None:
        """Note that `set-env` has put these arguments in force."""
        logger.info("the environment now has %s, from step %s", arguments, f"{state.counters.env_steps:,}")
        self._record(f"set-env gave it {arguments}", state, forget_best=True)
        self._evaluations.forget_scores()
        self._apply(state, "", changed=True)

    def note_loaded(self, state: TrainingState, code_digest: str, difference: str) -> str:
        """Compare a loaded checkpoint with the run's environment, and return the warning if they differ."""
        if what := _what_changed(state, code_digest, difference):
            what = f"the checkpoint is of another environment: {what}"
            self._note(state, what, scores_are_old=False)
        self._apply(state, code_digest, bool(what))
        return what

    def note_evaluated(self, state: TrainingState, code_digest: str) -> None:
        """Take the code that an evaluation ran, which is always the newest, since its process is."""
        if was_edited(self._scored_code, code_digest):
            logger.warning(
                "the environment's code was edited. Evaluations now run the new code, and earlier scores no "
                "longer count. Simulators keep the old code until they are restarted."
            )
            self._record("an evaluation ran edited code", state, forget_best=True)
        self._scored_code = code_digest or self._scored_code

    def _note(self, state: TrainingState, what: str, scores_are_old: bool) -> None:
        if self._run.config.old_steps == "drop":
            steps = "The stored steps are dropped."
        else:
            steps = "The stored steps are still trained on, unless you resume with --set old_steps=drop."
        logger.warning("%s. The earlier returns no longer count. %s", what, steps)
        self._record(what, state, forget_best=scores_are_old)
        if scores_are_old:
            self._evaluations.forget_scores()

    def _record(self, what: str, state: TrainingState, forget_best: bool) -> None:
        change = {"what": what, "generation": state.generation.number, "env_steps": state.counters.env_steps}
        self._writer.note_change(change, forget_best)

    def _apply(self, state: TrainingState, code_digest: str, changed: bool) -> None:
        if code_digest:
            earlier = [each for each in state.code_digests if each != code_digest]
            state.code_digests = (*earlier[-MOST_CHANGES:], code_digest)
        if changed:
            state.note_change()
        if self._run.config.old_steps == "drop":
            state.drop_old_steps()


def _what_changed(state: TrainingState, code_digest: str, difference: str) -> str:
    return difference or ("its code was edited" if was_edited(state.code_digest, code_digest) else "")
