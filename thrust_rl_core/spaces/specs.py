"""What a policy sees and does, and how both map to a network's inputs and outputs."""

from collections.abc import Sequence
from itertools import accumulate, groupby, zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
from google.protobuf import json_format

from thrust_rl_core.archive import malformed_as_error
from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.limits import MAX_ACTION_OUTPUTS, MAX_FEATURES, MAX_LEAVES
from thrust_rl_core.spaces.leaves import KeyPath, Leaf, leaves_of
from thrust_rl_core.v1 import spaces_pb2

Distribution = Literal["categorical", "gaussian", "squashed_gaussian"]


class Head(NamedTuple):
    """One independent part of an action, and the outputs of the policy network that it is drawn from."""

    distribution: Distribution
    elements: slice  # of the action
    outputs: slice  # logits, means, or for a squashed Gaussian the means and then the log deviations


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
            value = observation
            try:
                for key in leaf.path:
                    value = value[key]
                arrays.append(np.array(value, leaf.wire_dtype).reshape(batch + leaf.shape))
            except (LookupError, TypeError, ValueError) as error:
                raise UsageError(
                    f"an observation does not fit its space, {leaf}: {error}",
                    "Make observation_space describe what the environment returns.",
                ) from error
        return arrays

    def join(self, arrays: Sequence[Array]) -> Any:
        """Undo `split`: put leaves back into the dicts and tuples in which the environment gives them."""
        leaves = zip(self.leaves, arrays, strict=True)
        return _nested([(leaf.path, array.astype(leaf.dtype)[()]) for leaf, array in leaves])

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

        With `compact`, an observation that is all bytes stays so.
        """
        parts, dtype = [], self._dtype if compact else np.float32
        for leaf, array in zip(self.leaves, arrays, strict=True):
            flat = array.reshape(len(array), leaf.size)
            parts.append(_one_hot(leaf, flat) if leaf.one_hot else flat.astype(dtype, copy=False))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _nested(leaves: list[tuple[KeyPath, Any]]) -> Any:
    first_path, first = leaves[0]
    if not first_path:
        return first
    groups = groupby(leaves, lambda leaf: leaf[0][0])
    parts = {key: _nested([(path[1:], value) for path, value in group]) for key, group in groups}
    return parts if isinstance(first_path[0], str) else tuple(parts.values())


def _one_hot(leaf: Leaf, values: Array) -> Array:
    if (values < leaf.low).any() or (values > leaf.high).any():
        raise UsageError(f"an observation is outside {leaf}", "Make observation_space cover every value.")
    ends = np.cumsum(leaf.choices)
    encoded = np.zeros((len(values), ends[-1]), np.float32)
    np.put_along_axis(encoded, values - leaf.low + ends - leaf.choices, 1.0, axis=1)
    return encoded


class ActionSpace:
    """Actions as flat rows: int64 if discrete, else float32, in the environment's units."""

    def __init__(self, space: spaces_pb2.Space) -> None:
        if space.WhichOneof("kind") in ("dict", "tuple"):
            raise UsageError(
                "Dict and Tuple action spaces are not supported",
                "Wrap the environment so that it takes one Box or MultiDiscrete.",
            )
        self.leaf = leaf = next(leaves_of(space))
        self.size = leaf.size
        self.continuous = leaf.kind == "Box"
        self.dtype: np.dtype[Any] = np.dtype(np.float32 if self.continuous else np.int64)
        if self.continuous and leaf.dtype.kind != "f":
            raise UsageError(f"the action space {leaf} holds no floats", "Declare it as MultiDiscrete.")
        if (self.size if self.continuous else leaf.choices.sum()) > MAX_ACTION_OUTPUTS:
            raise UsageError(
                f"the action space {leaf} has over {MAX_ACTION_OUTPUTS} choices", "Use a smaller one."
            )

        self.choices: list[int] = [] if self.continuous else leaf.choices.tolist()
        # A mask has a flag for each choice of each element in turn.
        *self.mask_starts, self.mask_width = accumulate(self.choices, initial=0)

        if self.continuous:  # where a bound is missing, the dtype's own keeps the action finite
            largest = float(np.finfo(leaf.dtype).max)
            self.low, self.high = np.maximum(leaf.low, -largest), np.minimum(leaf.high, largest)

        # Networks work in [-1, 1]. An element that lacks a bound keeps its own units.
        finite = np.maximum(np.abs(leaf.low), np.abs(leaf.high)) < 1e30
        low, high = np.where(finite, leaf.low, -1.0), np.where(finite, leaf.high, 1.0)
        self.bounded = self.continuous and bool(finite.all())
        self.center: Array = ((low + high) / 2).astype(np.float32)
        self.scale: Array = np.where(high > low, (high - low) / 2, 1.0).astype(np.float32)

        # What a log-probability gains when its action is converted by `to_unit`.
        self.log_scale = float(np.log(self.scale).sum()) if self.continuous else 0.0

    def heads(self, continuous: Distribution = "gaussian") -> list[Head]:
        """Return a categorical head for each discrete element, or one head of this kind for a Box."""
        if self.continuous:
            width = self.size * (2 if continuous == "squashed_gaussian" else 1)
            return [Head(continuous, slice(0, self.size), slice(0, width))]
        return [
            Head("categorical", slice(index, index + 1), slice(start, start + count))
            for index, (start, count) in enumerate(zip(self.mask_starts, self.choices, strict=True))
        ]

    def to_unit(self, actions: Array) -> Array:
        """Turn actions [N, size] into a network's terms: indices from 0, or [-1, 1] between the bounds."""
        unit: Array = (actions - self.center) / self.scale if self.continuous else actions - self.leaf.low
        return unit

    def from_unit(self, unit: Array) -> Array:
        """Undo `to_unit`."""
        actions: Array = self.center + self.scale * unit if self.continuous else unit + self.leaf.low
        return actions

    def for_environment(self, actions: Array) -> Array:
        """Clip and cast actions [N, size] to members of the space: [N, *shape]."""
        if self.continuous:
            actions = np.minimum(np.maximum(actions, self.low), self.high)
        return actions.astype(self.leaf.dtype).reshape(len(actions), *self.leaf.shape)

    def member(self, actions: Array, index: int) -> Any:
        """Pick one action from what `for_environment` gave, as environments expect it."""
        return int(actions[index]) if self.leaf.kind == "Discrete" else actions[index, ...]


class Spaces:
    """The observation and action spaces of one policy."""

    def __init__(self, message: spaces_pb2.PolicySpaces) -> None:
        self.message = message
        self.observation = ObservationSpace(message.observation)
        self.action = ActionSpace(message.action)

    @classmethod
    def from_json(cls, value: Any) -> "Spaces":
        try:
            with malformed_as_error():
                return cls(json_format.ParseDict(value, spaces_pb2.PolicySpaces()))
        except (json_format.Error, UsageError) as error:
            raise FormatError(f"its spaces cannot be read: {error}") from error

    def to_json(self) -> dict[str, Any]:
        return json_format.MessageToDict(self.message, preserving_proto_field_name=True)

    def difference(self, expected: "Spaces") -> str | None:
        """Name the first way in which these spaces differ from the expected ones."""
        leaves = zip_longest(self.observation.leaves, expected.observation.leaves)
        pairs = [("observation", *pair) for pair in leaves]
        for what, ours, theirs in [*pairs, ("action", self.action.leaf, expected.action.leaf)]:
            if ours is None or theirs is None or not ours.matches(theirs):
                return f"its {what} space has {ours or 'nothing'} in place of {theirs or 'nothing'}"
        return None
