"""Following episodes whose steps arrive a few at a time, from many copies at once."""

from typing import Generic, TypeVar

from thrust_rl_core.fragment import Segment
from thrust_rl_core.limits import MAX_COPIES

T = TypeVar("T")


class EpisodeNotes(Generic[T]):
    """A note on the episode that each agent in each copy of each sender is in. It lapses with the episode.

    Simulators that have gone leave their notes behind, so beyond `most` the oldest are forgotten.
    """

    def __init__(self, most: int = 64 * MAX_COPIES) -> None:
        self._most = most
        self._notes: dict[tuple[str, int, str], tuple[int, T]] = {}

    def take(self, sender: str, segment: Segment, default: T) -> T:
        """Remove and return the note on a segment's episode."""
        episode, note = self._notes.pop((sender, segment.copy, segment.agent_id), (None, default))
        return note if episode == segment.episode else default

    def put(self, sender: str, segment: Segment, note: T) -> None:
        self._notes[sender, segment.copy, segment.agent_id] = segment.episode, note
        if len(self._notes) > self._most:
            del self._notes[next(iter(self._notes))]

    def values(self) -> list[T]:
        return [note for _, note in self._notes.values()]
