"""Our own wrappers, which have plain names as Gymnasium's do. Each is the remedy for a finding of `check`."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces.masks import KEY


class MaskInInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Moves the action mask from the observation to `info`, where later wrappers leave it alone."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        parts = dict(getattr(env.observation_space, "spaces", None) or {})
        if parts.pop(KEY, None) is None:
            raise UsageError(f"the observation has no key {KEY}", "Apply MaskInInfo before other wrappers.")
        self.observation_space = gym.spaces.Dict(parts)

    def reset(self, **arguments: Any) -> Any:
        return self._moved(*self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        observation, *outcome, info = self.env.step(action)
        observation, info = self._moved(observation, info)
        return observation, *outcome, info

    def _moved(self, observation: dict[str, Any], info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        rest = dict(observation)
        return rest, info | {KEY: rest.pop(KEY)}


class TruncateAt(gym.Wrapper[Any, Any, Any, Any]):
    """Reports the end of an episode at its time limit as a truncation, where the environment terminates."""

    def __init__(self, env: gym.Env[Any, Any], steps: int) -> None:
        super().__init__(env)
        self._steps, self._taken = steps, 0

    def reset(self, **arguments: Any) -> Any:
        self._taken = 0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._taken += 1
        is_up = self._taken >= self._steps
        return observation, reward, terminated and not is_up, truncated or is_up, info


def from_gym(env: Any) -> Any:
    """Adapt an environment of the old `gym` package, from before or after it gave `reset` a seed."""
    import shimmy

    takes_seed = "seed" in inspect.signature(env.unwrapped.reset).parameters
    return (shimmy.GymV26CompatibilityV0 if takes_seed else shimmy.GymV21CompatibilityV0)(env=env)


WRAPPERS: dict[str, Callable[..., Any]] = {
    "MaskInInfo": MaskInInfo,
    "TruncateAt": TruncateAt,
    "FromGym": from_gym,
}
