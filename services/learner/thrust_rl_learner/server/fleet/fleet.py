"""The simulators as the learner knows them. All of this runs on the network's event loop."""

import asyncio
import logging
import math
from collections import Counter

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, UsageError, printable
from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_learner.admission.join import read_join
from thrust_rl_learner.admission.validation import DeliveryValidator
from thrust_rl_learner.algorithms.base import Flow
from thrust_rl_learner.messages.inbox import Inbox, Stopping
from thrust_rl_learner.messages.view import Generation, View
from thrust_rl_learner.server.fleet.acting import Acting
from thrust_rl_learner.server.fleet.batcher import Batcher
from thrust_rl_learner.server.fleet.credit import Ledger
from thrust_rl_learner.server.fleet.evaluation_dispatch import EvaluationDispatcher
from thrust_rl_learner.server.fleet.handover import Handover
from thrust_rl_learner.server.fleet.intake import Intake
from thrust_rl_learner.server.fleet.outbox import Outbox
from thrust_rl_learner.server.fleet.session import SimulatorSession
from thrust_rl_learner.server.fleet.snapshot_history import SnapshotHistory
from thrust_rl_learner.storage.run import Run

logger = logging.getLogger(__name__)

MAX_REMEMBERED = 10_000
MAX_LISTED_AS_LOST = 20
OVERFULL_BUDGETS = 4
SILENT_SECONDS = 10.0  # beyond two steps, after which a simulator counts as lost
SLOW_UPLOAD_SECONDS = 1.0


class Fleet:
    """Admits simulators, answers their messages, and gives them credit."""

    def __init__(self, run: Run, inbox: Inbox, view: View, size: int | None) -> None:
        """Start with no simulator. `size` is their number, where `train` knows it. With 0, none may join."""
        self._config, self._run_id, self._inbox = run.config, run.record.run_id, inbox
        self.size, self._clock = size, run.clock
        self.view = view
        self.histories: dict[str, SnapshotHistory] = {}
        self.connected: dict[str, SimulatorSession] = {}
        self.lost: dict[str, SimulatorSession] = {}  # gone without a goodbye, or connected but silent
        self._handover: Handover | None = None
        self.intake = Intake(inbox)
        self.finished: pb.Finished | None = None
        self._was_stopped = False
        self._departed: dict[str, SimulatorSession] = {}
        self._ledger = Ledger(Flow(1, 1))
        self._evaluations = EvaluationDispatcher(inbox)
        self._batcher = Batcher(lambda: self.view, run.clock)
        self._share = 1.0  # of the group's simulators, and so of its budget

    def advance(self, view: View, dropped: Counter[str]) -> None:
        """Take a new view from the training thread."""
        before, self.view = self.view, view
        for name, snapshot in view.snapshots.items():
            if name not in self.histories:
                self.histories[name] = SnapshotHistory(self._config.snapshot_history, len(view.policies))
            if snapshot is not before.snapshots.get(name):
                self.histories[name].add(snapshot)
        if view.generation and view.generation is not before.generation:
            self._ledger, self.intake.accepted_steps = Ledger(view.generation.flow), 0
            for session in self.connected.values():
                self._welcome(session)
            for session in self._departed.values():
                session.acting = None
        for name, steps in dropped.items():
            if sender := self.connected.get(name) or self._departed.get(name):
                sender.dropped_steps += steps
        if view.ending and not before.ending:
            self._begin_handover()
        if view.env_changes != before.env_changes:
            for session in self.connected.values():
                session.outbox.flush(has_changes=True)
        if view.job is not before.job:
            self._assign_evaluation()
        self._grant()

    async def join(self, join: pb.Join) -> SimulatorSession:
        """Admit a simulator, or raise the reason why not. The session's `outbox` belongs to this stream."""
        if self.size == 0:
            raise UsageError("this run steps inside its learner", "Start it without --simulators 0.")
        agents, environment = read_join(join)
        if join.simulator_id in self.connected or join.simulator_id in self._departed:
            join.code_digest = ""  # its code is no newer than when it first joined
        seed = await asyncio.wrap_future(self._inbox.admit(join))
        if self.stopping:
            raise Stopping
        generation = self._generation
        outbox = Outbox(lambda: self.view, join, self._clock)
        session = self._departed.pop(join.simulator_id, self.connected.get(join.simulator_id))
        if session:
            session.outbox.close()
            session.outbox = outbox
            session.said_goodbye = session.handed_over = session.is_silent = session.is_evaluating = False
            self.lost.pop(session.id, None)
        else:
            host, env = printable(join.host, 80), printable(environment.name, 200)
            info_keys = generation.spec.all_info_keys(self._config)
            validator = DeliveryValidator(generation.policy_specs, info_keys)
            session = SimulatorSession(join.simulator_id, host, env, seed, validator, outbox)
        session.can_evaluate = join.plays_episodes
        session.can_hand_over = join.can_hand_over or join.wants_actions
        session.copies = generation.spec.choose_copies(self._config, join, self.size)
        if not join.wants_actions:
            session.acting = None
        elif not session.acting:
            session.acting = Acting(session.id, agents, self._welcome_for(session))
        session.last_seen = self._clock()
        self.connected[session.id] = session
        self._log(f"{session} joined, with {session.copies} × {session.env}")
        expected, changes = self.environment or environment, self.view.env_changes
        session.difference = (
            environment.changed(changes).difference(expected.changed(changes)) if environment.name else None
        )
        if session.difference:
            remedy = "Check its --env, --env-arg and wrappers."
            self._log(f"{session} has {session.difference}. {remedy}", logging.WARNING)
        self._welcome(session)
        self._assign_evaluation()  # before its credit, which may be all that a short-lived process waits for
        self._grant()
        return session

    def leave(self, session: SimulatorSession, outbox: Outbox) -> None:
        """Note that a stream has ended. Its simulator may already be back on another."""
        outbox.close()
        if session.outbox is outbox and session.id in self.connected:
            self._collect(session, release=session.said_goodbye)
            del self.connected[session.id]
            self._ledger.leave(session.id)
            self._departed[session.id] = session
            if len(self._departed) > MAX_REMEMBERED:
                del self._departed[next(iter(self._departed))]
            if session.said_goodbye:
                session.acting = None
                self._log(f"{session} left")
            elif not self.stopping and not session.is_silent:
                self._note_lost(session)
            self._grant()

    def handle(self, session: SimulatorSession, message: pb.SimulatorMessage) -> None:
        session.last_seen = self._clock()
        match message.WhichOneof("kind"):
            case "delivery":
                self._deliver(session, message.delivery)
            case "action_request":
                self._take_request(session, message.action_request)
            case "error":
                session.note_error(message.error.message, known=self.size is not None)
            case "heartbeat":
                session.sends_heartbeats = True
            case "receipt":
                session.outbox.note_receipt()
                self._ledger.readmit(session.id)
                self._grant()
            case "handed_over":
                self._note_handed_over(session)
            case "goodbye":
                session.said_goodbye = True
            case "join":
                raise FormatError("a stream has one Join")

    def keep_alive(self, request: pb.KeepAliveRequest) -> None:
        if session := self.connected.get(request.simulator_id):
            session.last_keep_alive, session.sends_heartbeats = self._clock(), True
            session.is_uploading = request.sending_seconds > SLOW_UPLOAD_SECONDS

    def tick(self) -> None:
        """Do what depends on time alone."""
        now = self._clock()
        self._ledger.revoke_overdue(now)
        for session in self.connected.values():
            self._check_silence(session, now)
        self._assign_evaluation()
        self._check_handover()
        self._grant()
        for session in self.connected.values():
            session.outbox.flush()

    def stop(self, finished: pb.Finished | None) -> None:
        """Give no more credit. If the run is finished, tell every simulator so."""
        self._was_stopped, self.finished = True, finished
        if finished:
            self.close_streams()

    def close_streams(self) -> None:
        for session in self.connected.values():
            session.outbox.close(self.finished)

    def holds_credit(self, session: SimulatorSession) -> bool:
        return self._ledger.held_by(session.id) > 0

    def note_refused(self, name: str, host: str, reason: Exception) -> None:
        self._log(f"refused simulator {name} on {host}: {reason}", logging.WARNING)

    @property
    def stopping(self) -> bool:
        return self._was_stopped or self.intake.is_closed

    @property
    def present(self) -> list[SimulatorSession]:
        """The simulators that are connected and not silent."""
        return [session for session in self.connected.values() if not session.is_silent]

    @property
    def environment(self) -> EnvironmentSpec | None:
        """The run's environment: the one in its config, or else its first simulator's."""
        generation = self.view.generation
        from_simulator = generation.environment if generation and generation.environment.name else None
        return self._config.environment or from_simulator

    @property
    def queued(self) -> int:
        """Steps that are accepted and not yet trained on. In a group, this learner's share of them."""
        return self.intake.accepted_steps - self.view.received + int(self.view.backlog * self._share)

    @property
    def overfull(self) -> bool:
        """Whether steps that need no credit, or ignored it, have piled up so far that reading should wait."""
        ending = self.stopping or self.view.ending
        return self.queued > OVERFULL_BUDGETS * self._ledger.flow.budget and not ending

    @property
    def _generation(self) -> Generation:
        assert self.view.generation  # no simulator is admitted before there is one
        return self.view.generation

    def _deliver(self, session: SimulatorSession, delivery: pb.Delivery) -> None:
        if not delivery.sequence:
            raise FormatError("a delivery's sequence number starts at 1")
        if delivery.sequence > session.sequence:
            session.sequence = delivery.sequence
            session.busy_seconds += _measure(delivery.busy_seconds)
            self.intake.take_delivery(session, delivery, self.view)
            if delivery.evaluation.steps:
                self._inbox.note_eval_steps(min(delivery.evaluation.steps, 1 << 32))
            self._evaluations.collect(session, delivery.evaluation)
        if delivery.HasField("evaluation"):
            self._note_evaluating(session, delivery)
        elif delivery.generation == self._generation.number:
            speed = _measure(delivery.steps_per_second)
            self._ledger.report(session.id, delivery.credit_spent, speed, session.last_seen)
            session.step_seconds = max(session.step_seconds, _measure(delivery.busy_seconds))
        session.outbox.acknowledge(session.sequence)
        self._grant()

    def _note_evaluating(self, session: SimulatorSession, delivery: pb.Delivery) -> None:
        """Take a simulator's credit back for as long as it evaluates."""
        credit, session.is_evaluating = delivery.credit_spent, not delivery.evaluation.done
        if session.acting:
            self._collect(session)
            credit = max(0, session.acting.credit)
            session.acting.credit -= credit
        self._ledger.withdraw(session.id, min(credit, self._ledger.held_by(session.id)))
        if not session.is_evaluating:
            self._ledger.readmit(session.id)

    def _take_request(self, session: SimulatorSession, request: pb.ActionRequest) -> None:
        acting, now = session.acting, session.last_seen
        if not (acting and request.sequence):
            raise FormatError("a request needs a Join that wants actions, and a sequence number from 1 on")
        if request.sequence > acting.sequence:
            reported = _measure(request.busy_seconds)
            session.busy_seconds += reported or acting.is_stepping * (now - acting.answered_at)
            session.step_seconds = max(session.step_seconds, reported)
            self.intake.count_refused(session, acting.take(request, self.view.opponents))
            self.intake.packed_bytes += request.ByteSize()
            if self.view.ending:
                self._note_handed_over(session)
            elif acting.must_cut or now - acting.cut_at >= self._config.delivery_interval:
                self._collect(session)
                self._grant()
            if not acting.agents.waiting:
                acting.answer({}, now)
        if acting.reply:
            session.outbox.answer(acting.reply)
        self._batcher.add(session)

    def _collect(self, session: SimulatorSession, release: bool = False) -> None:
        """Take the steps that were recorded here for a simulator, as if it had delivered them."""
        if not (acting := session.acting):
            return
        acting.cut_at = self._clock()
        self.intake.take_recorded(session, self.view, release)
        if session.id in self.connected:
            self._ledger.report(session.id, acting.take_spent(), 0.0, acting.cut_at)

    def _note_handed_over(self, session: SimulatorSession) -> None:
        self._collect(session, release=True)
        session.handed_over = True
        self._ledger.withdraw(session.id, self._ledger.held_by(session.id))
        self._check_handover()

    def _welcome_for(self, session: SimulatorSession) -> pb.Welcome:
        return self._generation.welcome(self._config, self._run_id, session.seed, session.copies)

    def _welcome(self, session: SimulatorSession) -> None:
        welcome = self._welcome_for(session)
        session.outbox.welcome(welcome)
        if session.acting:
            self.intake.count_refused(session, session.acting.begin(welcome))
        self._ledger.join(session.id, session.copies)

    def _grant(self) -> None:
        view, limit = self.view, self._config.steps
        if view.paused or view.ending or self.stopping:
            return
        if view.peers and view.generation and self.connected:
            others = sum(len(peer.simulators) for peer in view.peers.values())
            self._share = len(self.connected) / (len(self.connected) + others)
            self._ledger.flow = view.generation.flow.part(self._share)
        remaining: float = math.inf
        if limit:
            in_inbox = self.intake.accepted_steps - view.received
            remaining = math.ceil((limit - view.totals.env_steps) * self._share) - in_inbox
        speed, held = view.speed * self._share, int(view.held * self._share)
        for name, steps in self._ledger.grant(self._clock(), self.queued, speed, remaining, held):
            session = self.connected[name]
            usable_lag = self._ledger.flow.usable_lag(self._ledger.outstanding + self.queued)
            if session.acting and not session.handed_over:
                session.acting.credit += steps
                self._batcher.add(session)
            elif session.handed_over or session.is_evaluating or not session.outbox.grant(steps, usable_lag):
                self._ledger.withdraw(name, steps)

    def _assign_evaluation(self) -> None:
        if self.size != 0:
            self._evaluations.assign(self.view.job, self.present, self._clock())

    def _begin_handover(self) -> None:
        """Ask the simulators that may hold steps: those with credit, or under windows all of them."""
        for session in (*self.connected.values(), *self._departed.values()):
            self._collect(session, release=True)
            session.handed_over |= bool(session.acting and not session.acting.is_stepping)
        windows = self._config.window.holds_steps
        able = (each for each in self.present if each.can_hand_over)
        asked = (
            each for each in able if windows or each.acting or each.is_evaluating or self.holds_credit(each)
        )
        self._handover = Handover(asked, self._config.step_timeout, self._clock())
        self._check_handover()

    def _check_handover(self) -> None:
        if self._handover and self._handover.is_complete(self._clock()):
            self._handover = None
            self._inbox.note_handed_over()

    def _check_silence(self, session: SimulatorSession, now: float) -> None:
        """List a frozen or cut-off simulator as lost. Its stream stays, since it may be in a long call."""
        is_late = now - session.last_alive > SILENT_SECONDS + 2 * self._ledger.step_seconds(session.id)
        talks = session.sends_heartbeats or session.outbox.pacing.in_transfer
        silent = is_late and (talks or self.holds_credit(session))
        was_silent, session.is_silent = session.is_silent, silent
        if silent and not was_silent:
            self._note_lost(session)
        elif was_silent and not silent:
            self.lost.pop(session.id, None)
            self._log(f"{session} is back")

    def _note_lost(self, session: SimulatorSession) -> None:
        silence = self._clock() - session.last_alive
        self._log(f"lost {session}, last heard from {silence:.0f} s ago", logging.WARNING)
        self.lost[session.id] = session
        if len(self.lost) > MAX_LISTED_AS_LOST:
            del self.lost[next(iter(self.lost))]

    def _log(self, message: str, level: int = logging.INFO) -> None:
        # Under `train` the simulators are our own, and their supervisor reports on them.
        logger.log(level if self.size is None else logging.DEBUG, "%s", message)


def _measure(value: float) -> float:
    """Take a figure that a simulator reports of itself as unknown, unless it is plausible."""
    return value if 0 < value < 1e12 else 0.0
