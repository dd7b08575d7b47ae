"""The control `set-env`, which changes arguments of the environment in mid-run."""

from concurrent.futures import Future
from contextlib import suppress

from thrust_rl_core.environment import EnvironmentSpec, changes_json, parse_changes
from thrust_rl_core.errors import ThrustError, UsageError, printable
from thrust_rl_core.secret_arguments import PLACEHOLDER
from thrust_rl_core.v1.group_pb2 import Evaluated
from thrust_rl_core.v1.learner_pb2 import Join
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.training.changes.environment_changes import EnvironmentChanges
from thrust_rl_learner.training.evaluation_schedule import EvaluationSchedule
from thrust_rl_learner.training.state import TrainingState


class ArgumentSetter:
    """Has a simulator try new arguments on one of its copies, and puts them in force only if that works."""

    def __init__(self, run: Run, evaluations: EvaluationSchedule, changes: EnvironmentChanges) -> None:
        self._run, self._evaluations, self._changes = run, evaluations, changes
        self._answer = Future[None]()
        evaluations.changes = changes_json(run.record.env_changes)

    def check_can_follow(self, join: Join, environment: EnvironmentSpec) -> None:
        """Refuse a simulator that would step the environment as it was before a change."""
        changes = parse_changes(self._evaluations.trial) or self._run.record.env_changes
        if not join.accepts_changes and environment.changed(changes) != environment:
            problem = f"set-env has changed this run's arguments to {printable(str(changes))}"
            raise UsageError(problem, "Start the simulator with --accept-env-args.")

    def begin(self, arguments_json: str) -> Future[None] | None:
        """Start a trial. Return its outcome, or None if these arguments are in force already."""
        if self._run.study_id:
            raise UsageError(
                "the trials of a study must share one environment", "Use set-env on a plain run."
            )
        if self._evaluations.trial:
            raise ThrustError("another change is being tried", "Wait for its answer.")
        if not (arguments := parse_changes(arguments_json)):
            raise UsageError("no argument is given", "Give one as KEY=VALUE.")
        if PLACEHOLDER in changes_json(arguments):
            raise UsageError("set-env would store and send a secret", "Restart the simulators with it.")
        if (wanted := changes_json(self._run.record.env_changes | arguments)) == self._evaluations.changes:
            return None
        self._evaluations.trial, self._answer = wanted, Future()
        return self._answer

    def conclude(self, state: TrainingState, outcome: Evaluated) -> None:
        """Take the outcome of the trial."""
        try:
            if not outcome.HasField("result"):
                problem = f"the environment refuses this: {outcome.error.rstrip('.')}"
                raise UsageError(problem, "The run goes on as it was.")
            self._run.change(env_changes=parse_changes(outcome.changes_json))
        except ThrustError as error:
            self.give_up(error)
            return
        self._evaluations.changes, self._evaluations.trial = outcome.changes_json, ""
        self._changes.note_set(state, printable(outcome.changes_json))
        self._answer.set_result(None)

    def call_off(self, arguments_json: str) -> None:
        with suppress(ThrustError):
            if (
                changes_json(self._run.record.env_changes | parse_changes(arguments_json))
                == self._evaluations.trial
            ):
                self.give_up(ThrustError("the change was called off."))

    def give_up(self, error: ThrustError) -> None:
        if self._evaluations.trial:
            self._evaluations.trial = ""
            self._evaluations.cancel()
            self._answer.set_exception(error)
