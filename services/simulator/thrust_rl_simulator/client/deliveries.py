"""A simulator's credit, generations and deliveries, for both the worker and a user's own loop."""

import time
from collections.abc import Callable
from typing import Protocol

from thrust_rl_core.fragment import Chunk, InfoSums
from thrust_rl_core.v1.learner_pb2 import Welcome
from thrust_rl_simulator.client.stream import LearnerStream, PendingDelivery

SPEED_DECAY = 0.8


class StepSource(Protocol):
    """Whatever records the steps that are delivered."""

    def begin(self, welcome: Welcome) -> None:
        """Enter a new generation, and discard the unsent steps of the one before."""

    def cut(self) -> list[Chunk]:
        """Return the steps that are ready to leave."""

    def release(self) -> list[Chunk]:
        """After a `cut`, return the steps that windows still hold back."""

    def take_info(self) -> InfoSums: ...


class Deliveries:
    """Keeps a simulator's credit, and sends its steps.

    Call `wait_for_credit` before a step, `spend` after it, and `send` when a delivery is due.
    """

    def __init__(self, stream: LearnerStream, source: StepSource, delivery_interval: float) -> None:
        self.unsent_steps = 0
        self._stream = stream
        self._source = source
        self._interval = delivery_interval
        self._welcome: Welcome | None = None  # the latest under which it has had credit
        self._credit = 0  # below 0 if a step of several agents cost more than was left; the next grant pays
        self._unreported = 0  # credit that was spent since the last delivery, with any debt
        self._busy_since = time.monotonic()
        self._reset_seconds = 0.0  # since the last delivery
        self._steps = self._seconds = 0.0  # decaying sums, whose ratio is the recent speed

    @property
    def has_credit(self) -> bool:
        return self._credit > 0 and self._stream.allows(self._welcome)

    @property
    def delivery_is_due(self) -> bool:
        return not self.has_credit or time.monotonic() - self._busy_since >= self._interval

    def wait_for_credit(self, is_busy: Callable[[], bool] = lambda: False) -> bool:
        """Wait until a step may be taken, or it `is_busy` otherwise. Return False if the run is finished."""
        while not self.has_credit:
            if self._spent:
                self.send()
            if (grant := self._stream.next_grant(is_busy)) is None:
                return not self._stream.has_ended
            if not grant.steps:
                self.hand_over()
                continue
            if grant.welcome is not self._welcome:
                if self._welcome is None or grant.welcome.generation != self._welcome.generation:
                    self._source.begin(grant.welcome)
                self._welcome = grant.welcome
                self._credit = self._unreported = 0
            self._credit += grant.steps
            self._busy_since = time.monotonic()
        return True

    def spend(self, steps: int, reset_seconds: float = 0.0) -> None:
        """Count steps that were taken. The time of their resets does not count toward the speed."""
        self._credit -= steps
        self._unreported += steps
        self.unsent_steps += steps
        self._reset_seconds += reset_seconds

    def give_back(self, welcome: Welcome) -> int:
        """Give up all credit that came under this welcome, and return how much it is."""
        own = max(0, self._credit) if welcome is self._welcome else 0
        self._credit -= own
        return own + self._stream.take_grants(welcome)

    def send(self) -> None:
        """Send the steps that are ready, and with the last of them, or alone, the credit that was spent."""
        if self._welcome is None or self._stream.finished is not None:
            return
        busy_seconds = time.monotonic() - self._busy_since
        if self.unsent_steps:
            self._steps = SPEED_DECAY * self._steps + self.unsent_steps
            self._seconds = SPEED_DECAY * self._seconds + busy_seconds - self._reset_seconds
        deliveries = [PendingDelivery(self._welcome, *chunk) for chunk in self._source.cut()]
        last = deliveries.pop() if deliveries else PendingDelivery(self._welcome)
        if last.fragment:  # otherwise the info waits for the steps that it belongs to
            last.info = self._source.take_info()
        last.credit_spent = self._spent
        last.busy_seconds = busy_seconds if self.unsent_steps else 0.0
        last.steps_per_second = self._steps / max(self._seconds, 1e-9)
        self._unreported -= self._spent
        self.unsent_steps, self._reset_seconds = 0, 0.0
        self._busy_since += busy_seconds
        for delivery in (*deliveries, last):
            self._stream.send(delivery)

    def hand_over(self) -> None:
        """Send all that is held, even parts of windows and episodes, and say that no more will come."""
        self.send()
        if self._welcome and self._stream.finished is None:
            for chunk in self._source.release():
                self._stream.send(PendingDelivery(self._welcome, *chunk, cut_short=True))
        self._stream.say_handed_over()

    @property
    def _spent(self) -> int:
        """The credit that the next delivery reports as spent."""
        return self._unreported + min(0, self._credit)
