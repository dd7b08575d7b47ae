"""What a fragment holds: the steps as they come, whole episodes, or windows. These rules do no I/O."""

from dataclasses import dataclass, field
from itertools import groupby

from thrust_rl_core.fragment import Chunk, Episode, Fragment, concatenate, stitch
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES
from thrust_rl_core.rollout.hooks import Hook
from thrust_rl_core.rollout.info_metrics import InfoMetrics
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_core.v1.learner_pb2 import WINDOW_MODE_EPISODES, Welcome, Window


@dataclass
class _HeldSteps:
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

    def __init__(self, window: Window, max_bytes: int = FULL_FRAGMENT_BYTES) -> None:
        self._by_episode, self._max_bytes = window.mode == WINDOW_MODE_EPISODES, max_bytes
        self._length = window.length
        self._interval = min(window.interval or window.length, window.length)
        self.holds_steps = self._by_episode or self._length > 0
        self._held: dict[tuple[int, str], _HeldSteps] = {}

    def push(self, chunk: Chunk) -> list[Chunk]:
        """Take new steps, and return those that are ready to leave."""
        if not self.holds_steps:
            return [chunk]
        ready, results = [], list(chunk.episodes)
        for piece in chunk.fragment.split():
            key = (piece.segments[0].copy, piece.segments[0].agent_id)
            result = None
            if piece.ends_episode:
                result = results.pop([(each.copy, each.agent_id) for each in results].index(key))
            ready += self._add(key, piece, result)
        fits = sum(each.fragment.byte_size for each in ready) <= self._max_bytes
        if not self._length and len(ready) > 1 and fits:
            return [Chunk(concatenate([each.fragment for each in ready]), chunk.episodes)]
        return ready

    def abandon(self, copy: int | None) -> None:
        """Discard the unsent steps of a copy's unfinished episodes, or with None those of every copy."""
        for held in (held for key, held in self._held.items() if copy in (None, key[0])):
            while held.pieces and not held.pieces[-1].ends_episode:
                lost = len(held.pieces.pop())
                held.steps, held.unsent = held.steps - lost, max(0, held.unsent - lost)
            held.has_sent &= not self._by_episode

    def release(self) -> list[Chunk]:
        """Return the unsent steps, although their windows or episodes are not whole."""
        return [self._send(held) for held in self._held.values() if held.unsent]

    def _add(self, key: tuple[int, str], piece: Fragment, result: Episode | None) -> list[Chunk]:
        held, ready, start = self._held.setdefault(key, _HeldSteps()), [], 0
        held.step_bytes = piece.byte_size / len(piece)
        while start < len(piece):
            due = (self._interval if held.has_sent else self._length) or held.unsent + len(piece) + 1
            end = min(len(piece), start + due - held.unsent)
            held.pieces.append(piece.steps(start, end))
            held.steps, held.unsent, start = held.steps + end - start, held.unsent + end - start, end
            ended = result is not None and end == len(piece)
            if result and ended:
                held.episodes.append(result)
            too_large = held.unsent * held.step_bytes >= self._max_bytes
            if held.unsent == due or (ended and self._by_episode) or too_large:
                ready.append(self._send(held))
        if result and self._by_episode:
            del self._held[key]
        return ready

    def _send(self, held: _HeldSteps) -> Chunk:
        held.keep_last(max(held.unsent, min(self._length, int(self._max_bytes / held.step_bytes))))
        by_episode = groupby(held.pieces, key=lambda piece: piece.segments[0].episode)
        held.pieces = [stitch(list(pieces)) for _, pieces in by_episode]
        whole, old, segments = concatenate(held.pieces), held.steps - held.unsent, []
        for segment in whole.segments:
            segments.append(segment._replace(overlap=min(old, segment.length)))
            old -= segments[-1].overlap
        chunk = Chunk(Fragment(segments, whole.observations, whole.columns, whole.policy_id), held.episodes)
        held.unsent, held.episodes, held.has_sent = 0, [], True
        held.keep_last(self._length)
        return chunk


class FragmentOutput:
    """Passes recorded steps through the windows and the user's hook, and holds them until they are sent."""

    def __init__(self, hook: Hook | None) -> None:
        self._hook = hook
        self.info_metrics = InfoMetrics()
        self._sends_info = False
        self._windows = Windows(Window())
        self._ready: list[Chunk] = []

    def begin(self, welcome: Welcome) -> None:
        """Discard whatever is held, and take the windows and the info keys of a new generation."""
        self.info_metrics.begin(welcome.info_keys)
        self._sends_info = welcome.wants_step_info
        self._windows = Windows(welcome.window)
        self._ready = []

    @property
    def may_hold_steps(self) -> bool:
        return self._windows.holds_steps

    def push(self, *chunks: Chunk | None) -> None:
        for fragment, episodes in filter(None, chunks):
            sent = fragment if self._sends_info else fragment.without_info()
            self._ready += self._windows.push(Chunk(sent, episodes))

    def abandon(self, copy: int | None) -> None:
        self._windows.abandon(copy)

    def take(self) -> list[Chunk]:
        """Return what is to be sent."""
        ready, self._ready = self._ready, []
        return [chunk for chunk in ready if not self._is_kept_back(chunk.fragment)]

    def release(self) -> list[Chunk]:
        """Return what is to be sent, with all that the windows hold back."""
        self._ready += self._windows.release()
        return self.take()

    def through_hook(self, fragment: Fragment) -> Fragment | None:
        """Return steps that need no window as they are to be sent, unless the hook keeps them back."""
        sent = fragment if self._sends_info else fragment.without_info()
        return None if self._is_kept_back(sent) else sent

    def close(self) -> None:
        if self._hook:
            self._hook.close()

    def _is_kept_back(self, fragment: Fragment) -> bool:
        if self._hook is None:
            return False
        with user_code("the hook"):
            if kept := bool(self._hook.keep_back(fragment)):
                self._hook.kept.add(fragment)
        return kept
