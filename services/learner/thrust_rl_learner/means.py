"""Means of recent values."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

from thrust_rl_core.archive import number

RECENT_STEPS = 1000
_LARGEST = 1e100


class WindowMean:
    """The mean of the last few values."""

    def __init__(self, length: int, values: Iterable[Any] = ()) -> None:
        """`values` may come from a file."""
        self.values = deque((number(value, "mean", -_LARGEST, _LARGEST) for value in values), length)
        self._mean: float | None = None

    def add(self, value: float) -> None:
        self.values.append(value)
        self._mean = None

    @property
    def mean(self) -> float | None:
        if self._mean is None and self.values:
            self._mean = math.fsum(self.values) / len(self.values)
        return self._mean

    @property
    def is_full(self) -> bool:
        return len(self.values) == self.values.maxlen


class FadingMean:
    """A mean over about the last RECENT_STEPS steps, which come in blocks."""

    def __init__(self, total: Any = 0.0, weight: Any = 0.0) -> None:
        """The sums may come from a file."""
        self.total, self.weight = number(total, "mean", -_LARGEST, _LARGEST), number(weight, "mean's weight")

    def add(self, total: float, count: int) -> None:
        kept = math.exp(-count / RECENT_STEPS)
        self.total, self.weight = self.total * kept + total, self.weight * kept + count

    @property
    def mean(self) -> float | None:
        return self.total / self.weight if self.weight else None
