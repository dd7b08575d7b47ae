"""Gymnasium's spaces in their wire form."""

from typing import Any

import numpy as np
from gymnasium import spaces

from thrust_rl_core.arrays import Array, dtype_code
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.spaces import Spaces
from thrust_rl_core.v1 import spaces_pb2 as pb
from thrust_rl_simulator.loading import Env


def spaces_of(env: Env) -> Spaces:
    try:
        return Spaces(
            pb.PolicySpaces(observation=encode(env.observation_space), action=encode(env.action_space))
        )
    except FormatError as error:
        raise UsageError(f"the environment's spaces are not supported: {error}.") from error


def encode(space: spaces.Space[Any]) -> pb.Space:
    match space:
        case spaces.Box():
            low, high = _compact(space.low), _compact(space.high)
            return pb.Space(
                box=pb.BoxSpace(dtype=dtype_code(space.low.dtype), shape=space.shape, low=low, high=high)
            )
        case spaces.Discrete():
            return pb.Space(discrete=pb.DiscreteSpace(n=int(space.n), start=int(space.start)))
        case spaces.MultiDiscrete():
            counts, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
            dtype = dtype_code(space.nvec.dtype)
            return pb.Space(
                multi_discrete=pb.MultiDiscreteSpace(shape=space.shape, n=counts, start=starts, dtype=dtype)
            )
        case spaces.MultiBinary():
            return pb.Space(multi_binary=pb.MultiBinarySpace(shape=space.shape))
        case spaces.Dict() if all(isinstance(key, str) for key in space.spaces):
            return pb.Space(
                dict=pb.DictSpace(items={key: encode(item) for key, item in space.spaces.items()})
            )
        case spaces.Tuple():
            return pb.Space(tuple=pb.TupleSpace(items=[encode(item) for item in space.spaces]))
    raise UsageError(
        f"the space {space!r:.80} is not supported. Use Gymnasium's Box, Discrete, MultiDiscrete, "
        "MultiBinary, Tuple, or Dict with text keys."
    )


def _compact(bounds: Array) -> list[float]:
    flat = bounds.astype(np.float64).ravel()
    values: list[float] = (flat[:1] if (flat == flat[:1]).all() else flat).tolist()
    return values
