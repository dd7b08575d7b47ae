"""Environments that come vectorised: Gymnasium's `VectorEnv` in any mode, and Stable-Baselines3's `VecEnv`.

All are brought to two of Gymnasium's modes. A copy that ends resets either within that step, and
`info["final_obs"]` has its last observation, or else in the next step, which ignores its action.
"""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from thrust_rl_core.policy.distributions import random_member
from thrust_rl_core.spaces.from_gymnasium import spaces_from
from thrust_rl_core.spaces.masks import KEY, flat_mask, mask_in
from thrust_rl_core.user_code import findings

VectorEnv = gym.vector.VectorEnv[Any, Any, Any]
VectorWrapper: Any = gym.vector.VectorWrapper


def is_vectorized(env: Any) -> bool:
    return isinstance(env, gym.vector.VectorEnv) or (hasattr(env, "num_envs") and hasattr(env, "step_wait"))


def as_vector_env(envs: Any) -> VectorEnv:
    return envs if isinstance(envs, gym.vector.VectorEnv) else _FromVecEnv(envs)


def mode_of(envs: VectorEnv) -> AutoresetMode:
    # The attribute comes first, since environments of one class may share their metadata.
    stated = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", stated))


def info_of_copy(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Pick one copy's `info` from a vector's, in which `_key` says which copies have `key`."""
    return {
        key: info_of_copy(values, index) if isinstance(values, Mapping) else values[index]
        for key, values in info.items()
        if (isinstance(values, Mapping) or np.ndim(values))
        and not str(key).startswith("_")
        and (f"_{key}" not in info or info[f"_{key}"][index])
    }


def masks_of(envs: VectorEnv, observations: Any, info: Mapping[str, Any]) -> list[Any]:
    """Return each copy's action mask, or None for one that has none."""
    if KEY in info:
        masks = {key: info[key] for key in (KEY, f"_{KEY}") if key in info}
        return [info_of_copy(masks, index).get(KEY) for index in range(envs.num_envs)]
    if mask_in(observations) is not None:
        return [mask_in(each) for each in iterate(envs.observation_space, observations)]
    return [None] * envs.num_envs


class FirstCopy(gym.Env[Any, Any]):
    """The first copy of a vectorised environment, for `check`, `eval` and `record`. The others act at random.

    Training steps all of `envs`.
    """

    def __init__(self, envs: VectorEnv) -> None:
        envs = _ResetsAtOnce(envs) if mode_of(envs) == AutoresetMode.DISABLED else envs
        call = getattr(envs.unwrapped, "call", None)
        self.envs = _MasksInInfo(envs) if call and all(call("has_wrapper_attr", "action_masks")) else envs
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space
        self.metadata, self.render_mode = dict(envs.metadata), envs.render_mode
        self._actions = spaces_from(gym.spaces.Discrete(1), self.action_space).action
        self._masks: list[Any] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        return self._first(*self.envs.reset(seed=seed))

    def step(self, action: Any) -> Any:
        space, random = self._actions, self.np_random
        others = [random_member(space, flat_mask(each, space), random) for each in self._masks[1:]]
        actions = _batch(self.action_space, [action, *others])
        observations, rewards, terminated, truncated, infos = self.envs.step(actions)
        observation, info = self._first(observations, infos)
        observation, info = info.get("final_obs", observation), info.get("final_info", info)
        return observation, rewards[0], terminated[0], truncated[0], info

    def render(self) -> Any:
        frames = self.envs.render()
        return frames[0] if isinstance(frames, tuple | list) else frames

    def close(self) -> None:
        self.envs.close()

    def _first(self, observations: Any, infos: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self._masks = masks_of(self.envs, observations, infos)
        return next(iterate(self.envs.observation_space, observations)), info_of_copy(infos, 0)


class _ResetsAtOnce(VectorWrapper):  # type: ignore[misc]
    """Resets the copies of an environment that does not do so by itself."""

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        if not (ended := np.logical_or(terminated, truncated)).any():
            return observations, rewards, terminated, truncated, infos
        space, own = self.observation_space, [info_of_copy(infos, index) for index in range(self.num_envs)]
        last = list(iterate(space, deepcopy(observations)))
        observations, fresh = self.env.reset(options={"reset_mask": ended.copy()})
        for index in np.flatnonzero(ended).tolist():
            own[index] = info_of_copy(fresh, index) | {"final_obs": last[index], "final_info": own[index]}
        return observations, rewards, terminated, truncated, _joined(own)


class _MasksInInfo(VectorWrapper):  # type: ignore[misc]
    """Puts what each copy's `action_masks()` gives into `info`."""

    def reset(self, **arguments: Any) -> Any:
        return self._with_masks(*self.env.reset(**arguments))

    def step(self, actions: Any) -> Any:
        return self._with_masks(*self.env.step(actions))

    def _with_masks(self, *result: Any) -> Any:
        masks = np.fromiter(self.unwrapped.call("action_masks"), object, self.num_envs)
        return *result[:-1], {KEY: masks} | result[-1]


class _FromVecEnv(VectorEnv):
    """A `VecEnv` of Stable-Baselines3, which is how Godot comes, as Gymnasium would have it."""

    def __init__(self, envs: Any) -> None:
        self.venv, self.num_envs = envs, envs.num_envs
        # In this mode, Gymnasium's wrappers see an episode's last observation too.
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        self.single_observation_space, self.single_action_space = envs.observation_space, envs.action_space
        self.observation_space = batch_space(envs.observation_space, self.num_envs)
        self.action_space = batch_space(envs.action_space, self.num_envs)
        self._has_masks = False
        with suppress(AttributeError, NotImplementedError):  # a game engine's need not answer
            self._has_masks = envs.has_attr("action_masks")

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if not (options and "reset_mask" in options):  # which the `VecEnv` has carried out already
            if seed is not None:
                with suppress(AttributeError, NotImplementedError):
                    self.venv.seed(seed)
            self._observations = self.venv.reset()
        return self._observations, self._with_masks(self._reset_infos())

    def step(self, actions: Any) -> Any:
        self._observations, rewards, dones, infos = self.venv.step(actions)
        dones, infos, observations = np.asarray(dones, bool), list(map(dict, infos)), self._observations
        truncated = dones & [bool(info.get("TimeLimit.truncated")) for info in infos]
        if dones.any():
            seen = list(iterate(self.observation_space, observations))
            for index in np.flatnonzero(dones):
                if (final := infos[index].pop("terminal_observation", None)) is not None:
                    seen[index] = final
                elif truncated[index]:
                    remedy = 'Put it in info["terminal_observation"].'
                    findings.warn("an episode was truncated without its last observation", remedy)
            observations = _batch(self.single_observation_space, seen)
        return observations, rewards, dones & ~truncated, truncated, self._with_masks(infos)

    def render(self) -> Any:
        return self.venv.render()

    def close_extras(self, **arguments: Any) -> None:
        self.venv.close()

    def _reset_infos(self) -> list[dict[str, Any]]:
        inner = getattr(self.venv, "unwrapped", self.venv)
        return list(getattr(inner, "reset_infos", None) or [{}] * self.num_envs)

    def _with_masks(self, infos: list[dict[str, Any]]) -> dict[str, Any]:
        if self._has_masks:
            masks = self.venv.env_method("action_masks")
            infos = [{KEY: mask} | info for mask, info in zip(masks, infos, strict=True)]
        return _joined(infos)


def _batch(space: gym.Space[Any], members: list[Any]) -> Any:
    empty: Any = create_empty_array(space, len(members))
    return concatenate(space, members, empty)


def _joined(infos: list[dict[str, Any]]) -> dict[str, Any]:
    """Join the `info` of each copy into a vector's, with every value kept as the object that it is."""
    keys = {key for info in infos for key in info}
    joined: dict[str, Any] = {key: np.fromiter((info.get(key) for info in infos), object) for key in keys}
    return joined | {f"_{key}": np.array([key in info for info in infos]) for key in keys}
