"""The mean return over a whole run, in few points."""

from collections.abc import Iterable, Mapping
from typing import Any

MOST_POINTS = 400


class Curve:
    def __init__(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self.points: list[tuple[int, float]] = []
        self._spacing = 0.0
        for row in rows:
            self.add(row["env_steps"], row.get("mean_return"))

    def add(self, env_steps: int, mean_return: float | None) -> None:
        """Steps that go back, as after a load, undo the points beyond them."""
        if not isinstance(mean_return, int | float):
            return
        points = self.points
        while points and points[-1][0] >= env_steps:
            points.pop()
        if len(points) > 1 and points[-1][0] - points[-2][0] < self._spacing:
            points.pop()  # it stood only for being the latest
        points.append((env_steps, mean_return))
        if len(points) > MOST_POINTS:
            self.points, self._spacing = points[::2], 2 * env_steps / MOST_POINTS
