"""Steps in columns, each linked to the next step of its episode."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Fragment, Segment

NO_ROW = -1


class StoredSegment(NamedTuple):
    rows: range
    previous: int  # the row of the step that it continues, or NO_ROW
    ends_episode: bool


class _Latest(NamedTuple):
    """The latest step of an episode that has not ended."""

    row: int
    episode: int
    next_step: int


class StepStore:
    """Stores steps under row numbers that only rise, and links them by sender, copy, agent and episode.

    The column `next` holds the row of the following step, whichever fragment that came in. The observation
    that followed a step is always one row further, so each segment takes a row more than it has steps.
    The rows live in a ring, which grows to hold all that have not been released.
    """

    def __init__(self) -> None:
        self._columns: dict[str, Array] = {}
        self._capacity = self._start = self._end = self._leaves = 0
        self._latest: dict[tuple[str, int, str], _Latest] = {}

    def add(self, fragment: Fragment, sender: str) -> list[StoredSegment]:
        """Store a fragment that has no overlap, and say where each of its segments went."""
        row, count = self._end, len(fragment) + len(fragment.segments)
        self._write(fragment, count)
        stored = []
        ended = (fragment.columns["terminated"] | fragment.columns["truncated"])[fragment.last].tolist()
        for segment, ends_episode in zip(fragment.segments, ended, strict=True):
            key, end = (sender, segment.copy, segment.agent_id), row + segment.length
            latest, previous = self._latest.pop(key, None), NO_ROW
            if latest and self._continues(latest, segment, row):
                previous = latest.row
                self._columns["next"][previous % self._capacity] = row
            if not ends_episode:
                self._latest[key] = _Latest(end - 1, segment.episode, segment.first_step + segment.length)
            stored.append(StoredSegment(range(row, end), previous, ends_episode))
            row = end + 1
        return stored

    def observations(self, rows: Array) -> list[Array]:
        places = rows % self._capacity
        return [self._columns[f"observation/{leaf}"].take(places, 0) for leaf in range(self._leaves)]

    def columns(self, rows: Array) -> dict[str, Array]:
        """Return everything about these steps but their observations."""
        places = rows % self._capacity
        return {
            name: column.take(places, 0)
            for name, column in self._columns.items()
            if not name.startswith("observation/")
        }

    def release(self, first_needed: int | None) -> None:
        """Let the rows before this one be overwritten, or with None all rows."""
        self._start = self._end if first_needed is None else first_needed
        if len(self._latest) > self._capacity:  # simulators that have gone leave their entries behind
            self._latest = {key: each for key, each in self._latest.items() if each.row >= self._start}

    def _continues(self, latest: _Latest, segment: Segment, row: int) -> bool:
        if latest.row < self._start or segment.episode != latest.episode:
            return False
        if segment.first_step:
            return segment.first_step == latest.next_step
        # A client that sends rows need not number its steps.
        return all(np.array_equal(*leaf) for leaf in self.observations(np.array([latest.row + 1, row])))

    def _write(self, fragment: Fragment, count: int) -> None:
        observations = {f"observation/{index}": leaf for index, leaf in enumerate(fragment.observations)}
        links = np.where(fragment.last, NO_ROW, self._end + fragment.rows + 1)
        columns = {name: each for name, each in fragment.columns.items() if name != "value"} | {"next": links}
        self._make_room(observations | columns, count)
        places = np.arange(self._end, self._end + count) % self._capacity
        step_places = places[fragment.rows]
        for name, column in self._columns.items():
            if name in observations:
                column[places] = observations[name]
            else:
                column[step_places] = columns.get(name, True)  # only a mask can be absent, and is then open
        self._end += count
        self._leaves = len(observations)

    def _make_room(self, columns: Mapping[str, Array], count: int) -> None:
        needed = self._end + count - self._start
        if needed > self._capacity:
            rows, capacity = np.arange(self._start, self._end), needed * 3 // 2
            for name, old in self._columns.items():
                self._columns[name] = _column_like(old, capacity)
                self._columns[name][rows % capacity] = old[rows % self._capacity]
            self._capacity = capacity
        for name, column in columns.items():
            if name not in self._columns:
                self._columns[name] = _column_like(column, self._capacity)


def _column_like(column: Array, capacity: int) -> Array:
    """Make a column of ones, so that the steps from before the first mask have every choice open."""
    return np.ones((capacity, *column.shape[1:]), column.dtype)
