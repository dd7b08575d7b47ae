"""The way in to the training thread."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from thrust_rl_core.errors import ThrustError
from thrust_rl_learner.intake import Arrival

T = TypeVar("T")
Call = tuple[Callable[[], Any], Future[Any]]


class Stopping(ThrustError):
    def __init__(self) -> None:
        super().__init__("the learner is stopping. Start it again first.")


class Inbox:
    """Holds steps, which credit bounds, and calls to run between updates, which the servicers bound."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._arrivals: list[Arrival] = []
        self._calls: list[Call] = []
        self._closed = False
        self._idle: tuple[float, float | None] = (0.0, None)

    def put(self, arrival: Arrival) -> bool:
        """Hand steps over, unless the learner is stopping."""
        with self._changed:
            if not self._closed:
                self._arrivals.append(arrival)
                self._changed.notify()
            return not self._closed

    def call(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._changed:
            if self._closed:
                future.set_exception(Stopping())
            else:
                self._calls.append((function, future))
                self._changed.notify()
        return future

    def has_calls(self) -> bool:
        return bool(self._calls)

    def take(self, wait: float) -> tuple[list[Arrival], list[Call]]:
        """Return everything, after waiting up to `wait` seconds for anything."""
        with self._changed:
            if wait and not (self._arrivals or self._calls):
                idle, start = self._idle = (self._idle[0], time.monotonic())
                self._changed.wait(wait)
                self._idle = (idle + time.monotonic() - start, None)
            taken = self._arrivals, self._calls
            self._arrivals, self._calls = [], []
            return taken

    def idle_seconds(self, now: float) -> float:
        """Return how long the training thread has waited here in all."""
        idle, since = self._idle
        return idle if since is None else idle + now - since

    def close(self) -> list[Arrival]:
        """Refuse everything from now on, and return the steps that were accepted but not yet taken."""
        with self._changed:
            self._closed = True
        arrivals, calls = self.take(0)
        for _, future in calls:
            if future.set_running_or_notify_cancel():
                future.set_exception(Stopping())
        return arrivals
