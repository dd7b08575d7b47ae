"""What the orders to the training thread do. All learners of a group carry out each, at the same tick."""

import logging
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from thrust_rl_core import run_files
from thrust_rl_core.archive import malformed_as_error
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, ThrustError, UsageError, printable
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.admin_pb2 import ControlMessage
from thrust_rl_core.v1.group_pb2 import Evaluated, Order
from thrust_rl_core.v1.learner_pb2 import Join
from thrust_rl_learner.admission.join import read_join
from thrust_rl_learner.admission.policy_specs import PolicySpecs, named_policies
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.messages.inbox import Arrival, Loaded
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.run_writer import RunWriter, cannot_load
from thrust_rl_learner.training.environment_changes import EnvironmentChanges, environment_difference
from thrust_rl_learner.training.evaluation_schedule import EvaluationSchedule
from thrust_rl_learner.training.policy_learner import PolicyLearner
from thrust_rl_learner.training.state import TrainingState

logger = logging.getLogger(__name__)

Outcome = Future[Path] | Path | Loaded | None


class Controller:
    def __init__(self, run: Run, writer: RunWriter, factory: AlgorithmFactory) -> None:
        self._group = factory.group
        self._run, self._config, self._writer, self._factory = run, run.config, writer, factory
        self.training: TrainingState | None = None
        self.evaluations = EvaluationSchedule(run.config, time.monotonic())
        self.first_rate: float | None = None  # one that was set before there was an algorithm
        self.paused = False
        # At the end, simulators hand over their steps, the last policy is evaluated, and the run stops.
        self.ending: str | None = None  # the reason
        self.awaited_ranks: set[int] = set()  # the learners whose simulators have yet to hand over
        self.last_evaluation_until: float | None = None
        self.stopped = False
        self._evaluates_last = False
        # Until a simulator has shown that a changed environment works, nothing is trained or written.
        self.on_trial = False
        self._difference = ""  # between the environment's settings and those of the resumed checkpoint
        self._trial_code = ""  # the digest of the code that is on trial
        self._changes = EnvironmentChanges(run, writer, self.evaluations)
        self._initial_policy = None if run.record.resume_from else writer.initial_policy()
        if run.record.resume_from:
            self._resume()

    def apply(self, order: Order, rank: int) -> Outcome:
        """Carry out an order that the learner `rank` was given. Return the checkpoint that it concerns."""
        match order.WhichOneof("kind"):
            case "control":
                return self._control(order.control, rank)
            case "admit":
                self.admit(order.admit)
            case "stop":
                self.stop(order.stop)
            case "finish":
                self.finish(order.finish)
            case "evaluated":
                self._note_evaluated(order.evaluated)
            case "handed_over":
                self.awaited_ranks.discard(rank)
        return None

    def admit(self, join: Join) -> None:
        """Build the networks from the first simulator's spaces, or refuse spaces that differ from them."""
        agents, environment = read_join(join)
        if self.training:
            generation = self.training.generation
            if mismatch := generation.policy_specs.mismatch(agents):
                raise UsageError(f"{mismatch}. This run is of {printable(generation.environment.name)}.")
            if self.on_trial:
                self._trial_code = join.code_digest
                if self._config.steps and self.training.counters.env_steps >= self._config.steps:
                    self._confirm_resume(self.training)  # no step will come
            elif environment.task == generation.environment.task:
                self._changes.note_joined(self.training, join.code_digest)
            return
        if environment.is_another_task_than(EnvironmentSpec(self._config.env or "")):
            raise UsageError(
                f"it runs {environment.name}, but this run is of {self._config.env}. Leave --env out."
            )
        policy_specs, number = PolicySpecs.of_agents(self._config, agents), self._run.record.generation
        with self._group.alike():
            training = TrainingState(
                self._run, self._factory, number, policy_specs, environment, self._initial_policy
            )
        self.training, self._initial_policy = training, None
        self._changes.note_steps(training, join.code_digest or self._run.code_digest)
        if self.first_rate:
            self._set_rate(self.first_rate, "")

    def receive(self, arrivals: list[Arrival]) -> None:
        for arrival in arrivals:
            assert self.training
            if self.on_trial:
                self._confirm_resume(self.training)
            self.training.receive(arrival)

    def stop(self, reason: str) -> None:
        """End the run, without waiting for an evaluation."""
        self.finish(reason)
        self._evaluates_last = False
        if self.last_evaluation_until:
            self._stop_now()

    def finish(self, reason: str) -> None:
        """End the run, but first let the last policy be evaluated if that is quick."""
        if not self.ending:
            self.ending, self._evaluates_last = reason, True
            self.awaited_ranks = set(range(self._group.size))

    def conclude(self) -> None:
        """Wait for the last evaluation or stop, now that all steps are in."""
        training = self.training
        if self._evaluates_last and training and self.evaluations.is_worth_waiting_for(training.snapshots):
            self.last_evaluation_until = time.monotonic() + self._config.evaluation.last_wait
        else:
            self._stop_now()

    def _stop_now(self) -> None:
        reached_limit = self.ending in ("target", "steps", "time")
        if (
            reached_limit
            and not self.stopped
            and self.training
            and self.evaluations.is_behind(self.training.snapshots)
        ):
            logger.warning(
                "the last policy was not evaluated, so it may be better than %s. "
                "Compare them with eval, or raise evaluation.last_wait.",
                run_files.BEST,
            )
        self.stopped = True

    def _control(self, control: ControlMessage, rank: int) -> Outcome:
        kind = control.WhichOneof("kind")
        if control.policy_id and len(self._policies(control.policy_id)) < len(self._policies("")):
            if kind not in ("pause", "resume", "set_learning_rate"):
                raise UsageError("this control concerns the whole run. Leave --policy out.")
            named = control.policy_id
        else:
            named = ""
        match kind:
            case "pause" | "resume":
                if not named:
                    self.paused = kind == "pause"
                if named or kind == "resume":
                    for policy in self._policies(named):
                        policy.paused = kind == "pause"
            case "set_learning_rate":
                self._set_rate(control.set_learning_rate.rate, named)
            case "save_checkpoint":
                self._check_not_on_trial()
                if self.training is None:
                    raise ThrustError(
                        "there is nothing to save until a simulator has joined. Start one first."
                    )
                return self._writer.save(self.training, control.save_checkpoint.path, rank)
            case "load_checkpoint":
                return self._load(control.load_checkpoint.path)
            case "shutdown":
                self.stop("shutdown")
        return None

    def _check_not_on_trial(self) -> None:
        if self.on_trial:
            raise ThrustError("the changed environment has yet to give a step. Start a simulator first.")

    def _policies(self, name: str) -> list[PolicyLearner]:
        policies = self.training.policies if self.training else {}
        return [policies[each] for each in named_policies(list(policies), name)]

    def _set_rate(self, rate: float, name: str) -> None:
        self.first_rate = rate
        for policy in self._policies(name):
            policy.fix_rate(rate)

    def _load(self, name: str) -> Loaded:
        """Go back to a checkpoint, in a new generation."""
        if self.ending:
            raise ThrustError("the run is finishing. Start it again with another limit first.")
        self._check_not_on_trial()
        path, checkpoint = self._writer.to_load(name)
        number = self._run.record.generation + 1
        try:
            policy_specs = PolicySpecs.of_snapshots(checkpoint.snapshots)
            if self.training and (
                difference := policy_specs.difference(self.training.generation.policy_specs)
            ):
                raise FormatError(difference)
            with self._group.alike():
                training = TrainingState.restore(self._run, self._factory, number, checkpoint)
        except (FormatError, MemoryError) as error:
            raise cannot_load(path, error) from error
        self._writer.note_loaded(path, number)
        for policy_id, policy in self.training.policies.items() if self.training else ():
            training.policies[policy_id].paused = policy.paused
        code_digest = self.training.code_digest if self.training else self._run.code_digest
        difference = environment_difference(checkpoint.config, self._config)
        self.training = training
        warning = self._changes.note_loaded(training, code_digest, difference)
        return Loaded(path, warning, training.view())

    def _resume(self) -> None:
        path, checkpoint = self._writer.to_resume()
        try:
            training = TrainingState.restore(
                self._run, self._factory, self._run.record.generation, checkpoint
            )
            with malformed_as_error():
                # A changed setting replaces the checkpoint's rate. Otherwise what `set-lr` chose stays.
                for policy in training.policies.values():
                    rate = _configured_rate(self._config.model_dump(), policy.algo)
                    if rate and rate != _configured_rate(checkpoint.config, policy.algo):
                        policy.algorithm.learning_rate = rate
                if checkpoint.config.get("policies", "auto") != self._config.policies:
                    raise FormatError("its agents are mapped to policies in another way")
        except FormatError as error:
            raise UsageError(
                f"cannot resume from {path}: {error}. Use another --run-dir for a new run."
            ) from error
        self.training, self._difference = training, environment_difference(checkpoint.config, self._config)
        names = ("env", "hook")
        edited = len({training.code_digest, self._run.code_digest} - {""}) > 1
        renamed = any(checkpoint.config.get(name) != getattr(self._config, name) for name in names)
        self.on_trial = bool(self._difference) or edited or renamed
        logger.info("resumed from %s, at step %s", path, f"{training.counters.env_steps:,}")
        if not self.on_trial:
            self._confirm_resume(training)

    def _confirm_resume(self, training: TrainingState) -> None:
        self._changes.note_steps(training, self._trial_code or self._run.code_digest, self._difference)
        self._run.save_config()
        self.on_trial = False

    def _note_evaluated(self, outcome: Evaluated) -> None:
        if not self.training or outcome.generation != self.training.generation.number:
            return
        snapshots = {each.policy_id: each for each in map(Snapshot.parse, outcome.snapshots)}
        self.evaluations.record(outcome, snapshots, time.monotonic())
        if snapshots:
            self._changes.note_evaluated(self.training, outcome.code_digest)
            self._writer.note_evaluation(list(snapshots.values()), outcome.result)
        if self.last_evaluation_until and not self.evaluations.is_worth_waiting_for(self.training.snapshots):
            self._stop_now()


def _configured_rate(settings: dict[str, Any], algo: str) -> float:
    return float(settings["lr"] or settings.get(algo, {}).get("lr", 0))
