"""Mistakes in an environment that do not stop it, but would spoil what is learned from it.

Whichever code notices one calls `warn`. It is logged once, unless `check` or a simulator collects it.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache

from thrust_rl_core.errors import printable

logger = logging.getLogger(__name__)

NORMALIZERS = {"NormalizeObservation", "VecNormalize"}
LEAVE_OUT = "Leave it out. The learner scales observations itself."

Listener = Callable[[str, str], object]  # takes a problem and its remedy


@cache
def _log_once(problem: str, remedy: str) -> None:
    logger.warning("%s. %s", printable(problem), remedy)


_listeners: list[Listener] = [_log_once]


def warn(problem: str, remedy: str) -> None:
    """Report a mistake. The text must not vary between steps, or it is reported again."""
    _listeners[-1](problem, remedy)


@contextmanager
def sent_to(listener: Listener) -> Iterator[None]:
    """Give each distinct warning of the block to a listener, in place of the log."""
    _listeners.append(cache(listener))
    try:
        yield
    finally:
        _listeners.pop()


def warn_about_normalizers(wrappers: Iterable[str]) -> None:
    """Name those of these wrappers that scale observations by statistics of their own."""
    for name in {*wrappers} & NORMALIZERS:
        warn(
            f"{name} keeps statistics that differ between copies, and are missing from a saved policy, "
            "so an evaluation or an exported model acts on other inputs than training did",
            LEAVE_OUT,
        )
