"""The stream to the learner, kept up by a thread of its own so that stepping overlaps sending."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import grpc

from thrust_rl_core.environment import parse_changes
from thrust_rl_core.errors import EnvironmentFailure, ThrustError, printable
from thrust_rl_core.fragment import Episode, Fragment, InfoSums
from thrust_rl_core.policy.snapshot import Snapshot, SnapshotAssembler
from thrust_rl_core.transport.channels import Channel
from thrust_rl_core.transport.codec import encode_episode, encode_fragment, encode_info
from thrust_rl_core.transport.keepalive import KeepAlive
from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_core.v1.learner_pb2 import EvaluationRequest, Opponents
from thrust_rl_core.v1.policy_pb2 import PolicySnapshot
from thrust_rl_simulator.client.reconnect import Connector
from thrust_rl_simulator.settings import DRAIN_SECONDS

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2.0
MAX_REFUSALS_IN_A_ROW = 20
DELIVERIES_AS_PROOF = 60


class SnapshotCache:
    """The snapshots that a simulator has been sent. Its dicts are replaced whole, so any thread may read."""

    def __init__(self) -> None:
        self.snapshots: dict[str, Snapshot] = {}
        self.opponents: dict[str, list[Snapshot]] = {}
        self._assembler = SnapshotAssembler()  # the pieces of two snapshots never interleave
        self._ticket, self._to_evaluate = 0, dict[str, bytes]()

    def add_latest(self, piece: PolicySnapshot) -> None:
        if (data := self._assembler.add(piece)) is not None:
            snapshot = Snapshot.parse(data)
            self.snapshots = self.snapshots | {snapshot.policy_id: snapshot}

    def add_opponent(self, message: Opponents) -> None:
        if (data := self._assembler.add(message.piece)) is not None:
            new, versions = Snapshot.parse(data), set(message.versions)
            pool = self.opponents.get(new.policy_id, [])
            kept = [each for each in pool if each.version in versions - {new.version}]
            self.opponents = self.opponents | {new.policy_id: [*kept, new]}

    def add_to_evaluate(self, request: EvaluationRequest) -> list[bytes] | None:
        """Take a part of a request, and return its snapshots if that was the last."""
        if request.ticket != self._ticket:
            self._ticket, self._to_evaluate = request.ticket, {}
        if not request.HasField("piece"):
            snapshots, self._to_evaluate = list(self._to_evaluate.values()), {}
            return snapshots
        if (data := self._assembler.add(request.piece)) is not None:
            self._to_evaluate[request.piece.policy_id] = data
        return None


class RunChanged(Exception):
    """The learner at this address now trains another run."""


class Errand(NamedTuple):
    """Episodes that the learner has dealt to this simulator."""

    request: EvaluationRequest
    snapshots: list[Snapshot]
    welcome: pb.Welcome
    asked_at: float


class Grant(NamedTuple):
    steps: int  # 0 asks for a hand-over, since the learner is about to stop
    welcome: pb.Welcome  # the credit is good for as long as this is the stream's


@dataclass
class PendingDelivery:
    """A delivery, kept until it is acknowledged."""

    welcome: pb.Welcome
    fragment: Fragment | None = None
    episodes: list[Episode] = field(default_factory=list)
    credit_spent: int = 0
    steps_per_second: float = 0.0
    busy_seconds: float = 0.0
    info: InfoSums = field(default_factory=dict)
    cut_short: bool = False
    evaluation: pb.EvaluationProgress | None = None
    sequence: int = 0
    made_at: float = field(default_factory=time.monotonic)

    def message(self, current: pb.Welcome | None) -> pb.SimulatorMessage:
        delivery = pb.Delivery(
            generation=self.welcome.generation,
            sequence=self.sequence,
            fragment=encode_fragment(self.fragment) if self.fragment else None,
            credit_spent=self.credit_spent if self.welcome is current else 0,
            steps_per_second=self.steps_per_second,
            busy_seconds=self.busy_seconds,
            episodes=map(encode_episode, self.episodes),
            info=encode_info(self.info),
            cut_short=self.cut_short,
            evaluation=self.evaluation,
        )
        return pb.SimulatorMessage(delivery=delivery)


Outgoing = queue.SimpleQueue[PendingDelivery | pb.SimulatorMessage | None]


class LearnerStream(AbstractContextManager["LearnerStream"]):
    """The gRPC stream to the learner. It reconnects, and resends whatever was not acknowledged."""

    def __init__(
        self,
        connector: Connector,
        channel: Channel,
        run_id: str,
        join: pb.Join,
        error: str = "",
        compression: grpc.Compression | None = None,
        change_arguments: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        """Start the stream's thread. `error`, unless it is empty, is for the learner's log and status."""
        self._first_error, self._compression = error[:400], compression
        self.welcome: pb.Welcome | None = None  # None while there is no stream
        self.cache = SnapshotCache()
        self.errand: Errand | None = None  # until the learner takes it back
        self._change_arguments, join.accepts_changes = change_arguments, change_arguments is not None
        self.finished: str | None = None
        # Lets this thread answer a hand-over while the one that steps is busy with something else.
        self.holds_nothing: Callable[[], bool] = lambda: False
        self._connector, self._channel, self._run_id, self._join = connector, channel, run_id, join
        self._changed = threading.Condition()
        self._grants: deque[Grant] = deque()
        self._unacknowledged: deque[PendingDelivery] = deque()
        self._outgoing: Outgoing | None = None
        self._sequence = self._accepted = self._refusals_in_a_row = 0
        self._error: BaseException | None = None
        self.has_ended = self._has_worked = self._learner_stops = False
        self._join.can_hand_over = self._join.sends_receipts = True
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._stay_connected, name="thrust-rl-link", daemon=True)
        self._thread.start()

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self.close(hurried=kind is KeyboardInterrupt)

    def allows(self, welcome: pb.Welcome | None) -> bool:
        """Return whether credit that was given under this welcome may still be spent."""
        return self.welcome is welcome and not self._learner_stops

    def next_grant(self, is_busy: Callable[[], bool]) -> Grant | None:
        """Wait for credit. Return None if there is something else to do first, or the run is finished."""
        with self._changed:
            goes_on = self._wait_for(lambda: self._grants or is_busy())
            return self._grants.popleft() if goes_on and self._grants else None

    def take_grants(self, welcome: pb.Welcome) -> int:
        """Remove the credit that has come under this welcome, and return its sum."""
        with self._changed:
            if not self.allows(welcome):
                return 0
            grants, self._grants = self._grants, deque()
            return sum(each.steps for each in grants)

    def wait_until_taken_back(self, errand: Errand) -> None:
        with self._changed:
            self._wait_for(lambda: self.errand is not errand)

    def say_handed_over(self) -> None:
        with self._changed:
            if self._outgoing:
                self._outgoing.put(pb.SimulatorMessage(handed_over=pb.HandedOver()))

    def send(self, pending: PendingDelivery) -> None:
        with self._changed:
            self._sequence = pending.sequence = self._sequence + 1
            self._unacknowledged.append(pending)
            if self._outgoing:
                self._outgoing.put(pending)

    def close(self, hurried: bool = False) -> None:
        """Wait for the steps on their way to arrive, only briefly if `hurried`, and hang up."""
        self._closing.set()
        with self._changed:
            if outgoing := self._outgoing:
                outgoing.put(pb.SimulatorMessage(goodbye=pb.Goodbye()))
                outgoing.put(None)
        if outgoing:
            self._thread.join(DRAIN_SECONDS)
            while self._unacknowledged and self._thread.is_alive() and not hurried:
                self._thread.join(DRAIN_SECONDS)
        self._channel.close()

    def _wait_for(self, condition: Callable[[], object]) -> bool:
        """Wait with the lock held, and return False if the run is finished."""
        while not (condition() or self.has_ended):
            self._changed.wait(1.0)  # in slices, since not every system interrupts a wait
        if self._error:
            raise self._error
        return not self.has_ended

    def _stay_connected(self) -> None:
        try:
            while not self._run_stream() and not self._closing.is_set():
                self._channel, description = self._connector.connect(self._closing)
                if description.run_id != self._run_id:
                    raise RunChanged
                if description.HasField("finished"):
                    self.finished = description.finished.reason
                    break
        except BaseException as error:
            self._error = None if self._closing.is_set() else error  # as that of a closed channel
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()

    def _run_stream(self) -> bool:
        """Run one stream to its end, and return whether the run is finished."""
        outgoing: Outgoing = queue.SimpleQueue()
        failure, endpoint = None, self._connector.endpoint
        messages = self._channel.learner.Stream(
            self._requests(outgoing), metadata=endpoint.metadata, compression=self._compression
        )
        keep_alive = KeepAlive(endpoint, messages.cancel, self._keep_alive_request)
        try:
            for message in messages:
                keep_alive.note_progress()
                match message.WhichOneof("kind"):
                    case "welcome":
                        self._on_welcome(message.welcome, outgoing)
                    case "reply":
                        self._on_reply(message.reply)
                        if message.reply.wants_receipt:
                            outgoing.put(pb.SimulatorMessage(receipt=pb.Receipt()))
                    case "action_reply":
                        self._on_actions(message.action_reply)
                    case "environment_change" if self._change_arguments:
                        self._change_arguments(parse_changes(message.environment_change.arguments_json))
                    case "hand_over":
                        self._on_hand_over()
                    case "opponents":
                        self.cache.add_opponent(message.opponents)
                    case "evaluation":
                        self._on_evaluation(message.evaluation)
                    case "finished":
                        self.finished = message.finished.reason
                        return True
        except grpc.RpcError as error:
            failure = error
        finally:
            with self._changed:
                self.welcome = self._outgoing = self.errand = None
                self._grants.clear()
            outgoing.put(None)
            keep_alive.close()
            self._channel.close()
        self.finished = keep_alive.finished  # on a slow link, the stream's own Finished may never arrive
        if not (self.finished or self._closing.is_set()):
            self._connector.failed(failure)
        return bool(self.finished)

    def _keep_alive_request(self) -> pb.KeepAliveRequest:
        with self._changed:
            age = time.monotonic() - self._unacknowledged[0].made_at if self._unacknowledged else 0.0
        self._connector.alive.touch()
        return pb.KeepAliveRequest(simulator_id=self._join.simulator_id, sending_seconds=age)

    def _requests(self, outgoing: Outgoing) -> Iterator[pb.SimulatorMessage]:
        """Yield what is to be sent. gRPC runs this, and so the compression, in yet another thread."""
        yield pb.SimulatorMessage(join=self._join)
        if self._first_error:
            yield pb.SimulatorMessage(error=pb.SimulatorError(message=self._first_error))
        while True:
            try:
                item = outgoing.get(timeout=HEARTBEAT_SECONDS)
            except queue.Empty:
                item = pb.SimulatorMessage(heartbeat=pb.Heartbeat())
            if item is None:
                return
            yield item.message(self.welcome) if isinstance(item, PendingDelivery) else item

    def _on_welcome(self, welcome: pb.Welcome, outgoing: Outgoing) -> None:
        if welcome.run_id != self._run_id:
            raise RunChanged
        self._connector.succeeded(welcome.generation)
        self._join.copies = welcome.copies
        with self._changed:
            self.welcome, self._learner_stops = welcome, False
            self._grants.clear()
            if self._outgoing is None:
                address = self._connector.endpoint.address
                logger.info("joined run %s at %s", printable(welcome.run_id, 64), address)
                self._outgoing = outgoing
                self._send_again(outgoing)
            self._changed.notify_all()

    def _send_again(self, outgoing: Outgoing) -> None:
        for pending in self._unacknowledged:
            outgoing.put(pending)

    def _on_actions(self, reply: pb.ActionReply) -> None:
        raise ThrustError("the learner sent actions that were not asked for")

    def _on_hand_over(self) -> None:
        with self._changed:
            if self.welcome:
                self._learner_stops, self._grants = True, deque([Grant(0, self.welcome)])
                self.errand = None
                self._changed.notify_all()
        if self.holds_nothing():
            self.say_handed_over()

    def _on_evaluation(self, request: EvaluationRequest) -> None:
        if (parts := self.cache.add_to_evaluate(request)) is not None and self.welcome:
            errand = Errand(request, [*map(Snapshot.parse, parts)], self.welcome, time.monotonic())
            with self._changed:
                self.errand = errand if request.indices else None
                self._changed.notify_all()

    def _on_reply(self, reply: pb.Reply) -> None:
        for piece in reply.snapshots:
            self.cache.add_latest(piece)
        refusals = (each for each in reply.refusals if each.reason == pb.REFUSAL_REASON_INVALID)
        invalid = {each.sequence: each.detail for each in refusals}
        with self._changed:
            while self._unacknowledged and self._unacknowledged[0].sequence <= reply.ack:
                pending = self._unacknowledged.popleft()
                if pending.sequence in invalid:
                    self._on_invalid(printable(invalid[pending.sequence]))
                elif pending.fragment:
                    self._refusals_in_a_row, self._accepted = 0, self._accepted + 1
                    self._has_worked |= bool(pending.episodes) or self._accepted >= DELIVERIES_AS_PROOF
            if reply.grants and self.welcome:
                self._grants.extend(Grant(steps, self.welcome) for steps in reply.grants)
                self._changed.notify_all()

    def _on_invalid(self, detail: str) -> None:
        self._refusals_in_a_row += 1
        if self._refusals_in_a_row == 1:
            logger.warning("the learner refused some steps: %s.", detail)
        if self._refusals_in_a_row >= MAX_REFUSALS_IN_A_ROW:
            # An environment that has worked may do so again when it is rebuilt.
            kind = EnvironmentFailure if self._has_worked else ThrustError
            raise kind(f"the learner refuses every step: {detail}. Check what the environment returns.")
