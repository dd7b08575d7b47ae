"""The joining of segments, which arrive a few steps at a time, into whole episodes."""

from dataclasses import dataclass, field

from thrust_rl_core.fragment import Fragment, stitch
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES, MAX_COPIES

Trajectory = tuple[str, Fragment]  # a sender, and consecutive steps of one episode as a single segment


@dataclass
class _Unfinished:
    pieces: list[Fragment] = field(default_factory=list)
    steps: int = 0


class EpisodeJoiner:
    """Holds the steps of each sender, copy and agent until their episode ends, breaks or is too long."""

    def __init__(self, longest: int = 100_000) -> None:
        self._longest = longest
        self._unfinished: dict[tuple[str, int, str], _Unfinished] = {}

    def add(self, fragment: Fragment, sender: str) -> list[Trajectory]:
        """Take steps, and return the trajectories that are now complete."""
        complete, step_bytes = [], fragment.byte_size / len(fragment)
        for piece in fragment.split():
            key = (sender, piece.segments[0].copy, piece.segments[0].agent_id)
            if key in self._unfinished and not self._unfinished[key].pieces[-1].is_continued_by(piece):
                complete.append(self._take(key))
            held = self._unfinished[key] = self._unfinished.pop(key, _Unfinished())
            held.pieces.append(piece)
            held.steps += len(piece)
            if piece.ends_episode or held.steps >= min(self._longest, FULL_FRAGMENT_BYTES / step_bytes):
                complete.append(self._take(key))
            if len(self._unfinished) > MAX_COPIES:  # simulators that have gone leave their steps behind
                complete.append(self._take(next(iter(self._unfinished))))
        return complete

    def flush(self) -> list[Trajectory]:
        """Return all that is held, although its episodes have not ended."""
        return [self._take(key) for key in list(self._unfinished)]

    def _take(self, key: tuple[str, int, str]) -> Trajectory:
        return key[0], stitch(self._unfinished.pop(key).pieces)
