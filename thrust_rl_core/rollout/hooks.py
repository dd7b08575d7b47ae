"""A simulator-side hook that may keep fragments back from the learner."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property

from thrust_rl_core.errors import UsageError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.limits import MIB
from thrust_rl_core.user_code import importing


class LocalBuffer:
    """The latest fragments that were kept back. When it is full the oldest go, and `dropped` counts them."""

    def __init__(self, max_fragments: int = 1024, max_bytes: int = 256 * MIB) -> None:
        self.max_fragments, self.max_bytes = max_fragments, max_bytes
        self.dropped = 0
        self._fragments: deque[Fragment] = deque()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._fragments)

    def __iter__(self) -> Iterator[Fragment]:
        return iter(list(self._fragments))

    def add(self, fragment: Fragment) -> None:
        self._fragments.append(fragment)
        self._bytes += fragment.byte_size
        while len(self._fragments) > self.max_fragments or self._bytes > self.max_bytes:
            self._bytes -= self._fragments.popleft().byte_size
            self.dropped += 1

    def take(self) -> list[Fragment]:
        """Remove and return all of them, oldest first."""
        fragments, self._fragments, self._bytes = list(self._fragments), deque(), 0
        return fragments


class Hook:
    """The base of a user's class that sees each fragment first. It runs in the thread that steps."""

    @cached_property
    def kept(self) -> LocalBuffer:
        """The fragments that were kept back. Assign another buffer in your constructor for other bounds."""
        return LocalBuffer()

    def keep_back(self, fragment: Fragment) -> bool:
        """Return True to put the fragment in `kept`. The learner never hears of it or its episodes."""
        return False

    def close(self) -> None:
        """Do whatever is needed when the simulator stops."""


def load_hook(name: str | None) -> Hook | None:
    if name is None:
        return None
    hook = importing.build(name, importing.find(name), arguments={}, setting="that it takes no arguments")
    if not isinstance(hook, Hook):
        raise UsageError(f"{name} is not a hook", "Make it a subclass of thrust_rl.Hook.")
    return hook
