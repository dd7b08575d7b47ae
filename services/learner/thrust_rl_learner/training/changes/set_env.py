"""The control `set-env`, which changes arguments of the environment in mid-run."""

from concurrent.futures import Future
from contextlib import suppress

from thrust_rl_core.environment import EnvironmentSpec, changes_json, parse_changes
from thrust_rl_core.errors import ThrustError, UsageError, printable
from thrust_rl_core.secret_arguments import PLACEHOLDER
from thrust_rl_core.v1.group_pb2 import Evaluated
from thrust_rl_core.v1.learner_pb2 import EvaluationRequest, Join
from thrust_rl_learner.messages.evaluation_job import EvaluationJob
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.training.changes.environment_changes import EnvironmentChanges
from thrust_rl_learner.training.evaluation_schedule import Standing
from thrust_rl_learner.training.training_state import TrainingState


class ArgumentSetter:
    """Has a simulator try new arguments on one of its copies, and puts them in force only if that works."""

    def __init__(self, run: Run, changes: EnvironmentChanges) -> None:
        self._run, self._changes = run, changes
        self.trial = ""  # all the changes, as JSON, while some of them are being tried
        self.job: EvaluationJob | None = None  # a simulator takes it as an episode of one step
        self._answer = Future[None]()

    def check_can_follow(self, join: Join, environment: EnvironmentSpec) -> None:
        """Refuse a simulator that would step the environment as it was before a change."""
        changes = parse_changes(self.trial) or self._run.record.env_changes
        if not join.accepts_changes and environment.changed(changes) != environment:
            problem = f"set-env has changed this run's arguments to {printable(str(changes))}"
            raise UsageError(problem, "Start the simulator with --accept-env-args.")

    def begin(self, arguments_json: str) -> Future[None] | None:
        """Start a trial. Return its outcome, or None if these arguments are in force already."""
        if self._run.study_id:
            raise UsageError(
                "the trials of a study must share one environment", "Use set-env on a plain run."
            )
        if self.trial:
            raise ThrustError("another change is being tried", "Wait for its answer.")
        if not (arguments := parse_changes(arguments_json)):
            raise UsageError("no argument is given", "Give one as KEY=VALUE.")
        if PLACEHOLDER in changes_json(arguments):
            raise UsageError("set-env would store and send a secret", "Restart the simulators with it.")
        in_force = self._run.record.env_changes
        if (wanted := changes_json(in_force | arguments)) == changes_json(in_force):
            return None
        self.trial, self._answer = wanted, Future()
        return self._answer

    def consider(self, run: Standing, step_cost: int) -> None:
        """Make the trial's job, unless this generation has it."""
        if self.trial and not (self.job and self.job.generation == run.generation):
            request = EvaluationRequest(
                indices=[0], max_steps=1, steps=step_cost, changes_json=self.trial, at_once=True
            )
            self.job = EvaluationJob(request, run.snapshots, run.generation, run.totals.env_steps, self.trial)

    def conclude(self, state: TrainingState, outcome: Evaluated) -> None:
        """Take an outcome, if it is that of the trial."""
        if not self.trial or outcome.changes_json != self.trial:
            return
        try:
            if not outcome.HasField("result"):
                problem = f"the environment refuses this: {outcome.error.rstrip('.')}"
                raise UsageError(problem, "The run goes on as it was.")
            self._run.change(env_changes=parse_changes(outcome.changes_json))
        except ThrustError as error:
            self.give_up(error)
            return
        self.trial, self.job = "", None
        self._changes.note_set(state, printable(outcome.changes_json))
        self._answer.set_result(None)

    def call_off(self, arguments_json: str) -> None:
        with suppress(ThrustError):
            if changes_json(self._run.record.env_changes | parse_changes(arguments_json)) == self.trial:
                self.give_up(ThrustError("the change was called off."))

    def give_up(self, error: ThrustError) -> None:
        if self.trial:
            self.trial, self.job = "", None
            self._answer.set_exception(error)
