"""What a simulator is doing, shown to its supervisor through shared memory.

The clock on a call takes no thread and no lock, so it tells the truth when an environment hangs in C code.
"""

import mmap
import os
import struct
import time
from enum import IntEnum
from typing import NamedTuple

_TEXT = 16  # the first bytes are the `step_seconds`, as a line that a shell can read
_LAYOUT = struct.Struct("<QBB")
_SIZE = _TEXT + _LAYOUT.size + 1  # the last byte is a count of seconds, which shows that the process runs


class Phase(IntEnum):
    OURS = 0  # waiting for the learner, or running code of our own
    BUILD = 1
    RESET = 2
    STEP = 3
    CLOSE = 4


class WatchdogReading(NamedTuple):
    calls: int
    phase: Phase
    proven: bool  # whether the environment has come through an episode
    ticks: int


class Watchdog:
    """Records, in memory that the supervisor reads, which call of the environment is in progress."""

    def __init__(self, descriptor: int | None = None, first_step_seconds: float = 0.0) -> None:
        """Share the open file `descriptor`. Without one, nobody watches."""
        if descriptor is not None and os.fstat(descriptor).st_size < _SIZE:
            os.ftruncate(descriptor, _SIZE)
        self._memory = mmap.mmap(-1 if descriptor is None else descriptor, _SIZE)
        self._calls = 0
        self.proven = False
        self._first_step_seconds, self._longest_step = first_step_seconds, 0.0
        self._stepping_since: float | None = None

    @property
    def step_seconds(self) -> float:
        """How long a step of all copies may take: twice the longest, and the first as long as was given."""
        return float(self._memory[:_TEXT].strip(b"\0") or 0)

    def enter(self, phase: Phase) -> None:
        """Start the clock on one call into the environment, or stop it with `Phase.OURS`."""
        self._calls += 1
        if phase == Phase.STEP and self._stepping_since is None:
            self._stepping_since = time.perf_counter()
            if not self._longest_step:
                self._allow(self._first_step_seconds)
        elif phase != Phase.STEP and self._stepping_since is not None:
            seconds, self._stepping_since = time.perf_counter() - self._stepping_since, None
            if seconds > self._longest_step:
                self._longest_step = seconds
                self._allow(2 * seconds)
        _LAYOUT.pack_into(self._memory, _TEXT, self._calls, phase, self.proven)

    def tick(self) -> None:
        self._memory[-1] = (self._memory[-1] + 1) % 256

    def read(self) -> WatchdogReading:
        calls, phase, proven = _LAYOUT.unpack_from(self._memory, _TEXT)
        return WatchdogReading(calls, Phase(phase), bool(proven), self._memory[-1])

    def close(self) -> None:
        self._memory.close()

    def _allow(self, seconds: float) -> None:
        self._memory[:_TEXT] = b"%015.3f\n" % min(seconds, 1e9)
