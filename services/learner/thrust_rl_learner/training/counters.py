"""A run's counters, and the limits that finish it."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from thrust_rl_core.archive import number
from thrust_rl_core.config import Config
from thrust_rl_core.fragment import Episode, InfoSums
from thrust_rl_learner.messages.view import Totals

RECENT_STEPS = 1000
RECENT_EPISODES = 20
_LARGEST = 1e100


class WindowMean:
    """The mean of the last few values."""

    def __init__(self, length: int, values: Iterable[Any] = ()) -> None:
        """Start from these values, which are checked, since they may come from a file."""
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
    """An exponentially weighted mean over about the last RECENT_STEPS steps, which come in blocks."""

    def __init__(self, total: Any = 0.0, weight: Any = 0.0) -> None:
        """Start from these sums, which are checked, since they may come from a file."""
        self.total, self.weight = number(total, "mean", -_LARGEST, _LARGEST), number(weight, "mean's weight")

    def add(self, total: float, count: int) -> None:
        kept = math.exp(-count / RECENT_STEPS)
        self.total, self.weight = self.total * kept + total, self.weight * kept + count

    @property
    def mean(self) -> float | None:
        return self.total / self.weight if self.weight else None


class Counters:
    """Counts a run's steps, episodes, updates and seconds, and averages its returns and `info` values."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.env_steps = self.dropped_steps = self.episodes = self.updates = self.eval_steps = 0
        self.lengths = deque[int](maxlen=RECENT_EPISODES)
        self.rewards = FadingMean()
        self._returns = WindowMean(config.return_window)
        self._info: defaultdict[str, FadingMean] = defaultdict(FadingMean)
        self._final_info: defaultdict[str, WindowMean] = defaultdict(lambda: WindowMean(config.return_window))
        self.has_stepped = False  # since the learner started, or loaded a checkpoint
        self._earlier_seconds = 0.0
        self._clock_runs = True
        self._counted_from = 0.0

    def count(self, steps: int, episodes: Iterable[Episode], now: float) -> None:
        self.env_steps += steps
        if not self.has_stepped:
            self.has_stepped, self._counted_from = True, now
        for episode in episodes:
            self.episodes += 1
            self.lengths.append(episode.length)
            # The window that reached the target is the one to report, whatever was still on its way.
            if not self._on_target:
                self._returns.add(episode.total_reward)
            for key, value in episode.info.items():
                self._final_info[key].add(value)

    def count_info(self, sums: InfoSums) -> None:
        for key, (total, count) in sums.items():
            self._info[key].add(total, count)

    def run_clock(self, runs: bool, now: float) -> None:
        """Stop or restart the count of seconds."""
        if runs != self._clock_runs:
            self._earlier_seconds, self._counted_from, self._clock_runs = self.seconds(now), now, runs

    def seconds(self, now: float) -> float:
        counting = self.has_stepped and self._clock_runs
        return self._earlier_seconds + (now - self._counted_from if counting else 0)

    def forget_returns(self) -> None:
        self._returns, self.rewards = WindowMean(self._config.return_window), FadingMean()

    def totals(self, now: float) -> Totals:
        counts = (self.env_steps, self.dropped_steps, self.episodes, self.updates)
        return Totals(*counts, self._returns.mean, self.seconds(now), self.eval_steps)

    def info(self) -> dict[str, float]:
        """Return the means of the environment's `info`, as metrics."""
        means = {f"info/{key}": each.mean for key, each in self._info.items()}
        means |= {f"final/{key}": each.mean for key, each in self._final_info.items()}
        return {name: mean for name, mean in means.items() if mean is not None}

    def limit_reached(self) -> str | None:
        """Name the limit on return or steps that has been reached."""
        if self._on_target:
            return "target"
        return "steps" if self._config.steps is not None and self.env_steps >= self._config.steps else None

    def state(self, now: float) -> dict[str, Any]:
        return vars(self.totals(now)) | {
            "returns": list(self._returns.values),
            "lengths": list(self.lengths),
            "rewards": dict(vars(self.rewards)),
            "info": {key: dict(vars(each)) for key, each in self._info.items() if each.weight},
            "final_info": {key: list(each.values) for key, each in self._final_info.items() if each.values},
        }

    @classmethod
    def from_state(cls, config: Config, state: dict[str, Any]) -> "Counters":
        counters = cls(config)
        for name in ("env_steps", "dropped_steps", "episodes", "updates", "eval_steps"):
            setattr(counters, name, int(number(state[name], name)))
        counters.lengths.extend(int(number(each, "length")) for each in state["lengths"])
        counters._earlier_seconds = number(state["seconds"], "seconds")
        counters._returns = WindowMean(config.return_window, state["returns"])
        counters.rewards = FadingMean(**state["rewards"])
        for key in config.info_keys:
            counters._info[key] = FadingMean(**state["info"].get(key, {}))
            finals = state["final_info"].get(key, ())
            counters._final_info[key] = WindowMean(config.return_window, finals)
        return counters

    @property
    def _on_target(self) -> bool:
        target, returns = self._config.target_return, self._returns
        by_training = not self._config.evaluation.decides_target
        return by_training and target is not None and returns.is_full and (returns.mean or 0.0) >= target
