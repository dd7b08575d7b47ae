"""What is waiting to be written to one simulator's stream."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Collection, Iterator

from thrust_rl_core.environment import changes_json
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.learner_pb2 import (
    ActionReply,
    EnvironmentChange,
    EvaluationRequest,
    Finished,
    HandOver,
    Join,
    LearnerMessage,
    Opponents,
    Refusal,
    Reply,
    Welcome,
)
from thrust_rl_core.v1.policy_pb2 import PolicySnapshot
from thrust_rl_learner.messages.view import View
from thrust_rl_learner.server.fleet.pacing import Pacing

MAX_REFUSALS = 64


class Outbox:
    """The messages for one simulator. They are merged, so one that does not read costs no memory."""

    def __init__(self, latest: Callable[[], View], join: Join, clock: Callable[[], float]) -> None:
        self._latest, self._wants_snapshots, self._clock = latest, join.wants_snapshots, clock
        self.accepts_changes, self._sent_changes = join.accepts_changes, ""
        self.pacing = Pacing(join.sends_receipts)
        self._wake = asyncio.Event()
        self._welcome: Welcome | None = None
        self._reply = Reply()
        self._actions: ActionReply | None = None
        self._dealt: tuple[EvaluationRequest, Collection[Snapshot]] | None = None
        self._ack = self._sent_ack = 0
        self._sent_versions: dict[str, int] = {}
        self._sent_opponents: dict[str, tuple[Snapshot, ...]] = {}
        self._sends_snapshots = self._asks_for_steps = False  # with the next messages
        self._finished: Finished | None = None
        self.closed = False

    def welcome(self, welcome: Welcome) -> None:
        self._welcome, self._sent_versions = welcome, {}
        self._reply.ClearField("grants")
        self._wake.set()

    def grant(self, steps: int, usable_lag: float) -> bool:
        """Send credit, with the newest snapshots if they are due. Return False if the credit must wait.

        They are due when the link has rested, or the simulator's are over `usable_lag` versions old.
        A transfer that is timed carries no credit, which would be of no use to anybody while it lasts.
        """
        if self.pacing.in_transfer:
            return False
        now, lag = self._clock(), self._lag()
        self._wake.set()
        if self.pacing.lacks_round_trip:
            self._time_transfer(now)
            return False
        if lag and (lag > usable_lag or lag == math.inf or self.pacing.has_rested(now)):
            self._sends_snapshots = True
            if self.pacing.should_time(now):
                self._time_transfer(now)
                return False
        self._reply.grants.append(steps)
        return True

    def answer(self, actions: ActionReply) -> None:
        self._actions = actions
        self._wake.set()

    def deal(self, request: EvaluationRequest, snapshots: Collection[Snapshot]) -> None:
        self._dealt = request, snapshots
        wants_timing = self.pacing.is_slow or self.pacing.lacks_round_trip
        if snapshots and wants_timing and not self.pacing.in_transfer:
            self._time_transfer(self._clock())
        self._wake.set()

    def note_receipt(self) -> None:
        self.pacing.note_receipt(self._clock())
        self._wake.set()  # an evaluation may have waited for the first

    def ask_for_steps(self) -> None:
        self._asks_for_steps = True
        self._wake.set()

    def acknowledge(self, sequence: int) -> None:
        """Note an ack. It leaves with the next credit or the next `flush`, since messages are dear."""
        self._ack = sequence

    def refuse(self, refusal: Refusal) -> None:
        if len(self._reply.refusals) < MAX_REFUSALS:
            self._reply.refusals.append(refusal)
        self._wake.set()

    def flush(self, has_changes: bool = False) -> None:
        if has_changes or self._ack != self._sent_ack:
            self._wake.set()

    def close(self, finished: Finished | None = None) -> None:
        self.closed, self._finished = True, finished or self._finished
        self._wake.set()

    async def messages(self) -> AsyncIterator[LearnerMessage]:
        """Yield what is to be written, until the outbox is closed."""
        while True:
            await self._wake.wait()
            self._wake.clear()
            closed = self.closed
            for message in self._take():
                yield message
            if closed:
                break
        if self._finished:
            yield LearnerMessage(finished=self._finished)

    def _take(self) -> list[LearnerMessage]:
        messages, view = [], self._latest()
        if self.accepts_changes and (changes := changes_json(view.env_changes)) != self._sent_changes:
            messages.append(LearnerMessage(environment_change=EnvironmentChange(arguments_json=changes)))
            self._sent_changes = changes
            if self._sent_versions:  # which tell the episodes of the new task from those of the old
                messages += [LearnerMessage(reply=Reply(snapshots=[each])) for each in self._new_pieces(view)]
        if self._welcome:
            messages.append(LearnerMessage(welcome=self._welcome))
        if self._asks_for_steps:  # first, since it ends any evaluation
            messages.append(LearnerMessage(hand_over=HandOver()))
            self._reply.ClearField("grants")
        if self._dealt and not self.pacing.lacks_round_trip:
            messages += _evaluation_messages(*self._dealt)
            self._dealt = None
        if self._actions:
            messages.append(LearnerMessage(action_reply=self._actions))
            self._actions = None
        reply, self._reply, self._welcome = self._reply, Reply(), None
        if self._sends_snapshots:
            messages += self._new_opponents(view)
            pieces = self._new_pieces(view)
            messages += [LearnerMessage(reply=Reply(snapshots=[piece])) for piece in pieces[:-1]]
            reply.snapshots.extend(pieces[-1:])
        if reply.ListFields() or self._ack != self._sent_ack:
            reply.ack = self._sent_ack = self._ack
            reply.latest_version = view.version
            messages.append(LearnerMessage(reply=reply))
        self._sends_snapshots = self._asks_for_steps = False
        return messages

    def _time_transfer(self, now: float) -> None:
        self.pacing.begin_transfer(now)
        self._reply.wants_receipt = True

    def _lag(self) -> float:
        """Return how many versions the simulator's snapshots are behind, which is infinite if it has none."""
        if not self._wants_snapshots:
            return 0
        snapshots = self._latest().snapshots.items()
        return max(each.version - self._sent_versions.get(name, -math.inf) for name, each in snapshots)

    def _new_pieces(self, view: View) -> list[PolicySnapshot]:
        new = [each for name, each in view.snapshots.items() if each.version != self._sent_versions.get(name)]
        self._sent_versions |= {each.policy_id: each.version for each in new}
        self.pacing.note_sent(sum(len(each.data) for each in new), self._clock())
        return [piece for each in new for piece in each.pieces()]

    def _new_opponents(self, view: View) -> Iterator[LearnerMessage]:
        for name, pool in view.opponents.items():
            sent, self._sent_opponents[name] = self._sent_opponents.get(name, ()), pool
            if sent is not pool:
                versions = [each.version for each in pool]
                for piece in (piece for each in pool if each not in sent for piece in each.pieces()):
                    yield LearnerMessage(opponents=Opponents(piece=piece, versions=versions))


def _evaluation_messages(
    request: EvaluationRequest, snapshots: Collection[Snapshot]
) -> Iterator[LearnerMessage]:
    for snapshot in snapshots:
        for piece in snapshot.pieces():
            yield LearnerMessage(evaluation=EvaluationRequest(piece=piece, ticket=request.ticket))
    yield LearnerMessage(evaluation=request)
