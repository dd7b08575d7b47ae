"""Noticing that the environment is not the one that the run's steps and scores came from."""

import logging

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError, printable
from thrust_rl_core.user_code.digest import was_edited
from thrust_rl_core.v1.learner_pb2 import Join
from thrust_rl_learner.storage.checkpoints import Checkpoint
from thrust_rl_learner.storage.resuming import differences
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.run_writer import MOST_CHANGES, RunWriter
from thrust_rl_learner.training.evaluation_schedule import EvaluationSchedule
from thrust_rl_learner.training.training_state import TrainingState

logger = logging.getLogger(__name__)

MOST_SENDERS = 10_000
_RESTART = "Such steps are dropped, so update and restart."


def environment_difference(checkpoint: Checkpoint, run: Run) -> str:
    """Say how the environment's settings, with the changes of `set-env`, differ from a checkpoint's."""
    changes, played = run.record.env_changes, next(iter(checkpoint.snapshots.values())).environment_spec
    saved, config = EnvironmentSpec.from_settings(checkpoint.config), run.config.environment
    if not (saved.name and config):  # only the simulators name it
        saved = config = played
    saved = saved.changed({key: played.arguments[key] for key in changes if key in played.arguments})
    then, now = (
        {"env": each.name, "env_args": each.arguments, "wrappers": each.wrappers}
        for each in (saved, config.changed(changes))
    )
    if ".py:" in saved.name and saved.name.partition(".py:")[2] == config.name.partition(".py:")[2]:
        del now["env"]  # a file may have moved, and its digest tells whether it is the same
    return printable("; ".join(differences(then, now)))


class EnvironmentChanges:
    """Warns of a change and records it, discards the old scores, and applies `old_steps`."""

    def __init__(self, run: Run, writer: RunWriter, evaluations: EvaluationSchedule) -> None:
        self._run = run
        self._writer = writer
        self._evaluations = evaluations
        # A resume with a changed environment is unconfirmed until that has given a step.
        self.unconfirmed = False
        self._resumed_difference = ""
        self._resumed_code = ""

    def note_resumed(self, state: TrainingState, checkpoint: Checkpoint) -> None:
        """Compare the run's environment with that of the checkpoint that it resumes."""
        config, saved = self._run.config, checkpoint.config
        self._resumed_difference = environment_difference(checkpoint, self._run)
        renamed = any(saved.get(name) != getattr(config, name) for name in ("env", "hook"))
        change = _what_changed(state, self._run.code_digest, self._resumed_difference)
        self.unconfirmed = renamed or bool(change)
        if not self.unconfirmed:
            self.confirm(state)

    def confirm(self, state: TrainingState) -> None:
        """Accept the settings and the code that the run was resumed with."""
        state.keep_steps_in(self._writer.steps)
        self.note_steps(state, self._resumed_code or self._run.code_digest, self._resumed_difference)
        self._run.save_config()
        self.unconfirmed = False

    def note_joined(self, state: TrainingState, environment: EnvironmentSpec, join: Join) -> None:
        """Take the code of a simulator that has joined. One that an edit left behind changes nothing."""
        code_digest = join.code_digest
        if self.unconfirmed:
            self._resumed_code = code_digest
            if self._run.config.steps and state.counters.env_steps >= self._run.config.steps:
                self.confirm(state)  # no step will come
        elif environment.task != state.generation.environment.task:
            return
        # The simulators of `train` start from the files that it has read, so theirs is never an earlier form.
        elif code_digest in state.code_digests[:-1] and not self._run.code_digest:
            logger.warning("a simulator runs an earlier form of the environment's code. %s", _RESTART)
        elif code_digest:
            if state.sender_code and was_edited(state.code_digest, code_digest) and not self._run.code_digest:
                logger.warning(
                    "the other simulators run an earlier form of the environment's code. %s", _RESTART
                )
            self.note_steps(state, code_digest)
        if code_digest:
            state.sender_code[join.simulator_id] = code_digest
            if len(state.sender_code) > MOST_SENDERS:
                del state.sender_code[next(iter(state.sender_code))]

    def note_steps(self, state: TrainingState, code_digest: str, difference: str = "") -> None:
        """Take the code that new steps will come from, and any `difference` in its settings."""
        if what := _what_changed(state, code_digest, difference):
            self._note(state, f"the environment has changed: {what}", scores_are_old=True)
        self._apply(state, code_digest, bool(what))

    def note_set(self, state: TrainingState, arguments: str) -> None:
        """Note that `set-env` has put these arguments in force."""
        logger.info("the environment now has %s, from step %s", arguments, f"{state.counters.env_steps:,}")
        self._record(state, f"set-env gave it {arguments}", scores_are_old=True)
        self._apply(state, "", changed=True, episodes_go_on=True)

    def note_loaded(self, state: TrainingState, code_digest: str, difference: str) -> str:
        """Compare a loaded checkpoint with the run's environment, and return the warning if they differ."""
        if what := _what_changed(state, code_digest, difference):
            what = f"the checkpoint is of another environment: {what}"
            self._note(state, what, scores_are_old=False)
        self._apply(state, code_digest, bool(what))
        return what

    def _note(self, state: TrainingState, what: str, scores_are_old: bool) -> None:
        steps = "The earlier steps are set aside. To train on them too, use --set old_steps=keep."
        if self._run.config.old_steps == "keep":
            steps = "The earlier steps are still trained on."
        logger.warning("%s. The earlier returns no longer count. %s", what, steps)
        self._record(state, what, scores_are_old)

    def _record(self, state: TrainingState, what: str, scores_are_old: bool) -> None:
        change = {"what": what, "generation": state.generation.number, "env_steps": state.counters.env_steps}
        self._writer.note_change(change, forget_best=scores_are_old)
        if scores_are_old:
            self._evaluations.forget_scores()

    def _apply(
        self, state: TrainingState, code_digest: str, changed: bool, episodes_go_on: bool = False
    ) -> None:
        if code_digest:
            earlier = [each for each in state.code_digests if each != code_digest]
            state.code_digests = (*earlier[-MOST_CHANGES:], code_digest)
        if changed:
            state.note_change(episodes_go_on)
            self._writer.save_soon()
        if self._run.config.old_steps == "drop":
            state.drop_old_steps()
        elif changed and self._run.config.old_steps is None:
            try:
                state.drop_old_steps()
            except UsageError:
                logger.warning(
                    "this algorithm has no forget_steps, so it keeps any steps of the earlier task."
                )


def _what_changed(state: TrainingState, code_digest: str, difference: str) -> str:
    return difference or ("its code was edited" if was_edited(state.code_digest, code_digest) else "")
