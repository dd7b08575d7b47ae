"""Keeping freed memory for the next update."""

import ctypes
import platform
from contextlib import suppress

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for them begin with M_


def keep_freed_memory() -> None:
    """Left alone, glibc hands large arrays back at once, and an update spends a quarter on page faults."""
    if platform.system() == "Linux":
        with suppress(OSError, AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_MMAP_THRESHOLD, 32 << 20)
            mallopt(_TRIM_THRESHOLD, 64 << 20)
