"""Metrics as TensorBoard reads them. Its own writers load torch or TensorFlow wherever one is installed."""

import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c

from thrust_rl_core.run_files import numbers_of
from thrust_rl_core.v1.events_pb2 import BoardEvent, BoardRestart, BoardScalar, BoardSummary

_NOT_CURVES = ("time", "generation", "env_steps")
_SECTIONS = {
    "return": ("mean_return", "reward_per_step"),
    "run": ("dropped_steps", "episodes", "updates", "seconds", "policy_version", "steps_per_second"),
}
_SECTION_OF = {name: section for section, names in _SECTIONS.items() for name in names}


class EventFile:
    """One generation's events, by environment steps."""

    def __init__(self, generation: int, first_step: int) -> None:
        # TensorBoard reads files in order of name.
        self._name = f"events.out.tfevents.{generation:010d}"
        self._opening = [BoardEvent(wall_time=time.time(), file_version="brain.Event:2")]
        self._opening += [BoardEvent(wall_time=time.time(), step=first_step, restart=BoardRestart(status=1))]
        self._size = 0

    def write(self, folder: Path, row: Mapping[str, Any]) -> None:
        curves = {name: each for name, each in numbers_of(row).items() if name not in _NOT_CURVES}
        tags = {name: f"{_SECTION_OF.get(name, 'training')}/{name}" for name in curves if "/" not in name}
        scalars = [BoardScalar(tag=tags.get(name, name), value=value) for name, value in curves.items()]
        summary = BoardSummary(scalars=scalars)
        event = BoardEvent(wall_time=row["time"], step=row["env_steps"], summary=summary)
        if not (folder / self._name).exists():  # it is new, or was removed
            self._size = 0
        data = b"".join(map(_record, [event] if self._size else [*self._opening, event]))
        folder.mkdir(exist_ok=True)
        with (folder / self._name).open("ab") as file:
            file.truncate(self._size)  # a record that a full disk cut short would hide all after it
            file.write(data)
        self._size += len(data)


def _record(event: BoardEvent) -> bytes:
    data = event.SerializeToString()
    return b"".join(part + _checksum(part) for part in (struct.pack("<Q", len(data)), data))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
