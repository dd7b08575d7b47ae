"""What a simulator is doing, shown to its supervisor through shared memory.

It takes no thread and no lock, so it still tells the truth when an environment hangs in C code.
"""

import mmap
import os
import struct
from enum import IntEnum
from typing import NamedTuple

_LAYOUT = struct.Struct("<QBB")


class Phase(IntEnum):
    OURS = 0  # waiting for the learner, or running code of our own
    BUILD = 1
    RESET = 2
    STEP = 3
    CLOSE = 4


class Beat(NamedTuple):
    calls: int
    phase: Phase
    proven: bool  # whether the environment has come through an episode


class Pulse:
    def __init__(self, descriptor: int | None = None) -> None:
        """Share the open file `descriptor`. Without one, nobody watches."""
        if descriptor is not None and os.fstat(descriptor).st_size < _LAYOUT.size:
            os.ftruncate(descriptor, _LAYOUT.size)
        self._memory = mmap.mmap(-1 if descriptor is None else descriptor, _LAYOUT.size)
        self._calls = 0
        self.proven = False

    def enter(self, phase: Phase) -> None:
        """Start the clock on one call into the environment, or stop it with `Phase.OURS`."""
        self._calls += 1
        _LAYOUT.pack_into(self._memory, 0, self._calls, phase, self.proven)

    def read(self) -> Beat:
        calls, phase, proven = _LAYOUT.unpack_from(self._memory)
        return Beat(calls, Phase(phase), bool(proven))

    def close(self) -> None:
        self._memory.close()
