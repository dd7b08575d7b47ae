"""What a fragment holds: the steps as they come, whole episodes, or windows. These rules do no I/O."""

from dataclasses import dataclass, field

from thrust_rl_core.fragment import Episode, Fragment, Haul, concatenate, stitch
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES
from thrust_rl_core.v1.learner_pb2 import WINDOW_MODE_EPISODES, Window


@dataclass
class _Track:
    """The steps that are held of one agent in one copy."""

    pieces: list[Fragment] = field(default_factory=list)  # each of one segment, oldest first
    steps: int = 0
    unsent: int = 0  # the last so many of them
    step_bytes: float = 0.0
    episodes: list[Episode] = field(default_factory=list)  # those that end in the unsent steps
    has_sent: bool = False

    def keep_last(self, count: int) -> None:
        while self.steps > count:
            extra, first = self.steps - count, self.pieces[0]
            self.steps -= min(extra, len(first))
            self.pieces[:1] = [first.steps(extra, len(first))] if extra < len(first) else []


class Windows:
    """Holds steps back until a window is full or, with `episodes`, until their episode ends.

    What outgrows `max_bytes` leaves early, so that memory and messages stay bounded.
    """

    def __init__(self, terms: Window, max_bytes: int = FULL_FRAGMENT_BYTES) -> None:
        self._by_episode, self._max_bytes = terms.mode == WINDOW_MODE_EPISODES, max_bytes
        self._length = terms.length
        self._interval = min(terms.interval or terms.length, terms.length)
        self.holds_steps = self._by_episode or self._length > 0
        self._tracks: dict[tuple[int, str], _Track] = {}

    def push(self, haul: Haul) -> list[Haul]:
        """Take new steps, and return those that are ready to leave."""
        if not self.holds_steps:
            return [haul]
        ready, results = [], list(haul.episodes)
        for piece in haul.fragment.split():
            key = (piece.segments[0].copy, piece.segments[0].agent_id)
            result = None
            if piece.ends_episode:
                result = results.pop([(each.copy, each.agent_id) for each in results].index(key))
            ready += self._add(key, piece, result)
        if (
            not self._length
            and len(ready) > 1
            and sum(each.fragment.byte_size for each in ready) <= self._max_bytes
        ):
            return [Haul(concatenate([each.fragment for each in ready]), haul.episodes)]
        return ready

    def abandon(self, copy: int) -> None:
        """Discard the unsent steps of a copy's unfinished episodes."""
        for track in (track for key, track in self._tracks.items() if key[0] == copy):
            while track.pieces and not track.pieces[-1].ends_episode:
                lost = len(track.pieces.pop())
                track.steps, track.unsent = track.steps - lost, max(0, track.unsent - lost)
            track.has_sent &= not self._by_episode

    def release(self) -> list[Haul]:
        """Return the unsent steps, although their windows or episodes are not whole."""
        return [self._send(track) for track in self._tracks.values() if track.unsent]

    def _add(self, key: tuple[int, str], piece: Fragment, result: Episode | None) -> list[Haul]:
        track, ready, start = self._tracks.setdefault(key, _Track()), [], 0
        track.step_bytes = piece.byte_size / len(piece)
        while start < len(piece):
            due = (self._interval if track.has_sent else self._length) or track.unsent + len(piece) + 1
            end = min(len(piece), start + due - track.unsent)
            track.pieces.append(piece.steps(start, end))
            track.steps, track.unsent, start = track.steps + end - start, track.unsent + end - start, end
            ended = result is not None and end == len(piece)
            if result and ended:
                track.episodes.append(result)
            too_large = track.unsent * track.step_bytes >= self._max_bytes
            if track.unsent == due or (ended and self._by_episode) or too_large:
                ready.append(self._send(track))
        if result and self._by_episode:
            del self._tracks[key]
        return ready

    def _send(self, track: _Track) -> Haul:
        track.keep_last(max(track.unsent, min(self._length, int(self._max_bytes / track.step_bytes))))
        runs: list[list[Fragment]] = []
        for piece in track.pieces:
            if not runs or runs[-1][-1].segments[0].episode != piece.segments[0].episode:
                runs.append([])
            runs[-1].append(piece)
        track.pieces = [stitch(run) for run in runs]
        whole, old, segments = concatenate(track.pieces), track.steps - track.unsent, []
        for segment in whole.segments:
            segments.append(segment._replace(overlap=min(old, segment.length)))
            old -= segments[-1].overlap
        haul = Haul(Fragment(segments, whole.observations, whole.columns, whole.policy_id), track.episodes)
        track.unsent, track.episodes, track.has_sent = 0, [], True
        track.keep_last(self._length)
        return haul
