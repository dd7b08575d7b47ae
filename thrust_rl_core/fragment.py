"""A block of steps in columns: the unit of transfer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.spaces.columns import (
    INFO,
    check_columns,
    check_observations,
    concatenate_columns,
    make_columns,
)
from thrust_rl_core.spaces.specs import Spaces

InfoSums = Mapping[str, tuple[float, int]]  # by key of the environment's `info`: a total, and a count


class Segment(NamedTuple):
    """Consecutive steps of one agent in one episode."""

    copy: int
    episode: int
    first_step: int
    length: int
    overlap: int = 0  # leading steps that were sent before
    agent_id: str = ""


class Episode(NamedTuple):
    """One agent's result in an episode that ran to its end."""

    total_reward: float
    length: int
    copy: int = 0
    agent_id: str = ""
    info: Mapping[str, float] = MappingProxyType({})  # the chosen values of `info`, at its last step


@dataclass(frozen=True, eq=False)
class Fragment:
    """N steps in S segments, one segment after another.

    `observations` has an array [N + S, ...] for each leaf: a segment's observations, then the one
    after its last step. `columns` has an array [N, ...] for each required name of `COLUMNS`, and may
    have the others.
    """

    segments: Sequence[Segment]
    observations: Sequence[Array]
    columns: dict[str, Array]
    policy_id: str = DEFAULT_POLICY

    def __len__(self) -> int:
        return len(self.columns["reward"])

    @cached_property
    def new_steps(self) -> int:
        """How many of its steps are not overlap."""
        return len(self) - sum(segment.overlap for segment in self.segments)

    @property
    def ends_episode(self) -> bool:
        """Whether its last step is terminated or truncated."""
        return bool(self.columns["terminated"][-1] or self.columns["truncated"][-1])

    @property
    def byte_size(self) -> int:
        return sum(array.nbytes for array in (*self.observations, *self.columns.values()))

    @cached_property
    def lengths(self) -> Array:
        """The steps in each segment: [S]."""
        return np.array([segment.length for segment in self.segments], np.int64)

    @cached_property
    def rows(self) -> Array:
        """Where each step's observation is: [N]. Its next observation is one row further."""
        return np.arange(len(self)) + np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def last(self) -> Array:
        """Whether each step is the last of its segment: [N]."""
        last = np.zeros(len(self), bool)
        last[np.cumsum(self.lengths) - 1] = True
        return last

    def split(self) -> Iterator["Fragment"]:
        """Yield each segment as a fragment of its own, without its overlap."""
        end = 0
        for index, segment in enumerate(self.segments):
            first, end = end, end + segment.length
            if segment.overlap < segment.length:
                yield self._part(index, first, segment.overlap, segment.length)

    def without_overlap(self) -> "Fragment":
        """Return only the steps that have not been sent before."""
        return self if self.new_steps == len(self) else concatenate(list(self.split()))

    def without_info(self, but: Collection[str] = ()) -> "Fragment":
        unwanted = {name for name in self.columns if name.startswith(INFO)} - {INFO + key for key in but}
        columns = {name: column for name, column in self.columns.items() if name not in unwanted}
        return self if len(columns) == len(self.columns) else replace(self, columns=columns)

    def with_rewards(self, rewards: ArrayLike) -> "Fragment":
        return replace(self, columns=self.columns | make_columns(reward=rewards))

    def with_clipped_rewards(self, limit: float | None) -> "Fragment":
        return self.with_rewards(self.columns["reward"].clip(-limit, limit)) if limit else self

    def is_continued_by(self, other: "Fragment") -> bool:
        """Return whether another fragment begins where this one ends, in the same agent's episode."""
        last, first = self.segments[-1], other.segments[0]
        if (last.copy, last.episode, last.agent_id) != (first.copy, first.episode, first.agent_id):
            return False
        leaves = zip(self.observations, other.observations, strict=True)
        return all(np.array_equal(before[-1], after[0]) for before, after in leaves)

    def steps(self, start: int, end: int) -> "Fragment":
        """Return some steps of a fragment that has one segment and no overlap."""
        assert len(self.segments) == 1
        return self._part(0, 0, start, end)

    def _part(self, index: int, first: int, start: int, end: int) -> "Fragment":
        """Return the steps `start` to `end` of a segment, which begins at the fragment's step `first`."""
        segment, row = self.segments[index], first + index
        return Fragment(
            [segment._replace(first_step=segment.first_step + start, length=end - start, overlap=0)],
            [leaf[row + start : row + end + 1] for leaf in self.observations],
            {name: column[first + start : first + end] for name, column in self.columns.items()},
            self.policy_id,
        )


class Chunk(NamedTuple):
    """A fragment, and the episodes that end in it."""

    fragment: Fragment
    episodes: list[Episode]


def concatenate(fragments: Sequence[Fragment]) -> Fragment:
    """Put fragments of one policy end to end."""
    segments = [segment for fragment in fragments for segment in fragment.segments]
    by_leaf = zip(*(fragment.observations for fragment in fragments), strict=True)
    columns = concatenate_columns([fragment.columns for fragment in fragments])
    return Fragment(segments, [np.concatenate(leaf) for leaf in by_leaf], columns, fragments[0].policy_id)


def stitch(pieces: Sequence[Fragment]) -> Fragment:
    """Join one-segment fragments, each of which continues the one before, into a single segment."""
    whole = concatenate(pieces)
    kept = np.append(whole.rows, whole.rows[-1] + 1)
    segment = whole.segments[0]._replace(length=len(whole))
    return Fragment([segment], [leaf[kept] for leaf in whole.observations], whole.columns, whole.policy_id)


def check_steps(fragment: Fragment, spaces: Spaces, memory_width: int = 0) -> None:
    """Refuse steps that do not fit the spaces, or are not finite."""
    check_observations(fragment.observations, spaces.leaves)
    check_columns(fragment.columns, spaces.action, memory_width)
    if ((fragment.columns["terminated"] | fragment.columns["truncated"]) & ~fragment.last).any():
        raise FormatError("an episode ends in the middle of a segment")
