"""The pacing of snapshots to a simulator on a slow link. It does no I/O and reads no clock."""

import math

from thrust_rl_core.limits import MIB, SNAPSHOT_PIECE_BYTES

SLOW_SECONDS = 0.25  # a link is slow if a transfer takes longer
REST_RATIO = 4  # a slow link rests this many times as long as its last transfer took
TIMING_INTERVAL_SECONDS = 5.0
MOST_BYTES_PER_SECOND = 32 * MIB  # of large snapshots, each of which costs the learner time to send


class Pacing:
    """Times transfers by their receipts: the first, one now and then, and every one on a slow link.

    The very first is empty. It gives the round trip, which is not counted, since rest would not shorten it.
    """

    def __init__(self, gets_receipts: bool) -> None:
        self.in_transfer = False  # whether a receipt is awaited
        self._gets_receipts = gets_receipts
        self._began_at = self._rest_until = -math.inf
        self._round_trip = math.inf
        self._seconds = 0.0  # that the last timed transfer took, beyond a round trip
        self._timed_at = -math.inf  # the last that carried snapshots

    @property
    def is_slow(self) -> bool:
        return self._seconds > SLOW_SECONDS

    @property
    def lacks_round_trip(self) -> bool:
        return self._gets_receipts and self._round_trip == math.inf

    def has_rested(self, now: float) -> bool:
        return now >= self._rest_until

    def should_time(self, now: float) -> bool:
        return self._gets_receipts and (self.is_slow or now - self._timed_at >= TIMING_INTERVAL_SECONDS)

    def begin_transfer(self, now: float) -> None:
        self.in_transfer, self._began_at = True, now
        if not self.lacks_round_trip:
            self._timed_at = now

    def note_receipt(self, now: float) -> None:
        if self.in_transfer:
            self._round_trip = min(self._round_trip, now - self._began_at)
            self.in_transfer, self._seconds = False, now - self._began_at - self._round_trip
            if self.is_slow:
                self._rest_until = now + REST_RATIO * self._seconds

    def note_sent(self, size: int, now: float) -> None:
        if size > SNAPSHOT_PIECE_BYTES:
            self._rest_until = now + size / MOST_BYTES_PER_SECOND

    def busy_share(self, now: float) -> float:
        """Return the share of time, since the last timed transfer began, that a slow one has taken."""
        seconds = now - self._began_at
        if self.in_transfer:
            return float(self.is_slow or seconds > self._round_trip + SLOW_SECONDS)
        return self._seconds / seconds if self.is_slow else 0.0
