"""The phase of a run, and the commands that change it. All learners of a group apply each in step."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from thrust_rl_core import run_files
from thrust_rl_core.environment import EnvironmentSpec, changes_json
from thrust_rl_core.errors import FormatError, ThrustError, UsageError, printable
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.admin_pb2 import ControlMessage, Status
from thrust_rl_core.v1.group_pb2 import Evaluated, Order
from thrust_rl_core.v1.learner_pb2 import Join
from thrust_rl_core.v1.policy_pb2 import EvaluationResult
from thrust_rl_learner.admission.join import check_can_run, check_states, read_join
from thrust_rl_learner.admission.policy_specs import PolicySpecs, named_policies
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.data.prior import PriorData
from thrust_rl_learner.messages.inbox import Arrival, ControlResult, Inbox, Stopping
from thrust_rl_learner.messages.view import View
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.run_writer import RunWriter, cannot_load
from thrust_rl_learner.training.changes.environment_changes import EnvironmentChanges, environment_difference
from thrust_rl_learner.training.changes.set_env import ArgumentSetter
from thrust_rl_learner.training.evaluation_schedule import EvaluationSchedule
from thrust_rl_learner.training.initial_policy import InitialPolicy
from thrust_rl_learner.training.policy_learner import PolicyLearner
from thrust_rl_learner.training.training_state import TrainingState

logger = logging.getLogger(__name__)

EARLY_SAVE_SECONDS = 1.0


class Phase(Enum):
    RUNNING = auto()
    PAUSED = auto()
    HANDING_OVER = auto()  # the run is ending, and simulators send the steps that they hold
    LAST_EVALUATION = auto()
    STOPPED = auto()


class RunControl:
    """Owns the run's phase and its `TrainingState`, and applies commands and limits to them."""

    def __init__(
        self, run: Run, writer: RunWriter, factory: AlgorithmFactory, inbox: Inbox, view: View
    ) -> None:
        """Resume the run if it has a checkpoint. `view` is what it shows until it has a state."""
        self.phase = Phase.RUNNING
        self.reason = ""  # why the run ends
        self.state: TrainingState | None = None  # None until the first simulator's spaces are known
        self.evaluations = EvaluationSchedule(run.config, run.clock(), must_score=bool(run.study_id))
        self._run, self._config, self._writer, self._inbox = run, run.config, writer, inbox
        self._factory, self._group = factory, factory.group
        self._first_view = replace(view, device=factory.device)
        self._first_rate: float | None = None  # one that was set before there was an algorithm
        self._changes = EnvironmentChanges(run, writer, self.evaluations)
        self._setter = ArgumentSetter(run, self._changes)
        self._phase_began_at = self._waiting_since = self._run.clock()
        self._awaited_ranks = set(range(self._group.size))  # whose simulators have yet to hand over
        self._evaluates_last = self._has_saved_early = False
        evaluation = run.config.evaluation
        self._tells_of_budget = bool(evaluation.interval_steps or evaluation.decides_target)
        self._initial_policy = None
        if run.record.resume_from:
            self._resume()
            return
        PriorData(run.config)  # so that a wrong name does not wait for a simulator
        if source := run.config.init_from:
            self._initial_policy = InitialPolicy(source, writer.read_initial_policy(source))

    @property
    def confirmed_state(self) -> TrainingState | None:
        """The state, if it may be trained and saved. After a changed resume, a step must come first."""
        return None if self._changes.unconfirmed else self.state

    def apply(self, order: Order, rank: int) -> ControlResult | int | None:
        """Carry out a command that the learner `rank` was given, and return what its `Inbox` promised."""
        match order.WhichOneof("kind"):
            case "control":
                return self._control(order.control, rank)
            case "admit":
                self.admit(order.admit)
                return self._run.take_seed() if rank == self._group.rank else None
            case "stop":
                self._end(order.stop, evaluate_last=False)
            case "finish":
                self._end(order.finish, evaluate_last=True)
            case "evaluated":
                self._note_evaluated(order.evaluated)
            case "eval_steps" if self.state:
                self.state.counters.eval_steps += order.eval_steps
            case "call_off":
                self._setter.call_off(order.call_off)
            case "handed_over":
                self._awaited_ranks.discard(rank)
        return None

    def admit(self, join: Join) -> None:
        """Build the networks from the first simulator's spaces, or refuse spaces that differ from them."""
        agents, environment = read_join(join)
        check_states(self._config, agents)
        self._setter.check_can_follow(join, environment)
        if join.plays_episodes:
            self.evaluations.step_cost = max(1, join.step_cost)
        if self.state:
            generation = self.state.generation
            if mismatch := generation.policy_specs.mismatch(agents):
                raise UsageError(mismatch, f"This run is of {printable(generation.environment.name)}.")
            check_can_run(join, self.state.snapshots.values())
            self._changes.note_joined(self.state, environment, join)
            return
        if environment.is_another_task_than(EnvironmentSpec(self._config.env or "")):
            raise UsageError(
                f"it runs {environment.name}, but this run is of {self._config.env}", "Leave --env out."
            )
        specs, number = PolicySpecs.of_agents(self._config, agents), self._run.record.generation
        with self._group.alike():
            state = TrainingState(self._run, self._factory, number, specs, environment, self._initial_policy)
        check_can_run(join, state.snapshots.values())
        self.state, self._initial_policy = state, None
        state.keep_steps_in(self._writer.steps)
        if state.has_kept_replays:  # its steps are of use only beside a checkpoint
            self._writer.save_soon()
        self._changes.note_steps(state, join.code_digest or self._run.code_digest)
        self._changes.note_joined(state, environment, join)
        if self._first_rate:
            self._set_rate(self._first_rate, "")

    def receive(self, arrivals: list[Arrival]) -> None:
        for arrival in arrivals:
            assert self.state
            if self._changes.unconfirmed:
                self._changes.confirm(self.state)
            self.state.receive(arrival)

    def advance(self) -> None:
        """Enter any phase that is due. The steps that a limit on steps allowed are trained on first."""
        state = self.confirmed_state
        if self.state:
            self.state.counters.run_clock(not (self._is_paused or self.reason), self._run.clock())
        if self.phase == Phase.HANDING_OVER and not self._awaited_ranks:
            if not (state and self.reason == "steps" and state.has_last_update()):
                self._conclude()
        elif state and not self.reason:
            limit = state.counters.limit_reached()
            if limit and not (limit == "steps" and state.has_last_update()):
                self._end(limit, evaluate_last=True)

    def steps_wanted(self) -> int | None:
        """Return the steps that an update lacks, or None if none may run."""
        if self.phase == Phase.HANDING_OVER and not self._awaited_ranks:
            return 0
        if self.phase != Phase.RUNNING or self.state is None:
            return None
        return 1 if self._changes.unconfirmed else self.state.steps_wanted()  # a step confirms a resume

    def check_timers(self, peers: Mapping[int, Status]) -> None:
        """Apply the limits on time, and ask for an evaluation if one is due."""
        now, state = self._run.clock(), self.confirmed_state
        if self._is_paused or (self.state and self.state.counters.has_stepped):
            self._waiting_since = now
        if self._group.leads:
            self._check_time_limits(now)
        # An evaluation falls to the first learner that has a simulator which can play it.
        fleets = {**peers, self._group.rank: self._inbox.fleet_status}
        able = (rank for rank, fleet in fleets.items() if any(each.can_evaluate for each in fleet.simulators))
        if state is None or min(able, default=0) != self._group.rank:
            self.evaluations.job = self._setter.job = None
        elif self.phase == Phase.LAST_EVALUATION:
            self.evaluations.consider_last(state.standing(), now)
        elif self.reason or self._setter.trial:
            self.evaluations.job = None
            self._setter.consider(state.standing(), self.evaluations.step_cost)
        else:
            self.evaluations.consider(state.standing(), now, self._is_paused)
            if self.evaluations.lacks_steps and self._tells_of_budget:
                self._tells_of_budget = False
                logger.info(
                    "evaluations wait until they fit in their share of the steps. See evaluation.share."
                )

    def write_due(self, view: View) -> None:
        """Write metrics and checkpoints. A long ending gets one early, in case the process is killed."""
        if (state := self.confirmed_state) and self.phase != Phase.STOPPED:
            evaluates = self.phase == Phase.LAST_EVALUATION
            waits = evaluates or (self.phase == Phase.HANDING_OVER and bool(self._awaited_ranks))
            is_long = self._run.clock() - self._phase_began_at >= EARLY_SAVE_SECONDS
            if early := waits and is_long and not self._has_saved_early:
                self._has_saved_early = True
                logger.info(
                    "evaluating the last policy" if evaluates else "waiting for the simulators' last steps"
                )
            self._writer.write_due(view, state.checkpoint, early)

    def view(self, **more: Any) -> View:
        more |= {"paused": self._is_paused, "ending": bool(self.reason)}
        more["env_changes"] = self._run.record.env_changes
        if self.state is None:
            return replace(self._first_view, learning_rate=self._first_rate or self._config.lr, **more)
        view = self.state.view(
            device=self.state.device or self._factory.device,
            finishing=self.phase == Phase.LAST_EVALUATION,
            job=self._setter.job or self.evaluations.job,
            evaluation=self.evaluations.latest,
            **more,
        )
        # A full queue must not hold back the step that confirms a resume.
        return view if self.confirmed_state else replace(view, backlog=0, held=0)

    @property
    def _is_paused(self) -> bool:
        policies = self.state.policies.values() if self.state else ()
        return self.phase == Phase.PAUSED or (bool(policies) and all(each.paused for each in policies))

    def _enter(self, phase: Phase) -> None:
        self.phase, self._phase_began_at = phase, self._run.clock()
        self._has_saved_early = False

    def _end(self, reason: str, evaluate_last: bool) -> None:
        if not self.reason:
            self.reason, self._evaluates_last = reason, evaluate_last
            self._setter.give_up(Stopping())
            self._enter(Phase.HANDING_OVER)
        elif not evaluate_last:
            self._evaluates_last = False
            if self.phase == Phase.LAST_EVALUATION:
                self._conclude()

    def _conclude(self) -> None:
        """Now that all steps are in, wait for an evaluation of the last policy, or stop."""
        if state := self.confirmed_state:
            state.end()
            run, schedule = state.standing(), self.evaluations
            if self._evaluates_last and schedule.has_room_for_last(run, self.reason):
                self._enter(Phase.LAST_EVALUATION)
                return
            if self.reason in ("steps", "time") and schedule.is_behind(run):
                logger.info(
                    "the last policy was not evaluated. An episode takes up to %s steps, with %s to spare. "
                    "Use eval, or raise evaluation.share and evaluation.last_wait.",
                    *(f"{schedule.episode_steps(run):,}", f"{schedule.spare_steps(run):,}"),
                )
        self._enter(Phase.STOPPED)

    def _check_time_limits(self, now: float) -> None:
        """Apply the leader's clock, through a command that reaches all learners at one tick."""
        limit, state, waited = self._config.max_time, self.confirmed_state, now - self._waiting_since
        if self.reason or not limit:
            return
        if state and state.counters.seconds(now) >= limit:
            self._inbox.finish("time")
        elif waited >= limit + self._config.build_timeout:
            logger.warning(
                "no step has come in %.0f s. Check that simulators have joined. "
                "If the environment needs longer to start, raise build_timeout.",
                waited,
            )
            self._inbox.finish("time")

    def _control(self, control: ControlMessage, rank: int) -> ControlResult:
        kind = control.WhichOneof("kind")
        named = control.policy_id if len(self._policies(control.policy_id)) < len(self._policies("")) else ""
        if named and kind not in ("pause", "resume", "set_learning_rate"):
            raise UsageError("this control concerns the whole run", "Leave --policy out.")
        if self._changes.unconfirmed and kind in ("save_checkpoint", "load_checkpoint"):
            raise ThrustError("the changed environment has yet to give a step", "Start a simulator first.")
        match kind:
            case "pause" | "resume":
                if not (named or self.reason):
                    self._enter(Phase.PAUSED if kind == "pause" else Phase.RUNNING)
                for policy in self._policies(named) if named or kind == "resume" else ():
                    policy.paused = kind == "pause"
            case "set_learning_rate":
                self._set_rate(control.set_learning_rate.rate, named)
            case "save_checkpoint":
                if self.state is None:
                    raise ThrustError(
                        "there is nothing to save until a simulator has joined", "Start one first."
                    )
                saving = self._writer.save(self.state.checkpoint, control.save_checkpoint.path, rank)
                return ControlResult(self.view(), saving=saving)
            case "load_checkpoint":
                return self._load(control.load_checkpoint.path)
            case "set_environment":
                if self.reason:
                    raise Stopping
                if not self.confirmed_state:
                    raise ThrustError("no simulator has stepped", "Start one first.")
                trial = self._setter.begin(control.set_environment.arguments_json)
                return ControlResult(self.view(), trial=trial)
            case "shutdown":
                self._end("shutdown", evaluate_last=False)
        return ControlResult(self.view())

    def _policies(self, name: str) -> list[PolicyLearner]:
        policies = self.state.policies if self.state else {}
        return [policies[each] for each in named_policies(list(policies), name)]

    def _set_rate(self, rate: float, name: str) -> None:
        self._first_rate = rate
        for policy in self._policies(name):
            policy.fix_rate(rate)

    def _load(self, name: str) -> ControlResult:
        """Go back to a checkpoint, in a new generation."""
        if self.reason:
            raise ThrustError("the run is finishing", "Start it again with another limit first.")
        path, checkpoint = self._writer.to_load(name)
        old, number = self.state, self._run.record.generation + 1
        try:
            specs = PolicySpecs.of_snapshots(self._config, checkpoint.snapshots)
            if old and (difference := specs.difference(old.generation.policy_specs)):
                raise FormatError(difference)
            with self._group.alike():
                state = TrainingState.restore(self._run, self._factory, number, checkpoint)
        except (FormatError, MemoryError) as error:
            raise cannot_load(path, error) from error
        self._writer.note_loaded(path, number)
        for policy_id, policy in old.policies.items() if old else ():
            state.policies[policy_id].paused = policy.paused
        self.state, state.sender_code = state, old.sender_code if old else {}
        state.keep_steps_in(self._writer.steps, goes_back=True)
        code_digest = old.code_digest if old else self._run.code_digest
        difference = environment_difference(checkpoint, self._run)
        warning = self._changes.note_loaded(state, code_digest, difference)
        return ControlResult(self.view(), path, warning)

    def _resume(self) -> None:
        path, checkpoint = self._writer.to_resume()
        try:
            self.state = TrainingState.resume(self._run, self._factory, checkpoint)
        except FormatError as error:
            raise UsageError(
                f"cannot resume from {path}: {error}", "Use another --run-dir for a new run."
            ) from error
        logger.info("resumed from %s, at step %s", path, f"{self.state.counters.env_steps:,}")
        if self.state.has_kept_replays and not all(each.history for each in checkpoint.policies.values()):
            self._writer.save_soon()  # so that a crash finds the steps that follow
        self._changes.note_resumed(self.state, checkpoint)
        if self.state.has_kept_replays and not self._changes.unconfirmed:
            self.state.generation = replace(self.state.generation, takes_earlier_steps=True)
        self._waiting_since = self._run.clock()

    def _note_evaluated(self, outcome: Evaluated) -> None:
        if not self.state or outcome.generation != self.state.generation.number:
            return
        if outcome.changes_json != changes_json(self._run.record.env_changes):  # a trial, or from before one
            self._setter.conclude(self.state, outcome)
            return
        snapshots = {each.policy_id: each for each in map(Snapshot.parse, outcome.snapshots)}
        self.evaluations.record(outcome, snapshots, self._run.clock())
        if snapshots:
            self._writer.note_evaluation(list(snapshots.values()), outcome)
            self._check_target(outcome.result)
        elif outcome.error:
            logger.warning(
                "an evaluation failed: %s To do without, set evaluation.episodes=0.", outcome.error
            )
        if outcome.is_last and self.phase == Phase.LAST_EVALUATION:
            self._evaluates_last = False
            self._conclude()

    def _check_target(self, result: EvaluationResult) -> None:
        target = self._config.target_return if self._config.evaluation.decides_target else None
        is_whole = result.episodes == self._config.evaluation.episodes
        if target is not None and is_whole and result.mean_return >= target and not self.reason:
            logger.info(
                "version %d reached the target, with a greedy return of %g. It is kept as %s.",
                *(result.policy_version, result.mean_return, run_files.BEST),
            )
            self._end("target", evaluate_last=False)
