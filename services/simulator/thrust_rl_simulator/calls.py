"""Calling a Gymnasium environment, and reading what it returns."""

from typing import Any, NamedTuple

import numpy as np

from thrust_rl_core.errors import UsageError
from thrust_rl_core.masks import mask_in
from thrust_rl_simulator.loading import Env

ABANDON = "abandon_episode"  # the key of `info` by which an environment force-stops its episode
OLD_RESET = (
    "the environment's reset does not follow Gymnasium's. Return (observation, info), where info may be {}."
)
OLD_STEP = (
    "the environment's step does not return five values, as Gymnasium's does. "
    "Return (observation, reward, terminated, truncated, info): the old `done` is now two flags."
)


class Result(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def copy_seeds(seed: int, count: int) -> list[int]:
    """Derive seeds that do not overlap those of a neighbouring seed, and fit a signed 32-bit integer."""
    return [int(word) >> 1 for word in np.random.SeedSequence(seed).generate_state(count)]


def seeded_reset(env: Env, seed: int | None) -> Any:
    """Reset with the seed, if there is one and the environment takes any."""
    if seed is not None:
        try:
            return env.reset(seed=seed)
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
    return env.reset()


def reset(env: Env, seed: int | None) -> tuple[Any, dict[str, Any]]:
    """Start an episode, and return its first observation and info."""
    result = seeded_reset(env, seed)
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise UsageError(OLD_RESET)
    return result[0], result[1] or {}


def step(env: Env, action: Any) -> Result:
    result: Any = env.step(action)
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise UsageError(OLD_STEP)
    observation, reward, terminated, truncated, info = result
    info = info if isinstance(info, dict) else {}
    if info.get(ABANDON):  # the rest of what it returned may be anything
        return Result(None, 0.0, False, False, info)
    return Result(observation, as_reward(reward), bool(terminated), bool(truncated), info)


def as_reward(reward: Any) -> float:
    if type(reward) is float:
        return reward
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError) as error:
        raise UsageError(f"a reward is {reward!r:.60}. Return one number.") from error


class MaskFinder:
    """Looks for an environment's action mask in `info`, in the observation, and at `action_masks()`."""

    def __init__(self, env: Env) -> None:
        while not hasattr(env, "action_masks") and getattr(env, "env", env) is not env:
            env = env.env
        self._method = getattr(env, "action_masks", None)

    def __call__(self, observation: Any, info: Any) -> Any:
        mask = mask_in(info, observation)
        if mask is None and self._method is not None:
            return self._method() if callable(self._method) else self._method
        return mask
