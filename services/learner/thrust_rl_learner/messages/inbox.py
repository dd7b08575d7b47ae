"""The queue of steps and commands from the network thread to the training thread."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from thrust_rl_core.errors import ThrustError
from thrust_rl_core.fragment import Episode, Fragment, InfoSums
from thrust_rl_core.v1.admin_pb2 import ControlMessage, Status
from thrust_rl_core.v1.group_pb2 import Evaluated, Order
from thrust_rl_core.v1.learner_pb2 import HandedOver, Join
from thrust_rl_learner.messages.view import View

Pending = tuple[Order, Future[Any]]


@dataclass(frozen=True)
class Arrival:
    """Steps that have been accepted."""

    sender: str
    generation: int
    fragment: Fragment  # with its overlap
    episodes: Sequence[Episode]
    info: InfoSums = field(default_factory=dict)
    own: bool = True  # whether it came to this learner, and not to another of its group
    cut_short: bool = False  # whether its window or episode was sent early, because of a stop
    is_greedy: bool = False  # whether it is of an evaluation
    sequence: int = 0  # of its delivery, if it came in one
    is_late: bool = False  # whether it was meant for the learner before a restart, which may have kept it


class ControlResult(NamedTuple):
    """The training thread's answer to an admin control."""

    view: View  # from just after it took effect
    loaded: Path | None = None
    warning: str = ""
    saving: Future[Path] | None = None  # done once the checkpoint is on disk
    trial: Future[None] | None = None  # done once new arguments have been tried, and are in force


class Stopping(ThrustError):
    """The learner takes no more steps or commands."""

    def __init__(self) -> None:
        super().__init__("the learner is stopping. Start it again first.")


class Inbox:
    """Queues steps and commands for the training thread. Credit and the services' limits bound its size."""

    def __init__(self) -> None:
        self.fleet_status = Status()
        self._changed = threading.Condition()
        self._arrivals: list[Arrival] = []
        self._orders: list[Pending] = []
        self._closed = False
        self._idle: tuple[float, float | None] = (0.0, None)

    def put(self, arrival: Arrival) -> bool:
        """Queue steps, and return False if the learner is stopping."""
        with self._changed:
            if not self._closed:
                self._arrivals.append(arrival)
                self._changed.notify()
            return not self._closed

    def admit(self, join: Join) -> Future[int]:
        """Ask whether a simulator may join. The answer is a seed that no other simulator gets."""
        return self._order(admit=join)

    def control(self, message: ControlMessage) -> Future[ControlResult]:
        return self._order(control=message)

    def stop(self, reason: str) -> None:
        """End the run, without waiting for an evaluation."""
        self._order(stop=reason)

    def finish(self, reason: str) -> None:
        """End the run, but first let the last policy be evaluated."""
        self._order(finish=reason)

    def note_evaluated(self, outcome: Evaluated) -> None:
        self._order(evaluated=outcome)

    def note_eval_steps(self, steps: int) -> None:
        self._order(eval_steps=steps)

    def call_off(self, arguments_json: str) -> None:
        """Give up the trial of these arguments, if it is still going on."""
        self._order(call_off=arguments_json)

    def note_handed_over(self) -> None:
        self._order(handed_over=HandedOver())

    def report_fleet(self, status: Status) -> None:
        """Give the state of this learner's simulators, for the other learners of its group."""
        self.fleet_status = status

    def has_orders(self) -> bool:
        return bool(self._orders)

    def take(self, wait: float) -> tuple[list[Arrival], list[Pending]]:
        """Return everything but the commands that were called off, after waiting up to `wait` seconds."""
        with self._changed:
            if wait and not (self._arrivals or self._orders):
                with self.idling():
                    self._changed.wait(wait)
            arrivals, orders = self._arrivals, self._orders
            self._arrivals, self._orders = [], []
        return arrivals, [each for each in orders if each[1].set_running_or_notify_cancel()]

    @contextmanager
    def idling(self) -> Iterator[None]:
        """Count this time as time in which the training thread lacks steps."""
        idle, start = self._idle = (self._idle[0], time.monotonic())
        yield
        self._idle = (idle + time.monotonic() - start, None)

    def idle_seconds(self, now: float) -> float:
        """Return how long the training thread has lacked steps in all."""
        idle, since = self._idle
        return idle if since is None else idle + now - since

    def close(self) -> list[Arrival]:
        """Refuse everything from now on, and return the steps that were accepted but not yet taken."""
        with self._changed:
            self._closed = True
        arrivals, orders = self.take(0)
        for _, future in orders:
            future.set_exception(Stopping())
        return arrivals

    def _order(self, **kind: Any) -> Future[Any]:
        """Queue a command, to be carried out between two updates."""
        future: Future[Any] = Future()
        with self._changed:
            if self._closed:
                future.set_exception(Stopping())
            else:
                self._orders.append((Order(**kind), future))
                self._changed.notify()
        return future
