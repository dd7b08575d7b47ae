"""Gymnasium's spaces in their wire form."""

import json
import shlex
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from thrust_rl_core.arrays import Array, dtype_code
from thrust_rl_core.errors import FormatError, NeedsWrapper, UsageError
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1 import spaces_pb2 as pb


def spaces_from(observation: spaces.Space[Any], action: spaces.Space[Any]) -> Spaces:
    if any(type(each).__module__.startswith("gym.") for each in (observation, action)):
        remedy = "Run pip install shimmy, and add --wrapper FromGym before any others."
        raise NeedsWrapper("its spaces are those of the old package gym", remedy, {"name": "FromGym"}, True)
    if isinstance(observation, spaces.Dict):
        _check_keys(observation)
    try:
        return Spaces(pb.PolicySpaces(observation=encode(observation), action=encode(action)))
    except FormatError as error:
        raise UsageError(f"the environment's spaces are not supported: {error}.") from error


def _check_keys(observation: spaces.Dict) -> None:
    """If only some keys of an observation are supported, refuse it with the wrapper that keeps those."""
    kept = []
    for key, part in observation.spaces.items():
        with suppress(UsageError):
            encode(part)
            kept.append(key)
    if kept and (others := [key for key in observation.spaces if key not in kept]):
        wrapper = {"name": "FilterObservation", "args": {"filter_keys": kept}}
        raise NeedsWrapper(
            f"the observation's key {others[0]!r} is {observation[others[0]]!r:.60}, which is not supported",
            f"Leave it out with: --set {shlex.quote(f'wrappers={json.dumps([wrapper])}')}",
            wrapper,
        )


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
