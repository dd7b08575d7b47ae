"""What a simulator is doing, shown to its supervisor through shared memory.

The clock on a call takes no thread and no lock, so it tells the truth when an environment hangs in C code.
"""

import mmap
import os
import struct
from enum import IntEnum
from typing import NamedTuple

_LAYOUT = struct.Struct("<QBB")
_SIZE = _LAYOUT.size + 1  # the last byte is a count of seconds, which shows that the process runs


class Phase(IntEnum):
    OURS = 0  # waiting for the learner, or running code of our own
    BUILD = 1
    RESET = 2
    STEP = 3
    CLOSE = 4
    RETIRED = 5  # it has closed its environment, and stays only until an evaluation has ended


class WatchdogReading(NamedTuple):
    calls: int
    phase: Phase
    proven: bool  # whether the environment has come through an episode
    ticks: int


class Watchdog:
    """Records, in memory that the supervisor reads, which call of the environment is in progress."""

    def __init__(self, descriptor: int | None = None) -> None:
        """Share the open file `descriptor`. Without one, nobody watches."""
        if descriptor is not None and os.fstat(descriptor).st_size < _SIZE:
            os.ftruncate(descriptor, _SIZE)
        self._memory = mmap.mmap(-1 if descriptor is None else descriptor, _SIZE)
        self._calls = 0
        self.proven = False

    def enter(self, phase: Phase) -> None:
        """Start the clock on one call into the environment, or stop it with `Phase.OURS`."""
        self._calls += 1
        _LAYOUT.pack_into(self._memory, 0, self._calls, phase, self.proven)

    def tick(self) -> None:
        self._memory[-1] = (self._memory[-1] + 1) % 256

    def read(self) -> WatchdogReading:
        calls, phase, proven = _LAYOUT.unpack_from(self._memory)
        return WatchdogReading(calls, Phase(phase), bool(proven), self._memory[-1])

    def close(self) -> None:
        self._memory.close()
