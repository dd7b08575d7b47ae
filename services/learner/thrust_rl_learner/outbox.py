"""What is waiting to be written to one simulator's stream."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from thrust_rl_core.limits import MIB, SNAPSHOT_PIECE_BYTES
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_core.v1.learner_pb2 import Finished, LearnerMessage, Refusal, Reply, Welcome

MAX_REFUSALS = 64
LARGE_SNAPSHOT_BYTES_PER_SECOND = 32 * MIB


class Outbox:
    """News is merged rather than queued, so a simulator that does not read costs no memory."""

    def __init__(self, latest: Callable[[], Snapshot], wants_snapshots: bool) -> None:
        self._latest, self._wants_snapshots = latest, wants_snapshots
        self._wake = asyncio.Event()
        self._welcome: Welcome | None = None
        self._reply = Reply()
        self._ack = self._sent_ack = 0
        self._sent_version: int | None = None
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
        reply, self._reply, self._welcome = self._reply, Reply(), None
        if not (reply.grants or reply.refusals or self._ack != self._sent_ack):
            return messages
        snapshot = self._latest()
        reply.ack = self._sent_ack = self._ack
        reply.latest_version = snapshot.version
        if reply.grants and self._is_due(snapshot):
            *earlier, last = snapshot.pieces()
            messages += [LearnerMessage(reply=Reply(snapshots=[piece])) for piece in earlier]
            reply.snapshots.append(last)
            self._sent_version = snapshot.version
            if last.size > SNAPSHOT_PIECE_BYTES and not self._lock_step:
                self._next_snapshot_at = time.monotonic() + last.size / LARGE_SNAPSHOT_BYTES_PER_SECOND
        return [*messages, LearnerMessage(reply=reply)]

    def _is_due(self, snapshot: Snapshot) -> bool:
        is_new = snapshot.version != self._sent_version
        return self._wants_snapshots and is_new and time.monotonic() >= self._next_snapshot_at
