"""Standard tasks with slower steps or rewards of another size, and the scoring of a policy on them."""

import math
import statistics
import time
from collections.abc import Callable
from types import SimpleNamespace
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


def land(observation: Any, continuous: bool = False) -> Any:
    """Act as Gymnasium's heuristic lander does."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=continuous)), observation)


def land_continuously(observation: Any) -> Any:
    return land(observation, continuous=True)


def upright(observation: Any, action: Any, next_observation: Any, info: dict) -> float:
    """Return Pendulum-v1's own reward."""
    cosine, sine, turning = observation
    return -(math.atan2(sine, cosine) ** 2 + 0.1 * turning**2 + 0.001 * action[0] ** 2)


class Spinning(gym.Wrapper):
    """A pendulum that is paid for turning at 4 radians a second."""

    def __init__(self) -> None:
        super().__init__(gym.make("Pendulum-v1"))

    def step(self, action: Any) -> tuple:
        observation, _, *rest = super().step(action)
        return observation, -abs(float(observation[2]) - 4), *rest


class Leaning(Spinning):
    """A pendulum that is paid for standing at the wrong angle, half a radian from upright."""

    def step(self, action: Any) -> tuple:
        observation, _, *rest = super().step(action)
        return observation, math.cos(math.atan2(observation[1], observation[0]) - 0.5), *rest
