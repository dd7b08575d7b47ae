"""The files in which a run keeps its steps, and the reading of them. `step_keeper` writes them.

A policy's files form a tree, since `load` goes back. Each names the position that it continues from.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from google.protobuf import proto
from google.protobuf.message import DecodeError

from thrust_rl_core import run_files
from thrust_rl_core.errors import FormatError
from thrust_rl_core.v1.experience_pb2 import STEP_USE_DROPPED, KeptSteps

# A file that is still open, or was when its learner was killed, may end in half a record.
OPEN, CLOSED = ".open", ".steps"
_MALFORMED = (DecodeError, ValueError, OverflowError)


class Position(NamedTuple):
    """A place in a policy's history of steps."""

    file: int = 0
    offset: int = 0
    steps: int = 0  # up to here, without those that were dropped


class History(NamedTuple):
    """The records that lead up to a position, those that have followed it, and where they end."""

    before: list[KeptSteps]
    after: list[KeptSteps]
    end: Position


def step_files(run_dir: Path, policy: str = "*") -> list[Path]:
    """Return a run's files of kept steps, oldest first."""
    files = (run_dir / run_files.STEPS).glob(f"{policy}/*")
    ours = (file for file in files if file.suffix in (OPEN, CLOSED) and file.stem.isdecimal())
    return sorted(ours, key=lambda file: int(file.stem))


def read_records(file: Path) -> Iterator[KeptSteps]:
    try:
        yield from (record for record, _ in _records(file.read_bytes()))
    except _MALFORMED as error:
        if file.suffix == CLOSED:
            raise FormatError(f"{file} is cut off or damaged") from error


def previous_of(file: Path) -> Position | None:
    """Return the position that a file continues from, if it names one."""
    with suppress(OSError, *_MALFORMED), file.open("rb") as stream:
        head = proto.parse_length_prefixed(KeptSteps, stream)  # type: ignore[arg-type]
        if head and head.HasField("previous") and head.previous.file < int(file.stem):
            return Position(head.previous.file, head.previous.offset, head.previous.steps)
    return None


def used_steps(records: Iterable[KeptSteps]) -> int:
    used = (record for record in records if record.use != STEP_USE_DROPPED)
    return sum(segment.length for record in used for segment in record.fragment.segments)


def read_history(run_dir: Path, policy: str, position: Position, steps: int, goes_on: bool) -> History:
    """Read at least so many `steps` before a position, as far as they can be read.

    If the run `goes_on`, read those after it too, provided that the newest file descends from there.
    """
    files = {int(file.stem): file for file in step_files(run_dir, policy)}

    def lineage(last: Position) -> Iterator[Position]:
        """Yield where the history leaves each file, newest first."""
        place: Position | None = last
        while place:
            yield place
            place = previous_of(files[place.file]) if place.file in files else None

    def read(place: Position, start: int = 0) -> Iterator[tuple[KeptSteps, int]]:
        with suppress(KeyError, OSError, *_MALFORMED):
            yield from _records(files[place.file].read_bytes()[: place.offset], start)

    before: list[KeptSteps] = []
    for place in lineage(position):
        if position.steps - place.steps >= steps:
            break
        before[:0] = (record for record, _ in read(place) if record.HasField("fragment"))
    later, end, after = [], position, list[KeptSteps]()
    for place in lineage(Position(max(files), 2**62)) if files and goes_on else ():
        later.append(place)
        if place.file <= position.file:
            break
    if later and later[-1].file == position.file and later[-1].offset >= position.offset:
        for place in reversed(later):
            for record, offset in read(place, position.offset if place.file == position.file else 0):
                after += [record] * record.HasField("fragment")
                end = Position(place.file, offset, end.steps + used_steps([record]))
    return History(before, after, end)


def _records(data: bytes, start: int = 0) -> Iterator[tuple[KeptSteps, int]]:
    """Yield each record with the offset of its end."""
    stream = io.BytesIO(data)
    stream.seek(start)
    while (record := proto.parse_length_prefixed(KeptSteps, stream)) is not None:
        if not record.ByteSize():
            raise ValueError("an empty record")
        yield record, stream.tell()
