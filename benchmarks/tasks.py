"""Standard tasks with slower steps or rewards of another size, and the scoring of a policy on them."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym

FIRST_SEED = 10_000  # of the scored episodes


class Changed(gym.Wrapper):
    """Sleeps `delay` seconds at each step, and multiplies each reward by `factor`."""

    def __init__(self, task: str, delay: float = 0.0, factor: float = 1.0) -> None:
        super().__init__(gym.make(task))
        self.delay, self.factor = delay, factor

    def step(self, action: Any) -> tuple:
        time.sleep(self.delay)
        observation, reward, *rest = super().step(action)
        return observation, float(reward) * self.factor, *rest


def score(task: str, act: Callable[[Any], Any], episodes: int) -> float:
    """Return a policy's mean return on the task as it is."""
    returns = []
    with gym.make(task) as env:
        for episode in range(episodes):
            observation, total, done = env.reset(seed=FIRST_SEED + episode)[0], 0.0, False
            while not done:
                observation, reward, terminated, truncated, _ = env.step(act(observation))
                total, done = total + float(reward), terminated or truncated
            returns.append(total)
    return statistics.fmean(returns)


def reaches(task: str, act: Callable[[Any], Any], target: float) -> bool:
    """Return whether 50 episodes reach the target. Five come first, to spare that for a poor policy."""
    return score(task, act, 5) >= target - abs(target) / 2 and score(task, act, 50) >= target
