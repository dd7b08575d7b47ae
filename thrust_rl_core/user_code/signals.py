"""Keeping our signal handlers out of the processes that an environment forks."""

import os
import signal
from functools import cache

_HANDLED = ("SIGINT", "SIGTERM", "SIGHUP")


@cache
def restore_after_fork() -> None:
    """Give every fork the default handlers, so that `terminate` ends an environment's helper."""
    if not hasattr(os, "register_at_fork"):
        return
    numbers = [getattr(signal, name) for name in _HANDLED]
    masks: list[set[int]] = []

    # Signals are blocked across the fork, since Python discards one that comes before the child has run.
    def block() -> None:
        masks.append({*signal.pthread_sigmask(signal.SIG_BLOCK, numbers)})

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop())

    def restore() -> None:
        for number in (each for each in numbers if callable(signal.getsignal(each))):
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore)
