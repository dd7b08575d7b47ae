"""The check, at the start of a run, that its networks and replays will fit in memory."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import psutil

from thrust_rl_core.errors import UsageError
from thrust_rl_core.limits import MAX_SNAPSHOT_BYTES

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_GIB = 1 << 30
# Each weight has a gradient, two moments, and copies in snapshots and in a checkpoint.
_COPIES_OF_A_WEIGHT = 8


def ram_limit() -> int:
    """Return the bytes that this process may use: the host's, or its container's if that is less."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


@dataclass
class RamNeeds:
    """The memory that a run's algorithms will need together. `section` names the settings to lower."""

    training_bytes: int = 0
    replays: list[tuple[str, int, int]] = field(default_factory=list)  # a section, a step's bytes, a capacity

    def add_training(
        self, section: str, width: int, networks: Sequence[Sequence[int]], batch: int, queue_bytes: int
    ) -> None:
        """Count MLPs, a batch of inputs of this width and a queue, and refuse them if they do not fit."""
        sizes = [4 * sum(inputs * outputs for inputs, outputs in pairwise(widths)) for widths in networks]
        steps_bytes = 16 * batch * width + queue_bytes
        self.training_bytes += _COPIES_OF_A_WEIGHT * sum(sizes) + steps_bytes
        needed, snapshot = self.training_bytes, max(sizes, default=0)
        if snapshot > MAX_SNAPSHOT_BYTES * 0.9 or needed > ram_limit():
            raise UsageError(
                f"with {width:,} features in an observation, training needs about {needed / _GIB:,.1f} "
                f"GiB of {ram_limit() / _GIB:,.1f}, and a snapshot {snapshot / _GIB:,.1f} GiB of "
                f"{MAX_SNAPSHOT_BYTES // _GIB}",
                f"Lower {section}.hidden and {section}.batch_size, or observe less.",
            )

    def add_replay(self, section: str, step_bytes: int, capacity: int) -> None:
        """Count a replay, and refuse one that is too large even alone."""
        self.replays.append((section, step_bytes, capacity))
        RamNeeds(replays=self.replays[-1:]).check_replays()

    def check_replays(self) -> None:
        """Refuse replays that are too large together."""
        needed = sum(step_bytes * capacity for _, step_bytes, capacity in self.replays)
        room = ram_limit() // 4  # a load holds three: the old replay, the checkpoint and the new replay
        if needed > room:
            section, _, capacity = self.replays[0]
            each = f"for each of {len(self.replays)} policies " if len(self.replays) > 1 else ""
            raise UsageError(
                f"a replay of {capacity:,} steps {each}needs {needed / _GIB:,.1f} GiB, "
                f"but may take only a quarter of the memory, {room / _GIB:,.1f} GiB",
                f"Use --set {section}.replay_size={room * capacity // needed} or less.",
            )
