"""Turning a signal into a stop between two steps, so that the step in progress is not lost."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from thrust_rl_simulator.settings import LAST_STEP_SECONDS
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog


class StopRequest:
    def __init__(self, watchdog: Watchdog) -> None:
        self.is_pending = self.was_raised = False
        self._watchdog, self._can_wait = watchdog, False

    def on_signal(self, number: int, frame: object) -> None:
        phase = self._watchdog.read().phase
        if phase == Phase.CLOSE or self.was_raised:  # it is on its way out, and may be saving something
            return
        if not self._can_wait or phase == Phase.RESET:
            self._interrupt()
        if not self.is_pending:  # a scheduler signals every process, and then our parent does so too
            self.is_pending = True
            timer = threading.Timer(LAST_STEP_SECONDS + self._watchdog.step_seconds, self._stop_waiting)
            timer.daemon = True
            timer.start()

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Raise a signal's KeyboardInterrupt only after the block, unless that takes too long."""
        self._can_wait = True
        try:
            yield
        finally:
            self._can_wait = False
        if self.is_pending:
            self._interrupt()

    def _interrupt(self) -> None:
        self.was_raised = True
        raise KeyboardInterrupt

    def _stop_waiting(self) -> None:
        self._can_wait = False
        interrupt_main_thread()


def interrupt_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)
