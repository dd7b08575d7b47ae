"""A run's counters, and the limits that finish it."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from thrust_rl_core.archive import number
from thrust_rl_core.config import Config
from thrust_rl_core.fragment import Episode


@dataclass(frozen=True)
class Totals:
    env_steps: int = 0
    dropped_steps: int = 0
    episodes: int = 0
    updates: int = 0
    mean_return: float | None = None
    seconds: float = 0.0

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Totals":
        return cls(**{field.name: values[field.name] for field in fields(cls)})


class Tally:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.env_steps = self.dropped_steps = self.episodes = self.updates = 0
        self._returns: deque[float] = deque(maxlen=config.return_window)
        self._mean: float | None = None
        self._earlier_seconds = 0.0
        self._first_step_at: float | None = None

    def count(self, steps: int, episodes: Iterable[Episode], now: float) -> None:
        self.env_steps += steps
        if self._first_step_at is None:
            self._first_step_at = now
        for episode in episodes:
            self.episodes += 1
            # The window that reached the target is the one to report, whatever was still on its way.
            if not self._on_target:
                self._add_return(episode.total_reward)

    def seconds(self, now: float) -> float:
        return self._earlier_seconds + (0 if self._first_step_at is None else now - self._first_step_at)

    def totals(self, now: float) -> Totals:
        return Totals(
            self.env_steps, self.dropped_steps, self.episodes, self.updates, self._mean, self.seconds(now)
        )

    def limit_reached(self, now: float, ready_at: float) -> str | None:
        """Name the limit that has been reached. Until a step comes, time runs from `ready_at`."""
        config = self._config
        if self._on_target:
            return "target"
        waited = now - ready_at if self._first_step_at is None else 0
        if config.max_time is not None and self.seconds(now) + waited >= config.max_time:
            return "time"
        if config.steps is not None and self.env_steps >= config.steps:
            return "steps"
        return None

    def state(self, now: float) -> dict[str, Any]:
        return vars(self.totals(now)) | {"returns": list(self._returns)}

    @classmethod
    def from_state(cls, config: Config, state: dict[str, Any]) -> "Tally":
        tally = cls(config)
        for name in ("env_steps", "dropped_steps", "episodes", "updates"):
            setattr(tally, name, int(number(state[name], name)))
        tally._earlier_seconds = number(state["seconds"], "seconds")
        for value in state["returns"]:
            tally._add_return(number(value, "return", -1e100, 1e100))
        return tally

    def _add_return(self, value: float) -> None:
        self._returns.append(value)
        self._mean = math.fsum(self._returns) / len(self._returns)

    @property
    def _on_target(self) -> bool:
        target, full = self._config.target_return, len(self._returns) == self._returns.maxlen
        return target is not None and self._mean is not None and full and self._mean >= target
