"""Refusing at the start what could not fit in memory later."""

import ctypes
import platform
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from thrust_rl_core.errors import UsageError
from thrust_rl_core.limits import MAX_SNAPSHOT_BYTES
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.algorithms.base import Setup
from thrust_rl_learner.algorithms.engine import has_encoder

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_GIB = 1 << 30
# Each weight has a gradient, two moments, and copies in snapshots and in a checkpoint.
_COPIES_OF_A_WEIGHT = 8
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for them begin with M_


def memory_limit() -> int:
    """Return the bytes that this process may use: the host's, or its container's if that is less."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_replays(replays: Sequence[Spaces], capacity: int) -> None:
    """Refuse replays, one for each of these spaces, that are too large together."""
    step_bytes = sum(
        2 * each.observation.byte_size + each.action.size * each.action.dtype.itemsize + 5 for each in replays
    )
    room = memory_limit() // 4  # a load holds three: the old replay, the checkpoint and the new replay
    if capacity * step_bytes > room:
        each = f"for each of {len(replays)} policies " if len(replays) > 1 else ""
        raise UsageError(
            f"a replay of {capacity:,} steps {each}needs {capacity * step_bytes / _GIB:,.1f} GiB, "
            f"but may take only a quarter of the memory, {room / _GIB:,.1f} GiB. "
            f"Use --set sac.replay_size={room // step_bytes} or less."
        )


def check_training(
    setup: Setup, algo: str, hidden: Sequence[int], networks: int, batch: int, queue: int
) -> None:
    """Refuse MLPs, a batch and a queue of steps that do not fit beside those of the policies before."""
    spaces, width = setup.spaces, setup.spaces.observation.width
    widths = hidden if has_encoder(setup.config.observations, spaces) else [width, *hidden]
    network = 4 * sum(inputs * outputs for inputs, outputs in pairwise(widths))
    setup.memory.training_bytes += (
        _COPIES_OF_A_WEIGHT * networks * network + 16 * batch * width + queue * spaces.observation.byte_size
    )
    needed = setup.memory.training_bytes
    if network > MAX_SNAPSHOT_BYTES * 0.9 or needed > memory_limit():
        raise UsageError(
            f"with {width:,} features in an observation, training needs about {needed / _GIB:,.1f} GiB of "
            f"{memory_limit() / _GIB:,.1f}, and a snapshot {network / _GIB:,.1f} GiB of "
            f"{MAX_SNAPSHOT_BYTES // _GIB}. Lower {algo}.hidden and {algo}.batch_size, or observe less."
        )


def keep_freed_memory() -> None:
    """Left alone, glibc hands large arrays back at once, and an update spends a quarter on page faults."""
    if platform.system() == "Linux":
        with suppress(OSError, AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_MMAP_THRESHOLD, 32 << 20)
            mallopt(_TRIM_THRESHOLD, 64 << 20)
