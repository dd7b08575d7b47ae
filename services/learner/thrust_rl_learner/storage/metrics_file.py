"""Finding rows in `metrics.jsonl` by their place in the file, so that a long history is never read whole."""

import bisect
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from thrust_rl_core import run_files

Row = dict[str, Any]


def sample_rows(directory: Path, count: int) -> list[Row]:
    """Return up to `count` rows, spread evenly over the history."""
    with suppress(FileNotFoundError), (directory / run_files.METRICS).open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        rows = dict(_row_from(file, size * index // count) for index in range(count))
        return list(filter(None, rows.values()))
    return []


def find_row(file: BinaryIO, is_reached: Callable[[Row], bool]) -> int:
    """Return the offset of the first row that meets a condition, which all later ones must meet too."""

    def reached_at(offset: int) -> bool:
        _, row = _row_from(file, offset)
        return row is None or is_reached(row)

    offsets = range(file.seek(0, os.SEEK_END))
    return _row_from(file, bisect.bisect_left(offsets, True, key=reached_at))[0]


def _row_from(file: BinaryIO, offset: int) -> tuple[int, Row | None]:
    """Return the first sound row that starts at `offset` or later, with its offset. At the end it is None."""
    file.seek(max(offset - 1, 0))
    if offset:
        file.readline()
    while True:
        start, line = file.tell(), file.readline()
        if (row := run_files.parse_metrics_row(line)) or not line:
            return start, row
