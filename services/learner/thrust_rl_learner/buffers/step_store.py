"""The one store of steps, on which the on-policy queue and the replay are built."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from weakref import WeakSet

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment, Segment
from thrust_rl_core.rollout.episode_notes import EpisodeNotes
from thrust_rl_core.spaces.columns import (
    COLUMNS,
    INFO,
    REQUIRED_COLUMNS,
    check_columns,
    check_observations,
    default_column,
)
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.buffers.frame_stacks import FrameStacks, is_frame_stack

NO_ROW = -1

# It is a plain tuple, since a named one takes longer to make than the rest of a segment's work.
StoredSegment = tuple[range, int, bool]  # its rows, the row that it continues or NO_ROW, and whether it ends


class StepStore:
    """A ring of steps, each linked to the next step of the same sender, copy, agent and episode.

    Row numbers only rise, and the ring grows if the rows from `start` to `end` do not fit. The column `next`
    holds the row of the following step, so that an observation is stored once. Where there is no such step,
    it holds `~slot`, for the place of the step's next observation in a table of final observations.
    """

    def __init__(
        self, spaces: Spaces, capacity: int = 1, share_frames: bool = False, links_back: bool = False
    ) -> None:
        """With `share_frames`, a frame of several stacks is stored once. `earlier` needs `links_back`."""
        self.start = self.end = 0
        self._spaces = spaces
        self._most, self._capacity = capacity, 1  # the room that it may take unasked, and that it has
        leaves = spaces.leaves
        stacked = (index for index, leaf in enumerate(leaves) if share_frames and is_frame_stack(leaf))
        self._stacks = {index: FrameStacks(leaves[index]) for index in stacked}
        self._finals = self._stored([np.zeros((0, *leaf.shape), leaf.wire_dtype) for leaf in leaves])
        self._free_slots: list[int] = []
        self._leaf_names = [f"observation/{index}" for index in range(len(self._finals))]
        self._columns = {name: default_column(name, spaces.action, 1) for name in REQUIRED_COLUMNS}
        self._columns["next"] = np.zeros(1, np.int64)
        if links_back:
            self._columns["previous"] = np.zeros(1, np.int64)
        for name, leaf in zip(self._leaf_names, self._finals, strict=True):
            self._columns[name] = _zeros_like(leaf, 1)
        self._latest = EpisodeNotes[tuple[int, int]]()  # its row, and the number of the step after it
        self._frozen: WeakSet[FrozenSteps] = WeakSet()

    def __len__(self) -> int:
        return self.end - self.start

    def __contains__(self, column: str) -> bool:
        return column in self._columns

    @property
    def step_bytes(self) -> int:
        """What a step takes with a final observation of its own, and one new frame in each stack."""
        row = [*self._columns.values(), *self._finals]
        frames = sum(stacks.frame_bytes for stacks in self._stacks.values())
        return frames + sum(column.itemsize * math.prod(column.shape[1:]) for column in row)

    def add(self, fragment: Fragment, sender: str) -> list[StoredSegment]:
        """Store a fragment that has no overlap, and say where each of its segments went."""
        row = self.end
        final_rows = fragment.rows[fragment.last] + 1
        observations = self._stored(fragment.observations)
        self._append(
            fragment.columns,
            [leaf.take(fragment.rows, 0) for leaf in observations],
            np.where(fragment.last, NO_ROW, np.arange(1, len(fragment) + 1)),
            [leaf.take(final_rows, 0) for leaf in observations],
        )
        ended = (fragment.columns["terminated"] | fragment.columns["truncated"])[fragment.last].tolist()
        spans, previous = [], []
        for segment, ends in zip(fragment.segments, ended, strict=True):
            latest, next_step = self._latest.take(sender, segment, (NO_ROW, 0))
            # A client that sends rows need not number its steps.
            follows = latest >= self.start and segment.first_step in (next_step, 0)
            previous.append(latest if follows else NO_ROW)
            spans.append(range(row, row + segment.length))
            row += segment.length
            if not ends:
                self._latest.put(sender, segment, (row - 1, segment.first_step + segment.length))
        linked = self._link(np.array(previous), np.array([span.start for span in spans]))
        return list(zip(spans, linked.tolist(), ended, strict=True))

    def observations(self, rows: Array) -> list[Array]:
        return self._restored(self._leaves(rows))

    def next_observations(self, rows: Array) -> list[Array]:
        links = self._columns["next"].take(rows % self._capacity)
        leaves, is_final = self._leaves(links), links < 0
        for leaf, finals in zip(leaves, self._finals, strict=True):
            leaf[is_final] = finals[~links[is_final]]
        return self._restored(leaves)

    def columns(self, rows: Array) -> dict[str, Array]:
        """Return everything about these steps but their observations."""
        indices = rows % self._capacity
        names = self._columns.keys() - self._leaf_names - {"previous"}
        return {name: self._columns[name].take(indices, 0) for name in names}

    def column(self, name: str, rows: Array) -> Array:
        return self._columns[name].take(rows % self._capacity, 0)

    def earlier(self, rows: Array, count: int) -> tuple[Array, Array]:
        """Return the rows of the steps before each of these, newest first, and which of them exist.

        Both are [N, count]. Where an episode has no more stored steps, its oldest row repeats.
        """
        found = np.empty((len(rows), count + 1), np.int64)
        found[:, 0] = rows
        for back in range(count):
            previous = self.column("previous", found[:, back])
            found[:, back + 1] = np.where(previous >= self.start, previous, found[:, back])
        return found[:, 1:], found[:, 1:] != found[:, :-1]

    def unfinished(self) -> list[int]:
        """Return the latest row of each episode that may yet be continued."""
        return [row for row, _ in self._latest.values() if row >= self.start]

    def release(self, first_needed: int) -> None:
        """Let the rows before this one be overwritten."""
        if first_needed <= self.start:
            return
        for frozen in self._frozen:
            frozen.keep(self.start, first_needed)
        links = _copy_rows(self._columns["next"], self.start, first_needed)
        self._free_slots += (~links[links < 0]).tolist()
        self.start = first_needed

    def trajectories(self, longest: int) -> Iterator[Fragment]:
        """Yield the stored steps as fragments of up to `longest` steps, one episode after another."""
        links = (_copy_rows(self._columns["next"], self.start, self.end) - self.start).tolist()
        order, places = list[int](), list[tuple[int, int]]()  # the rows, and the episode and step of each
        for first in sorted(set(range(len(self))) - set(links)):
            row, step = first, 0
            while row >= 0:
                order.append(row + self.start)
                places.append((first, step))
                row, step = links[row], step + 1
        for start in range(0, len(order), longest):
            rows, own = np.array(order[start : start + longest]), places[start : start + longest]
            groups = (list(each) for _, each in itertools.groupby(own, key=lambda place: place[0]))
            segments = [Segment(0, *each[0], len(each)) for each in groups]
            ends = np.cumsum([each.length for each in segments])
            columns = {name: column for name, column in self.columns(rows).items() if name != "next"}
            yield Fragment(segments, self.with_ends(rows, ends), columns)

    def with_ends(self, rows: Array, ends: Array) -> list[Array]:
        """Return the observations as a fragment holds them, with one more where each segment ends."""
        leaves = zip(self.observations(rows), self.next_observations(rows[ends - 1]), strict=True)
        return [np.insert(now, ends, last, axis=0) for now, last in leaves]

    def freeze(self) -> "FrozenSteps":
        """Mark the steps as they are now, for another thread to copy."""
        frozen = FrozenSteps(self._columns, self._finals, self._stacks, self.start, self.end)
        self._frozen.add(frozen)
        return frozen

    def load(self, saved: Mapping[str, Array]) -> None:
        """Add the newest of the steps that `FrozenSteps.copy` gave, as many as the ring holds."""
        columns, count = dict(saved), len(saved["reward"])
        links = columns.pop("next")
        observations = [columns.pop(name) for name in self._leaf_names]
        finals = [columns.pop(f"next_{name}") for name in self._leaf_names]
        frames = {i: columns.pop(f"frames/{i}") for i in self._stacks if f"frames/{i}" in columns}
        is_final = links == NO_ROW
        if (
            links.dtype != np.int64
            or links.shape != (count,)
            or any(len(each) != count for each in (*observations, *columns.values()))
            or any(len(each) != is_final.sum() for each in finals)
            or not (is_final | (links > np.arange(count)) & (links < count)).all()
        ):
            raise FormatError("the arrays of its stored steps do not agree")
        check_columns(columns, self._spaces.action)
        observations, finals = self._checked(observations, finals, frames)
        skip = max(0, count - self._most)
        self._append(
            {name: each[skip:] for name, each in columns.items()},
            [leaf[skip:] for leaf in observations],
            np.where(is_final, NO_ROW, links - skip)[skip:],
            [leaf[is_final[:skip].sum() :] for leaf in finals],
        )

    def _checked(
        self, observations: list[Array], finals: list[Array], frames: Mapping[int, Array]
    ) -> tuple[list[Array], list[Array]]:
        """Return saved leaves as they are stored. Those that have `frames` are indices into them."""
        wanted = self._spaces.leaves
        none = {index: np.zeros((0, *wanted[index].shape), wanted[index].wire_dtype) for index in frames}
        plain = [[none.get(i, leaf) for i, leaf in enumerate(each)] for each in (observations, finals)]
        for leaves in plain:
            check_observations(leaves, wanted)
        stored, stored_finals = map(self._stored, plain)
        for index, table in frames.items():
            indices = np.concatenate([observations[index], finals[index]])
            both = self._stacks[index].from_arrays(table, indices)
            stored[index], stored_finals[index] = np.split(both, [len(observations[index])])
        return stored, stored_finals

    def _leaves(self, rows: Array) -> list[Array]:
        return [self._columns[name].take(rows % self._capacity, 0) for name in self._leaf_names]

    def _stored(self, leaves: Sequence[Array]) -> list[Array]:
        return [self._stacks[i].split(leaf) if i in self._stacks else leaf for i, leaf in enumerate(leaves)]

    def _restored(self, leaves: list[Array]) -> list[Array]:
        return [self._stacks[i].join(leaf) if i in self._stacks else leaf for i, leaf in enumerate(leaves)]

    def _link(self, previous: Array, rows: Array) -> Array:
        """Link each previous step to its row, if that observes what it led to. Others return as NO_ROW."""
        links, linked = self._columns["next"], previous >= 0
        if linked.any():
            slots = np.where(linked, ~links[previous % self._capacity], 0)
            for finals, first in zip(self._finals, self._leaves(rows), strict=True):
                linked &= (finals[slots] == first).reshape(len(rows), -1).all(axis=1)
            self._free_slots += slots[linked].tolist()
            links[previous[linked] % self._capacity] = rows[linked]
            if "previous" in self._columns:
                self._columns["previous"][rows[linked] % self._capacity] = previous[linked]
        return np.where(linked, previous, NO_ROW)

    def _append(
        self, columns: Mapping[str, Array], observations: list[Array], links: Array, finals: list[Array]
    ) -> None:
        """Add steps whose `links` count from the first of them. Each NO_ROW takes the next of `finals`."""
        count = len(links)
        if (needed := len(self) + count) > self._capacity:
            self._grow(min(2 * needed, self._most) if needed <= self._most else needed * 3 // 2)
        for name in columns.keys() - self._columns.keys():  # an optional column takes room once it is used
            shape, dtype = (self._capacity, *columns[name].shape[1:]), columns[name].dtype
            self._columns[name] = np.full(shape, _default(name), dtype)
        values = dict(zip(self._leaf_names, observations, strict=True), **columns, next=links + self.end)
        values |= {name: np.nan_to_num(each) for name, each in columns.items() if name.startswith(INFO)}
        values["next"][links == NO_ROW] = ~self._store_finals(finals)
        if "previous" in self._columns:
            values["previous"] = np.full(count, NO_ROW)
            values["previous"][links[links != NO_ROW]] = self.end + np.flatnonzero(links != NO_ROW)
        first = self.end % self._capacity
        indices: slice | Array = slice(first, first + count)  # which is several times faster than an array
        if first + count > self._capacity:
            indices = np.arange(first, first + count) % self._capacity
        for name, column in self._columns.items():
            column[indices] = values[name] if name in values else _default(name)
        self.end += count

    def _store_finals(self, finals: list[Array]) -> Array:
        """Put final observations in free slots, and return those."""
        count, size = len(finals[0]), len(self._finals[0])
        if count > len(self._free_slots):
            more = max(count - len(self._free_slots), min(size // 2, self._capacity - size))
            self._finals = [np.concatenate([leaf, _zeros_like(leaf, more)]) for leaf in self._finals]
            self._free_slots += range(size, size + more)
        first = len(self._free_slots) - count
        slots = np.array(self._free_slots[first:], np.int64)
        del self._free_slots[first:]
        for table, leaf in zip(self._finals, finals, strict=True):
            table[slots] = leaf
        return slots

    def _grow(self, capacity: int) -> None:
        indices = np.arange(self.start, self.end) % capacity
        for name, old in self._columns.items():
            self._columns[name] = _zeros_like(old, capacity)
            self._columns[name][indices] = _copy_rows(old, self.start, self.end)
        self._capacity = capacity


class FrozenSteps:
    """A store's steps as they once were. The store goes on, and leaves here each row that it releases."""

    def __init__(
        self,
        columns: Mapping[str, Array],
        finals: list[Array],
        stacks: Mapping[int, FrameStacks],
        start: int,
        end: int,
    ) -> None:
        self._stacks = stacks
        self._columns = {name: column for name, column in columns.items() if name not in ("next", "previous")}
        self._start = start
        self._end = end
        self._released: list[tuple[int, dict[str, Array]]] = []
        # These change while their rows are still stored, so they are copied at once.
        self._links = _copy_rows(columns["next"], start, end)
        self._finals = [leaf[~self._links[self._links < 0]] for leaf in finals]

    def keep(self, start: int, end: int) -> None:
        """Save these rows, which may now be overwritten."""
        if start < self._end:
            self._released.append((start - self._start, self._copy(start, min(end, self._end))))

    def copy(self) -> dict[str, Array]:
        """Return the steps, oldest first. `next_observation/<i>` is for those whose `next` is NO_ROW."""
        copied = self._copy(self._start, self._end)
        # Only now, so that the rows which were overwritten during the copy are among them.
        for first, rows in list(self._released):
            for name, column in rows.items():
                copied[name][first : first + len(column)] = column
        copied["next"] = np.where(self._links < 0, NO_ROW, self._links - self._start)
        copied |= {f"next_observation/{index}": leaf for index, leaf in enumerate(self._finals)}
        for index, stacks in self._stacks.items():
            own, final = f"observation/{index}", f"next_observation/{index}"
            copied[f"frames/{index}"], both = stacks.to_arrays(np.concatenate([copied[own], copied[final]]))
            copied[own], copied[final] = np.split(both, [len(self._links)])
        return copied

    def _copy(self, start: int, end: int) -> dict[str, Array]:
        return {name: _copy_rows(column, start, end) for name, column in self._columns.items()}


def _default(column: str) -> float | None:
    """Return what stands for a value that a step lacks. One from `info` counts as 0, so that it sums."""
    return 0 if column.startswith(INFO) else COLUMNS[column].default


def _copy_rows(ring: Array, start: int, end: int) -> Array:
    first = start % len(ring)
    last = first + end - start
    return np.concatenate([ring[first:last], ring[: max(0, last - len(ring))]])


def _zeros_like(column: Array, rows: int) -> Array:
    return np.zeros((rows, *column.shape[1:]), column.dtype)
