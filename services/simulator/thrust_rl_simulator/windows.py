"""What a fragment holds: the steps as they come, or whole episodes."""

from collections import defaultdict

from thrust_rl_core.fragment import Fragment, Haul, concatenate, stitch
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES


class EpisodeWindow:
    """Holds each copy's steps back until its episode ends.

    An episode that outgrows `max_bytes` leaves in parts, so that memory and messages stay bounded.
    """

    def __init__(self, max_bytes: int = FULL_FRAGMENT_BYTES) -> None:
        self._max_bytes = max_bytes
        self._held: dict[int, list[Fragment]] = defaultdict(list)
        self._bytes: dict[int, int] = defaultdict(int)

    def push(self, haul: Haul) -> list[Haul]:
        """Take new steps, and return those that are ready to leave."""
        ready = []
        results = list(haul.episodes)
        for piece in haul.fragment.split():
            copy = piece.segments[0].copy
            self._held[copy].append(piece)
            self._bytes[copy] += piece.byte_size
            ended = piece.columns["terminated"][-1] or piece.columns["truncated"][-1]
            if ended or self._bytes[copy] >= self._max_bytes:
                episodes = [results.pop([each.copy for each in results].index(copy))] if ended else []
                ready.append(Haul(stitch(self._held.pop(copy)), episodes))
                del self._bytes[copy]
        if len(ready) > 1 and sum(each.fragment.byte_size for each in ready) <= self._max_bytes:
            return [Haul(concatenate([each.fragment for each in ready]), haul.episodes)]
        return ready
