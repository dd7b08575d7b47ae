"""Finding an environment's action mask, wherever it keeps that."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from thrust_rl_core.errors import NeedsWrapper
from thrust_rl_core.spaces.masks import KEY, mask_in
from thrust_rl_core.user_code import findings
from thrust_rl_simulator.envs.factory import Env, layers_of
from thrust_rl_simulator.envs.spaces import has_agents

MASK_IN_INFO, MOVE_MASK = {"name": "MaskInInfo"}, "Add --wrapper MaskInInfo before the others."


class MaskFinder:
    """Looks for an environment's action mask in `info`, in the observation, and at `action_masks()`."""

    def __init__(self, env: Env) -> None:
        self._owner = next((each for each in layers_of(env) if hasattr(each, "action_masks")), None)
        self._takes_agent = has_agents(env) and _takes_argument(getattr(self._owner, "action_masks", None))
        outer, inner = _mask_space(env), _mask_space([*layers_of(env)][-1])
        self._is_lost = inner is not None and outer is None
        self._is_stacked = inner is not None and outer is not None and outer.shape != inner.shape

    def __call__(self, observation: Any, info: Any, agent: Any = None) -> Any:
        mask = mask_in(info) if self._is_stacked else mask_in(info, observation)
        if mask is None and (mask := getattr(self._owner, "action_masks", None)) is not None:
            if callable(mask):
                mask = mask(agent) if self._takes_agent else mask()
            return mask[agent] if isinstance(mask, Mapping) and agent in mask else mask
        if mask is None and self._is_stacked:
            raise NeedsWrapper(
                f"a wrapper has stacked the observation's {KEY}", MOVE_MASK, MASK_IN_INFO, True
            )
        if mask is None and self._is_lost:
            findings.warn(
                f"a wrapper has flattened or dropped the observation's {KEY}, so it is ignored", MOVE_MASK
            )
        return mask


def _takes_argument(method: Any) -> bool:
    return callable(method) and bool(inspect.signature(method).parameters)


def _mask_space(env: Env) -> Any:
    space = getattr(env, "observation_space", None)
    return space.spaces.get(KEY) if isinstance(space, gym.spaces.Dict) else None
