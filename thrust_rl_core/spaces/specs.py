"""What a policy sees and does, and how observations map to a network's inputs."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from google.protobuf import json_format

from thrust_rl_core.archive import malformed_as_error
from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError, UsageError, printable
from thrust_rl_core.limits import MAX_FEATURES, MAX_LEAVES
from thrust_rl_core.spaces.actions import ActionSpace
from thrust_rl_core.spaces.critic_view import CriticView
from thrust_rl_core.spaces.leaves import Leaf, leaves_of, nested
from thrust_rl_core.v1 import spaces_pb2


class ObservationSpace:
    """Observations as a list of leaf arrays, and those as one row of features."""

    def __init__(self, space: spaces_pb2.Space) -> None:
        self.leaves: list[Leaf] = []
        self.parts: list[slice] = []  # where each leaf is among the features
        self.width = 0
        for leaf in leaves_of(space):
            self.leaves.append(leaf)
            self.parts.append(slice(self.width, self.width + leaf.width))
            self.width += leaf.width
            if len(self.leaves) > MAX_LEAVES or self.width > MAX_FEATURES:
                raise UsageError(
                    f"an observation may have up to {MAX_LEAVES} parts and {MAX_FEATURES} features",
                    "Wrap the environment so that it observes less.",
                )
        if not self.leaves:
            raise UsageError("the observation space is empty", "Give the policy something to observe.")
        self.has_image = any(leaf.image_axes for leaf in self.leaves)
        self.byte_size = sum(leaf.size * leaf.wire_dtype.itemsize for leaf in self.leaves)
        self._dtype = np.uint8 if all(leaf.wire_dtype == np.uint8 for leaf in self.leaves) else np.float32

    def split(self, observation: Any, batch: tuple[int, ...] = ()) -> list[Array]:
        """Copy the leaves out of an observation, which its environment may go on to overwrite."""
        arrays = []
        for leaf in self.leaves:
            try:
                arrays.append(leaf.fitted(np.asarray(leaf.of(observation)), batch))
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                raise UsageError(
                    f"an observation does not fit its space, {leaf}: {error}",
                    "Make observation_space describe what the environment returns.",
                ) from error
        return arrays

    def batch_shape(self, observation: Any) -> tuple[int, ...]:
        """Return (N,) for a batch of N observations, and () for anything else."""
        try:
            shape = np.shape(self.leaves[0].of(observation))
        except (LookupError, TypeError, ValueError):  # which `split` explains
            return ()
        return shape[:1] if len(shape) > len(self.leaves[0].shape) else ()

    def join(self, arrays: Sequence[Array]) -> Any:
        """Undo `split`: put leaves back into the dicts and tuples in which the environment gives them."""
        leaves = zip(self.leaves, arrays, strict=True)
        return nested([(leaf.path, array.astype(leaf.dtype)[()]) for leaf, array in leaves])

    @property
    def goal_leaves(self) -> tuple[int, int] | None:
        """The indices of `achieved_goal` and `desired_goal`, if it has both and they are alike."""
        index = {leaf.path: index for index, leaf in enumerate(self.leaves)}
        achieved, desired = index.get(("achieved_goal",)), index.get(("desired_goal",))
        if achieved is None or desired is None or self.leaves[achieved].shape != self.leaves[desired].shape:
            return None
        return achieved, desired

    def features(self, arrays: Sequence[Array], compact: bool = False) -> Array:
        """Flatten a batch of leaves to float32 [N, width], with discrete values one-hot.

        With `compact`, an observation that is all bytes stays so. Arrays beyond its own leaves, which are a
        central critic's, are left out.
        """
        parts, dtype = [], self._dtype if compact else np.float32
        for leaf, array in zip(self.leaves, arrays[: len(self.leaves)], strict=True):
            flat = array.reshape(len(array), leaf.size)
            parts.append(_one_hot(leaf, flat) if leaf.one_hot else flat.astype(dtype, copy=False))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _one_hot(leaf: Leaf, values: Array) -> Array:
    if (values < leaf.low).any() or (values > leaf.high).any():
        raise UsageError(f"an observation is outside {leaf}", "Make observation_space cover every value.")
    ends = np.cumsum(leaf.choices)
    encoded = np.zeros((len(values), ends[-1]), np.float32)
    np.put_along_axis(encoded, values - leaf.low + ends - leaf.choices, 1.0, axis=1)
    return encoded


class Spaces:
    """The observation and action spaces of one policy, and the state that only its critic sees."""

    def __init__(self, message: spaces_pb2.PolicySpaces) -> None:
        self.message = message
        self.observation = ObservationSpace(message.observation)
        self.action = ActionSpace(message.action)
        self.state = ObservationSpace(message.state) if message.HasField("state") else None
        self.critic_keys = sorted(message.state.dict.items)  # those that the state takes from an observation
        self.leaves = self.observation.leaves + (self.state.leaves if self.state else [])  # of a fragment
        self.byte_size = self.observation.byte_size + (self.state.byte_size if self.state else 0)
        # Where the leaves of the environment's own observation are among those.
        self.observed = list(range(len(self.observation.leaves)))
        if self.critic_keys:
            if not message.observation.HasField("dict"):
                raise FormatError("a state has keys, and the observation has none")
            self.observed = sorted(range(len(self.leaves)), key=lambda index: self.leaves[index].path[0])

    @classmethod
    def from_json(cls, value: Any) -> "Spaces":
        try:
            with malformed_as_error():
                return cls(json_format.ParseDict(value, spaces_pb2.PolicySpaces()))
        except (json_format.Error, UsageError) as error:
            raise FormatError(f"its spaces cannot be read: {error}") from error

    def to_json(self) -> dict[str, Any]:
        return json_format.MessageToDict(self.message, preserving_proto_field_name=True)

    @property
    def critic_view(self) -> CriticView:
        return CriticView(self.state is not None, tuple(self.critic_keys))

    def split(self, observation: Any, state: Array | None = None, batch: tuple[int, ...] = ()) -> list[Array]:
        """Return the leaves that a fragment holds. `state` is that of a game with several agents."""
        leaves = self.observation.split(observation, batch)
        if self.state:
            leaves += self.state.split(observation if self.critic_keys else state, batch)
        return leaves

    def with_state(self, state: spaces_pb2.Space) -> "Spaces":
        return self._with(self.message.observation, state)

    def with_critic_keys(self, keys: Sequence[str]) -> "Spaces":
        """Return spaces in which these keys have moved from the observation to the state."""
        items = dict(self.message.observation.dict.items)
        if not set(keys) < items.keys():
            raise UsageError(
                f"critic_keys has {printable(', '.join(keys))}, and the observation has "
                f"{printable(', '.join(sorted(items))) or 'no keys'}",
                "Name keys of a Dict observation, and leave at least one to the actor.",
            )
        state = _dict_space({key: items.pop(key) for key in set(keys)})
        return self._with(_dict_space(items), state)

    def without_state(self) -> "Spaces":
        """Return the environment's own spaces."""
        observation = self.message.observation
        if self.critic_keys:
            observation = _dict_space({**observation.dict.items, **self.message.state.dict.items})
        return self._with(observation, None)

    def _with(self, observation: spaces_pb2.Space, state: spaces_pb2.Space | None) -> "Spaces":
        action = self.message.action
        return Spaces(spaces_pb2.PolicySpaces(observation=observation, action=action, state=state))

    def difference(self, expected: "Spaces") -> str | None:
        """Name the first way in which the environment's own spaces differ from the expected ones."""
        ours, theirs = ([each.leaves[index] for index in each.observed] for each in (self, expected))
        actions = self.action.leaves, expected.action.leaves
        return _difference("observation", ours, theirs) or _difference("action", *actions)

    def state_difference(self, expected: "Spaces") -> str | None:
        """Do the same for the critic's state."""
        return _difference("state", *(each.state.leaves if each.state else [] for each in (self, expected)))


def _difference(what: str, leaves: list[Leaf], expected: list[Leaf]) -> str | None:
    for ours, theirs in zip_longest(leaves, expected):
        if ours is None or theirs is None or not ours.matches(theirs):
            return f"its {what} space has {ours or 'nothing'} in place of {theirs or 'nothing'}"
    return None


def _dict_space(items: dict[str, spaces_pb2.Space]) -> spaces_pb2.Space:
    return spaces_pb2.Space(dict=spaces_pb2.DictSpace(items=items))
