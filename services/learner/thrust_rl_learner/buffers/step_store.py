"""Steps in columns, each linked to the next step of its episode."""

from collections.abc import Mapping

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Fragment

NO_ROW = -1

# These are plain tuples, since a named one takes longer to make than the rest of a segment's work.
StoredSegment = tuple[range, int, bool]  # its rows, the row that it continues or NO_ROW, and whether it ends
_Latest = tuple[int, int, int]  # of an unfinished episode: its latest row, its number, and its next step's


class StepStore:
    """Stores steps under row numbers that only rise, and links them by sender, copy, agent and episode.

    The column `next` holds the row of the following step, whichever fragment that came in. The observation
    that followed a step is always one row further, so each segment takes a row more than it has steps.
    The rows live in a ring, which grows to hold all that have not been released.
    """

    def __init__(self) -> None:
        self._columns: dict[str, Array] = {}
        self._capacity = self._start = self._end = 0
        self._observation_names: list[str] = []
        self._latest: dict[tuple[str, int, str], _Latest] = {}

    def add(self, fragment: Fragment, sender: str) -> list[StoredSegment]:
        """Store a fragment that has no overlap, and say where each of its segments went."""
        row, stored = self._end, []
        self._write(fragment, len(fragment) + len(fragment.segments))
        ended = (fragment.columns["terminated"] | fragment.columns["truncated"])[fragment.last].tolist()
        links, latest = self._columns["next"], self._latest
        for (copy, episode, step, length, _, agent), ends_episode in zip(
            fragment.segments, ended, strict=True
        ):
            key, end = (sender, copy, agent), row + length
            previous, its_episode, next_step = latest.pop(key, (NO_ROW, 0, 0))
            in_episode = previous >= self._start and episode == its_episode
            # A client that sends rows need not number its steps.
            if in_episode and (step == next_step if step else self._observe_alike(previous + 1, row)):
                links[previous % self._capacity] = row
            else:
                previous = NO_ROW
            if not ends_episode:
                latest[key] = (end - 1, episode, step + length)
            stored.append((range(row, end), previous, ends_episode))
            row = end + 1
        return stored

    def observations(self, rows: Array) -> list[Array]:
        return [self._columns[name].take(rows % self._capacity, 0) for name in self._observation_names]

    def columns(self, rows: Array) -> dict[str, Array]:
        """Return everything about these steps but their observations."""
        indices = rows % self._capacity
        return {
            name: column.take(indices, 0)
            for name, column in self._columns.items()
            if name not in self._observation_names
        }

    def release(self, first_needed: int | None) -> None:
        """Let the rows before this one be overwritten, or with None all rows."""
        self._start = self._end if first_needed is None else first_needed
        if len(self._latest) > self._capacity:  # simulators that have gone leave their entries behind
            self._latest = {key: each for key, each in self._latest.items() if each[0] >= self._start}

    def _observe_alike(self, *rows: int) -> bool:
        return all(np.array_equal(*leaf) for leaf in self.observations(np.array(rows)))

    def _write(self, fragment: Fragment, count: int) -> None:
        observations = {f"observation/{index}": leaf for index, leaf in enumerate(fragment.observations)}
        links = np.where(fragment.last, NO_ROW, self._end + fragment.rows + 1)
        columns = {name: each for name, each in fragment.columns.items() if name != "value"} | {"next": links}
        self._make_room(observations | columns, count)
        start = self._end % self._capacity
        indices = slice(start, start + count)  # which is several times faster to write than a list of rows
        step_indices = (start + fragment.rows) % self._capacity
        wrapped = None if indices.stop <= self._capacity else np.arange(start, indices.stop) % self._capacity
        for name, column in self._columns.items():
            if name in observations:
                column[indices if wrapped is None else wrapped] = observations[name]
            else:
                column[step_indices] = columns.get(name, True)  # only a mask can be absent, and is then open
        self._end += count
        self._observation_names = list(observations)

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
