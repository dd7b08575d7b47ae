"""The simulators as the learner knows them. All of this runs on the network's event loop."""

import asyncio
import logging
import math
import time
from collections import Counter

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, UsageError, printable
from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_learner import terms
from thrust_rl_learner.credit import Flow, Ledger
from thrust_rl_learner.handover import Handover
from thrust_rl_learner.history import SnapshotHistory
from thrust_rl_learner.inbox import Stopping
from thrust_rl_learner.intake import Arrival, Intake, declared_steps, read_join
from thrust_rl_learner.member import Member
from thrust_rl_learner.outbox import Outbox
from thrust_rl_learner.proctor import Proctor
from thrust_rl_learner.run import Run
from thrust_rl_learner.trainer import Trainer
from thrust_rl_learner.view import View

logger = logging.getLogger(__name__)

MAX_REMEMBERED = 10_000
MAX_LISTED_AS_LOST = 20
OVERFULL_BUDGETS = 4
SILENT_SECONDS = 10.0  # beyond two steps, after which a simulator counts as lost
SLOW_UPLOAD_SECONDS = 1.0


class Fleet:
    def __init__(self, run: Run, trainer: Trainer, size: int | None) -> None:
        """`size` is the number of simulators, where `train` knows it. With 0, none may join."""
        self._run, self._trainer, self.size = run, trainer, size
        self.view = trainer.view
        self.histories: dict[str, SnapshotHistory] = {}
        self.connected: dict[str, Member] = {}
        self.lost: dict[str, Member] = {}  # gone without a goodbye, or connected but silent
        self._silent: set[Member] = set()
        self._handover: Handover | None = None
        self.refused_steps = 0
        self.packed_bytes = self.unpacked_bytes = 0  # of the steps that were accepted
        self.finished: pb.Finished | None = None
        self.stopping = False
        self._departed: dict[str, Member] = {}
        self._ledger = Ledger(Flow(1, 1))
        self._proctor = Proctor(trainer.inbox)
        self._share = 1.0  # of the group's simulators, and so of its budget
        self._accepted = 0  # in this generation

    def advance(self, view: View, dropped: Counter[str]) -> None:
        """Take news from the training thread."""
        before, self.view = self.view, view
        for name, snapshot in view.snapshots.items():
            if name not in self.histories:
                self.histories[name] = SnapshotHistory(self._run.config.snapshot_history, len(view.policies))
            if snapshot is not before.snapshots.get(name):
                self.histories[name].add(snapshot)
        if view.generation and view.generation is not before.generation:
            self._ledger, self._accepted = Ledger(view.generation.flow), 0
            for member in self.connected.values():
                self._welcome(member)
        for name, steps in dropped.items():
            if sender := self.connected.get(name) or self._departed.get(name):
                sender.dropped_steps += steps
        if view.ending and not before.ending:
            self._begin_handover()
        self._grant()

    async def join(self, join: pb.Join) -> Member:
        """Admit a simulator, or raise the reason why not. The member's `outbox` belongs to this stream."""
        if self.size == 0:
            raise UsageError("this run steps inside its learner. Start it without --simulators 0.")
        _, environment = read_join(join)
        if join.simulator_id in self.connected or join.simulator_id in self._departed:
            join.code_digest = ""  # its code is no newer than when it first joined
        await asyncio.wrap_future(self._trainer.inbox.order(admit=join))
        if self.stopping:
            raise Stopping
        generation = self.view.generation
        assert generation
        outbox = Outbox(lambda: self.view, join)
        member = self._departed.pop(join.simulator_id, self.connected.get(join.simulator_id))
        if member:
            member.outbox.close()
            member.outbox, member.said_goodbye, member.handed_over = outbox, False, False
            self._silent.discard(member)
            self.lost.pop(member.id, None)
        else:
            host, env = printable(join.host, 80), printable(environment.name, 200)
            intake = Intake(generation.cast, self._run.config.info_keys)
            member = Member(join.simulator_id, host, env, self._run.take_seed(), intake, outbox)
        member.can_evaluate, member.can_hand_over = join.can_evaluate, join.can_hand_over
        member.copies = terms.choose_copies(self._run.config, generation.algo, join, self.size)
        member.last_seen = time.monotonic()
        self.connected[member.id] = member
        self._log(f"{member} joined, with {member.copies} × {member.env}")
        member.difference = (
            environment.difference(self.environment or environment) if environment.name else None
        )
        if member.difference:
            self._log(
                f"{member} has {member.difference}. Check its --env, --env-arg and wrappers.", logging.WARNING
            )
        self._welcome(member)
        self._hand_out_exam()  # before its credit, which may be all that a short-lived process waits for
        self._grant()
        return member

    def leave(self, member: Member, outbox: Outbox) -> None:
        """Note that a stream has ended. Its simulator may already be back on another."""
        outbox.close()
        if member.outbox is outbox and member.id in self.connected:
            del self.connected[member.id]
            self._ledger.leave(member.id)
            self._departed[member.id] = member
            if len(self._departed) > MAX_REMEMBERED:
                del self._departed[next(iter(self._departed))]
            if member.said_goodbye:
                self._log(f"{member} left")
            elif not self.stopping and member not in self._silent:
                self._note_lost(member)
            self._silent.discard(member)
            self._grant()

    def handle(self, member: Member, message: pb.SimulatorMessage) -> None:
        member.last_seen = time.monotonic()
        match message.WhichOneof("kind"):
            case "delivery":
                self._deliver(member, message.delivery)
            case "error":
                self._blame(member, message.error.message, known=self.size is not None)
            case "evaluation":
                self._proctor.collect(member, message.evaluation)
            case "heartbeat":
                member.shows_life = True
            case "receipt":
                member.outbox.note_receipt()
                self._ledger.readmit(member.id)
                self._grant()
            case "handed_over":
                member.handed_over = True
                self._ledger.withdraw(member.id, self._ledger.held_by(member.id))
                self._check_handover()
            case "goodbye":
                member.said_goodbye = True
            case "join":
                raise FormatError("a stream has one Join")

    def keep_alive(self, request: pb.KeepAliveRequest) -> None:
        if member := self.connected.get(request.simulator_id):
            member.last_keep_alive, member.shows_life = time.monotonic(), True
            member.is_uploading = request.sending_seconds > SLOW_UPLOAD_SECONDS

    def tick(self) -> None:
        """Do what depends on time alone."""
        now = time.monotonic()
        self._ledger.revoke_overdue(now)
        for member in self.connected.values():
            self._check_silence(member, now)
        self._hand_out_exam()
        self._check_handover()
        self._grant()
        for member in self.connected.values():
            member.outbox.flush()

    def stop(self, finished: pb.Finished | None) -> None:
        """Give no more credit. If the run is finished, tell every simulator so."""
        self.stopping, self.finished = True, finished
        if finished:
            self.close_streams()

    def close_streams(self) -> None:
        for member in self.connected.values():
            member.outbox.close(self.finished)

    def holds_credit(self, member: Member) -> bool:
        return self._ledger.held_by(member.id) > 0

    def note_refused(self, name: str, host: str, reason: Exception) -> None:
        self._log(f"refused simulator {name} on {host}: {reason}", logging.WARNING)

    @property
    def present(self) -> list[Member]:
        """The simulators that are connected and not silent."""
        return [member for member in self.connected.values() if member not in self._silent]

    @property
    def environment(self) -> EnvironmentSpec | None:
        """The run's environment: the one in its config, or else its first simulator's."""
        generation = self.view.generation
        from_simulator = generation.environment if generation and generation.environment.name else None
        return self._run.config.environment or from_simulator

    @property
    def queued(self) -> int:
        """Steps that are accepted and not yet trained on. In a group, this learner's share of them."""
        return self._accepted - self.view.received + int(self.view.backlog * self._share)

    @property
    def overfull(self) -> bool:
        """Whether steps that need no credit, or ignored it, have piled up so far that reading should wait."""
        ending = self.stopping or self.view.ending
        return self.queued > OVERFULL_BUDGETS * self._ledger.flow.budget and not ending

    def _deliver(self, member: Member, delivery: pb.Delivery) -> None:
        generation = self.view.generation
        assert generation
        if not delivery.sequence:
            raise FormatError("a delivery's sequence number starts at 1")
        current = delivery.generation == generation.number
        if delivery.sequence > member.sequence:
            member.sequence = delivery.sequence
            member.busy_seconds += _measure(delivery.busy_seconds)
            if not current:
                self._refuse(
                    member, delivery, pb.REFUSAL_REASON_OLD_GENERATION, "it is of another generation"
                )
            elif delivery.WhichOneof("steps"):
                self._accept(member, delivery)
        if current:
            self._ledger.report(
                member.id, delivery.credit_spent, _measure(delivery.steps_per_second), member.last_seen
            )
        member.outbox.acknowledge(member.sequence)
        self._grant()

    def _accept(self, member: Member, delivery: pb.Delivery) -> None:
        try:
            fragment, episodes = member.intake.read(delivery, self.view.versions)
        except FormatError as error:
            self._refuse(member, delivery, pb.REFUSAL_REASON_INVALID, str(error))
            self._blame(member, f"its steps were refused: {error}")
            return
        info = member.intake.read_info(delivery)
        arrival = Arrival(
            member.id, delivery.generation, fragment, episodes, info, cut_short=delivery.cut_short
        )
        if not self._trainer.inbox.put(arrival):
            self._refuse(member, delivery, pb.REFUSAL_REASON_STOPPING, "the learner is stopping")
            self.stopping = True
            return
        self._accepted += fragment.new_steps
        self.packed_bytes += delivery.ByteSize()
        self.unpacked_bytes += fragment.byte_size
        member.env_steps += fragment.new_steps
        member.version = int(fragment.columns["policy_version"].max())

    def _refuse(self, member: Member, delivery: pb.Delivery, reason: pb.RefusalReason, detail: str) -> None:
        steps = min(declared_steps(delivery), 1 << 32)
        member.refused_steps += steps
        self.refused_steps += steps
        member.outbox.refuse(pb.Refusal(sequence=delivery.sequence, reason=reason, detail=detail))

    def _blame(self, member: Member, message: str, known: bool = False) -> None:
        """Note a simulator's error, and log its first, unless `train` has already done so."""
        first = not member.last_error
        member.last_error = printable(message)
        if first and not known:
            logger.warning("%s: %s", member, member.last_error)

    def _welcome(self, member: Member) -> None:
        run, generation = self._run, self.view.generation
        assert generation
        member.outbox.welcome(
            terms.welcome(run.config, run.record.run_id, generation, member.seed, member.copies)
        )
        self._ledger.join(member.id, member.copies)

    def _grant(self) -> None:
        view, limit = self.view, self._run.config.steps
        if view.paused or view.ending or self.stopping:
            return
        if view.peers and view.generation and self.connected:
            others = sum(len(peer.simulators) for peer in view.peers.values())
            self._share = len(self.connected) / (len(self.connected) + others)
            self._ledger.flow = view.generation.flow.part(self._share)
        remaining: float = math.inf
        if limit:
            remaining = math.ceil((limit - view.totals.env_steps) * self._share) - (
                self._accepted - view.received
            )
        speed, held = view.speed * self._share, int(view.held * self._share)
        for name, steps in self._ledger.grant(time.monotonic(), self.queued, speed, remaining, held):
            member = self.connected[name]
            usable_lag = self._ledger.flow.usable_lag(self._ledger.outstanding + self.queued)
            if member.handed_over or not member.outbox.grant(steps, usable_lag):
                self._ledger.withdraw(name, steps)

    def _hand_out_exam(self) -> None:
        self._proctor.hand_out(self.view.exam, self.present if self.view.exam else ())

    def _begin_handover(self) -> None:
        """Ask the simulators that may hold steps: those with credit, or under windows all of them."""
        windows = self._run.config.window.holds_steps
        members = [
            each for each in self.present if each.can_hand_over and (windows or self.holds_credit(each))
        ]
        self._handover = Handover(
            {each: self._ledger.step_seconds(each.id) for each in members}, time.monotonic()
        )
        self._check_handover()

    def _check_handover(self) -> None:
        if self._handover and self._handover.is_complete(time.monotonic()):
            self._handover = None
            self._trainer.inbox.order(handed_over=pb.HandedOver())

    def _check_silence(self, member: Member, now: float) -> None:
        """List a frozen or cut-off simulator as lost. Its stream stays, since it may be in a long call."""
        silent = now - member.last_alive > SILENT_SECONDS + 2 * self._ledger.step_seconds(member.id) and (
            member.shows_life or member.outbox.pacing.in_transfer or self.holds_credit(member)
        )
        if silent and member not in self._silent:
            self._silent.add(member)
            self._note_lost(member)
        elif member in self._silent and not silent:
            self._silent.remove(member)
            self.lost.pop(member.id, None)
            self._log(f"{member} is back")

    def _note_lost(self, member: Member) -> None:
        silence = time.monotonic() - member.last_alive
        self._log(f"lost {member}, last heard from {silence:.0f} s ago", logging.WARNING)
        self.lost[member.id] = member
        if len(self.lost) > MAX_LISTED_AS_LOST:
            del self.lost[next(iter(self.lost))]

    def _log(self, message: str, level: int = logging.INFO) -> None:
        # Under `train` the simulators are our own, and their supervisor reports on them.
        logger.log(level if self.size is None else logging.DEBUG, "%s", message)


def _measure(value: float) -> float:
    """Take a figure that a simulator reports of itself as unknown, unless it is plausible."""
    return value if 0 < value < 1e12 else 0.0
