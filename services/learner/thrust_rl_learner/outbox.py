"""What is waiting to be written to one simulator's stream."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator

from thrust_rl_core.limits import MIB, SNAPSHOT_PIECE_BYTES
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_core.v1.learner_pb2 import (
    EvaluationRequest,
    Finished,
    LearnerMessage,
    Opponents,
    Refusal,
    Reply,
    Welcome,
)
from thrust_rl_core.v1.policy_pb2 import PolicySnapshot
from thrust_rl_learner.exams import Exam
from thrust_rl_learner.view import View

MAX_REFUSALS = 64
LARGE_SNAPSHOT_BYTES_PER_SECOND = 32 * MIB


class Outbox:
    """News is merged rather than queued, so a simulator that does not read costs no memory."""

    def __init__(self, latest: Callable[[], View], wants_snapshots: bool) -> None:
        self._latest, self._wants_snapshots = latest, wants_snapshots
        self._wake = asyncio.Event()
        self._welcome: Welcome | None = None
        self._reply = Reply()
        self._exam: Exam | None = None
        self._ack = self._sent_ack = 0
        self._sent_versions: dict[str, int] = {}
        self._sent_opponents: dict[str, tuple[Snapshot, ...]] = {}
        self._next_snapshot_at = 0.0
        self._lock_step = False
        self._finished: Finished | None = None
        self.closed = False

    def welcome(self, welcome: Welcome) -> None:
        self._welcome, self._lock_step = welcome, welcome.lock_step
        self._reply.ClearField("grants")
        self._next_snapshot_at = 0.0
        self._wake.set()

    def grant(self, steps: int) -> None:
        self._reply.grants.append(steps)
        self._wake.set()

    def examine(self, exam: Exam) -> None:
        self._exam = exam
        self._wake.set()

    def acknowledge(self, sequence: int) -> None:
        """Note an ack. It leaves with the next credit or the next `flush`, since messages are dear."""
        self._ack = sequence

    def refuse(self, refusal: Refusal) -> None:
        if len(self._reply.refusals) < MAX_REFUSALS:
            self._reply.refusals.append(refusal)
        self._wake.set()

    def flush(self) -> None:
        if self._ack != self._sent_ack:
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
        messages = [LearnerMessage(welcome=self._welcome)] if self._welcome else []
        if self._exam:
            messages += _exam_messages(self._exam)
        reply, self._reply, self._welcome, self._exam = self._reply, Reply(), None, None
        if not (reply.grants or reply.refusals or self._ack != self._sent_ack):
            return messages
        view = self._latest()
        reply.ack = self._sent_ack = self._ack
        reply.latest_version = view.version
        if reply.grants and self._wants_snapshots:
            messages += self._new_opponents(view)
            if pieces := self._new_pieces(view):
                messages += [LearnerMessage(reply=Reply(snapshots=[piece])) for piece in pieces[:-1]]
                reply.snapshots.append(pieces[-1])
        return [*messages, LearnerMessage(reply=reply)]

    def _new_pieces(self, view: View) -> list[PolicySnapshot]:
        if time.monotonic() < self._next_snapshot_at:
            return []
        new = [each for name, each in view.snapshots.items() if each.version != self._sent_versions.get(name)]
        self._sent_versions |= {each.policy_id: each.version for each in new}
        if (size := sum(len(each.data) for each in new)) > SNAPSHOT_PIECE_BYTES and not self._lock_step:
            self._next_snapshot_at = time.monotonic() + size / LARGE_SNAPSHOT_BYTES_PER_SECOND
        return [piece for each in new for piece in each.pieces()]

    def _new_opponents(self, view: View) -> Iterator[LearnerMessage]:
        for name, policy in view.policies.items():
            sent, self._sent_opponents[name] = self._sent_opponents.get(name, ()), policy.opponents
            if sent is not policy.opponents:
                versions = [each.version for each in policy.opponents]
                for piece in (
                    piece for each in policy.opponents if each not in sent for piece in each.pieces()
                ):
                    yield LearnerMessage(opponents=Opponents(piece=piece, versions=versions))


def _exam_messages(exam: Exam) -> Iterator[LearnerMessage]:
    for snapshot in exam.snapshots.values():
        for piece in snapshot.pieces():
            yield LearnerMessage(evaluation=EvaluationRequest(piece=piece, ticket=exam.request.ticket))
    yield LearnerMessage(evaluation=exam.request)
