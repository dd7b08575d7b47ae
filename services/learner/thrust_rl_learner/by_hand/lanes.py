"""Two pieces of arithmetic at once. NumPy lets go of the interpreter's lock while it works."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

A = TypeVar("A")
B = TypeVar("B")


class Lanes:
    """They gain more from a second core than BLAS does, which shares out nothing but products."""

    def __init__(self, threads: int) -> None:
        self._other = ThreadPoolExecutor(1, "thrust-rl-lane") if threads > 1 else None
        if self._other:
            threadpool_limits(threads // 2, "blas")

    def both(self, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
        if self._other is None:
            return first(), second()
        later = self._other.submit(np.errstate(all="ignore")(second))
        return first(), later.result()

    def twins(self, work: Callable[[int], A]) -> tuple[A, A]:
        return self.both(lambda: work(0), lambda: work(1))
