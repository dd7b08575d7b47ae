"""Gymnasium's spaces in their wire form."""

from typing import Any

import numpy as np
from gymnasium import spaces

from thrust_rl_core.arrays import Array, dtype_code
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1 import spaces_pb2 as pb
from thrust_rl_simulator.envs.factory import Env


def has_agents(env: Env) -> bool:
    """Whether it is a PettingZoo environment, which gives its spaces by agent."""
    return callable(env.observation_space)


def spaces_of(env: Env) -> Spaces:
    return spaces_from(env.observation_space, env.action_space)


def agents_of(env: Env) -> dict[str, Spaces]:
    """Return the spaces of each agent. The only one of an ordinary environment has an empty name."""
    if not has_agents(env):
        return {"": spaces_of(env)}
    if not hasattr(env, "possible_agents"):  # agents that appear later take a policy by their names
        env.reset(seed=0)
    names = getattr(env, "possible_agents", None) or env.agents
    return {str(name): spaces_from(env.observation_space(name), env.action_space(name)) for name in names}


def spaces_of_newcomer(env: Env, agent: str) -> Spaces:
    """Return the spaces of an agent that has appeared in mid-episode."""
    name = next(each for each in env.agents if str(each) == agent)
    return spaces_from(env.observation_space(name), env.action_space(name))


def spaces_from(observation: spaces.Space[Any], action: spaces.Space[Any]) -> Spaces:
    try:
        return Spaces(pb.PolicySpaces(observation=encode(observation), action=encode(action)))
    except FormatError as error:
        raise UsageError(f"the environment's spaces are not supported: {error}.") from error


def encode(space: spaces.Space[Any]) -> pb.Space:
    match space:
        case spaces.Box():
            low, high = _compact(space.low), _compact(space.high)
            box = pb.BoxSpace(dtype=dtype_code(space.low.dtype), shape=space.shape, low=low, high=high)
            return pb.Space(box=box)
        case spaces.Discrete():
            return pb.Space(discrete=pb.DiscreteSpace(n=int(space.n), start=int(space.start)))
        case spaces.MultiDiscrete():
            counts, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
            dtype = dtype_code(space.nvec.dtype)
            multi = pb.MultiDiscreteSpace(shape=space.shape, n=counts, start=starts, dtype=dtype)
            return pb.Space(multi_discrete=multi)
        case spaces.MultiBinary():
            return pb.Space(multi_binary=pb.MultiBinarySpace(shape=space.shape))
        case spaces.Dict() if all(isinstance(key, str) for key in space.spaces):
            items = {key: encode(item) for key, item in space.spaces.items()}
            return pb.Space(dict=pb.DictSpace(items=items))
        case spaces.Tuple():
            return pb.Space(tuple=pb.TupleSpace(items=[encode(item) for item in space.spaces]))
    raise UsageError(
        f"the space {space!r:.80} is not supported",
        "Use Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Tuple, or Dict with text keys.",
    )


def _compact(bounds: Array) -> list[float]:
    flat = bounds.astype(np.float64).ravel()
    values: list[float] = (flat[:1] if (flat == flat[:1]).all() else flat).tolist()
    return values
