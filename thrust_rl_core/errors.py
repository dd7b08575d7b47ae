"""Failures that are shown to the user as a line or two, with the cause and the remedy."""

from collections.abc import Iterable
from typing import Any


class ThrustError(Exception):
    """A failure that can be explained to the user. Its message is the problem, and then any remedy."""

    exit_code = 1

    def __init__(self, problem: str = "", remedy: str = "") -> None:
        super().__init__(f"{problem}. {remedy}" if remedy else problem)
        self.problem = str(problem).removesuffix(".")
        self.remedy = remedy


class UsageError(ThrustError):
    """A wrong command or config, or an unsupported environment."""

    exit_code = 2


class ArgumentError(UsageError):
    """Arguments that the user's class or function does not take."""


class NeedsWrapper(UsageError):
    """An environment that would train with one more wrapper, which goes outside or inside the others."""

    def __init__(self, problem: str, remedy: str, wrapper: dict[str, Any], innermost: bool = False) -> None:
        super().__init__(problem, remedy)
        self.wrapper, self.innermost = wrapper, innermost

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.remedy, self.wrapper, self.innermost)


class Unreachable(ThrustError):
    """No learner answers, for now."""


class NotFoundError(ThrustError):
    """A checkpoint or snapshot that does not exist."""


class FormatError(ThrustError):
    """A message or file that is malformed or damaged."""


class EnvironmentFailure(ThrustError):
    """An exception in the user's environment, or other code of theirs. `trace` is its traceback."""

    def __init__(self, problem: str, remedy: str = "", *, trace: str = "") -> None:
        super().__init__(problem, remedy)
        self.trace = trace


class Unsound(ThrustError):
    """A failure after which the state of training is not worth saving."""


class EntropyCollapse(ThrustError):
    """The policy stopped exploring, and the entropy guard is set to stop."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean …?" with the nearest known word, or nothing if none is near."""
    import difflib  # only here, to keep simulators small

    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def printable(text: str, limit: int = 400) -> str:
    """Shorten text from a peer, and escape whatever could steer a terminal or forge a log line."""
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return escaped + "..." if len(text) > limit else escaped


def printable_lines(text: str) -> str:
    """Escape as `printable` does, but keep the whole text and its lines."""
    return "\n".join(printable(line, len(line)) for line in text.expandtabs(4).split("\n"))
