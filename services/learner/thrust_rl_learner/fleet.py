"""The simulators as the learner knows them. All of this runs on the network's event loop."""

import asyncio
import logging
import math
import time
from collections import Counter
from dataclasses import dataclass

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, UsageError, printable
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_learner import terms
from thrust_rl_learner.credit import Flow, Ledger
from thrust_rl_learner.history import SnapshotHistory
from thrust_rl_learner.inbox import Stopping
from thrust_rl_learner.intake import Arrival, Intake, declared_steps, read_join
from thrust_rl_learner.outbox import Outbox
from thrust_rl_learner.run_directory import RunDirectory
from thrust_rl_learner.trainer import Trainer
from thrust_rl_learner.view import View

logger = logging.getLogger(__name__)

MAX_REMEMBERED = 10_000
MAX_LISTED_AS_LOST = 20
OVERFULL_BUDGETS = 4


@dataclass(eq=False)
class Member:
    """One simulator process. It outlasts its stream, so that what it sends again is recognised."""

    id: str
    host: str
    env: str
    seed: int
    intake: Intake
    outbox: Outbox
    copies: int = 1
    sequence: int = 0
    env_steps: int = 0
    segments: int = 0
    dropped_steps: int = 0
    refused_steps: int = 0
    busy_seconds: float = 0.0
    version: int = 0
    last_seen: float = 0.0
    last_error: str = ""
    difference: str | None = None  # between its environment and the run's
    said_goodbye: bool = False

    def __str__(self) -> str:
        return f"simulator {self.id} on {self.host}" if self.host else f"simulator {self.id}"


class Fleet:
    def __init__(self, run: RunDirectory, trainer: Trainer, size: int | None) -> None:
        """`size` is the number of simulators, where `train` knows it. With 0, none may join."""
        self._run, self._trainer, self.size = run, trainer, size
        self.view = trainer.view
        self.history = SnapshotHistory(run.config.snapshot_history)
        self.connected: dict[str, Member] = {}
        self.lost: dict[str, Member] = {}
        self.refused_steps = 0
        self.finished: pb.Finished | None = None
        self.stopping = False
        self._departed: dict[str, Member] = {}
        self._ledger = Ledger(Flow(1, 1))
        self._accepted = 0  # in this generation

    def advance(self, view: View, dropped: Counter[str]) -> None:
        """Take news from the training thread."""
        before, self.view = self.view, view
        if view.snapshot and view.snapshot is not before.snapshot:
            self.history.add(view.snapshot)
        if view.generation and view.generation is not before.generation:
            self._ledger, self._accepted = Ledger(view.generation.flow), 0
            for member in self.connected.values():
                self._welcome(member)
        for name, steps in dropped.items():
            if sender := self.connected.get(name) or self._departed.get(name):
                sender.dropped_steps += steps
        self._grant()

    async def join(self, join: pb.Join) -> Member:
        """Admit a simulator, or raise the reason why not. The member's `outbox` belongs to this stream."""
        if self.size == 0:
            raise UsageError("this run steps inside its learner. Start it without --simulators 0.")
        spaces, environment = read_join(join)
        await asyncio.wrap_future(self._trainer.inbox.call(lambda: self._trainer.admit(spaces, environment)))
        if self.stopping:
            raise Stopping
        generation = self.view.generation
        assert generation
        outbox = Outbox(self._latest, join.wants_snapshots)
        member = self._departed.pop(join.simulator_id, self.connected.get(join.simulator_id))
        if member:
            member.outbox.close()
            member.outbox, member.said_goodbye = outbox, False
            self.lost.pop(member.id, None)
        else:
            host, env = printable(join.host, 80), printable(environment.name, 200)
            member = Member(
                join.simulator_id, host, env, self._run.take_seed(), Intake(generation.spaces), outbox
            )
        member.copies = terms.choose_copies(self._run.config, generation.algo, join, self.size)
        member.last_seen = time.monotonic()
        self.connected[member.id] = member
        self._log(f"{member} joined, with {member.copies} × {member.env}")
        member.difference = (
            environment.difference(self.environment or environment) if environment.name else None
        )
        if member.difference:
            self._log(f"{member} has {member.difference}. Check its --env and --env-arg.", logging.WARNING)
        self._welcome(member)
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
            elif not self.stopping:
                self._note_lost(member)
            self._grant()

    def handle(self, member: Member, message: pb.SimulatorMessage) -> None:
        member.last_seen = time.monotonic()
        match message.WhichOneof("kind"):
            case "delivery":
                self._deliver(member, message.delivery)
            case "error":
                self._blame(member, message.error.message, known=self.size is not None)
            case "goodbye":
                member.said_goodbye = True
            case "join":
                raise FormatError("a stream has one Join")

    def tick(self) -> None:
        """Do what depends on time alone."""
        self._ledger.revoke_overdue(time.monotonic())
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

    def note_refused(self, name: str, host: str, reason: Exception) -> None:
        self._log(f"refused simulator {name} on {host}: {reason}", logging.WARNING)

    @property
    def environment(self) -> EnvironmentSpec | None:
        """The run's environment: the one in its config, or else its first simulator's."""
        generation = self.view.generation
        from_simulator = generation.environment if generation and generation.environment.name else None
        return self._run.config.environment or from_simulator

    @property
    def queued(self) -> int:
        """Steps that are accepted and not yet trained on."""
        return self._accepted - self.view.received + self.view.backlog

    @property
    def overfull(self) -> bool:
        """Whether steps that need no credit, or ignored it, have piled up so far that reading should wait."""
        return self.queued > OVERFULL_BUDGETS * self._ledger.flow.budget and not self.stopping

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
                self._accept(member, delivery, range(generation.first_version, self.view.version + 1))
        if current:
            self._ledger.report(
                member.id, delivery.credit_spent, _measure(delivery.steps_per_second), member.last_seen
            )
        member.outbox.acknowledge(member.sequence)
        self._grant()

    def _accept(self, member: Member, delivery: pb.Delivery, versions: range) -> None:
        try:
            fragment, episodes = member.intake.read(delivery, versions)
        except FormatError as error:
            self._refuse(member, delivery, pb.REFUSAL_REASON_INVALID, str(error))
            self._blame(member, f"its steps were refused: {error}")
            return
        if not self._trainer.inbox.put(Arrival(member.id, delivery.generation, fragment, episodes)):
            self._refuse(member, delivery, pb.REFUSAL_REASON_STOPPING, "the learner is stopping")
            self.stopping = True
            return
        self._accepted += len(fragment)
        member.env_steps += len(fragment)
        member.segments += len(fragment.segments)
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
        if view.paused or self.stopping:
            return
        remaining = limit - view.totals.env_steps - (self._accepted - view.received) if limit else math.inf
        for name, steps in self._ledger.grant(time.monotonic(), self.queued, view.speed, remaining):
            self.connected[name].outbox.grant(steps)

    def _latest(self) -> Snapshot:
        assert self.view.snapshot
        return self.view.snapshot

    def _note_lost(self, member: Member) -> None:
        silence = time.monotonic() - member.last_seen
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
