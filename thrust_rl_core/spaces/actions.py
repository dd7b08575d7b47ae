"""Actions of any space as flat rows, and how a network's outputs map to them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, islice
from typing import Any, Literal, NamedTuple

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import UsageError
from thrust_rl_core.limits import MAX_ACTION_OUTPUTS, MAX_LEAVES
from thrust_rl_core.spaces.leaves import Leaf, leaves_of, nested
from thrust_rl_core.v1 import spaces_pb2

LARGEST_MIXED_CHOICE = 1 << 24  # float32 holds every integer up to this

Distribution = Literal["categorical", "gaussian", "squashed_gaussian"]


class Head(NamedTuple):
    """One independent part of an action, and the outputs of the policy network that it is drawn from."""

    distribution: Distribution
    elements: slice  # of the action
    outputs: slice  # logits, means, or for a squashed Gaussian the means and then the log deviations


class ActionSpace:
    """Actions as flat rows in the environment's units: first the discrete elements, and then the real ones.

    A row is int64 if all of its elements are discrete, and else float32.
    """

    def __init__(self, space: spaces_pb2.Space) -> None:
        self.leaves = [_as_choices(leaf) for leaf in islice(leaves_of(space), MAX_LEAVES + 1)]
        if not 0 < len(self.leaves) <= MAX_LEAVES:
            raise UsageError(f"an action needs 1 to {MAX_LEAVES} parts", "Change action_space.")
        self.is_nested = bool(self.leaves[0].path)
        self.discrete_leaves = [leaf for leaf in self.leaves if leaf.kind != "Box"]
        in_row = [*self.discrete_leaves, *(leaf for leaf in self.leaves if leaf.kind == "Box")]
        outputs = sum(leaf.size if leaf.kind == "Box" else leaf.choices.sum() for leaf in in_row)
        if outputs > MAX_ACTION_OUTPUTS:
            raise _too_large(self)
        *starts, self.size = accumulate((leaf.size for leaf in in_row), initial=0)
        parts = {leaf: slice(start, start + leaf.size) for leaf, start in zip(in_row, starts, strict=True)}
        self.parts = [parts[leaf] for leaf in self.leaves]  # where each leaf is in a row

        self.choices: list[int] = [count for leaf in self.discrete_leaves for count in leaf.choices.tolist()]
        # A mask has a flag for each choice of each element in turn.
        *self.mask_starts, self.mask_width = accumulate(self.choices, initial=0)
        self.reals = slice(len(self.choices), self.size)
        self.real_size = self.size - len(self.choices)
        self.continuous, self.discrete = not self.choices, not self.real_size  # a mixed space is neither
        self.dtype: np.dtype[Any] = np.dtype(np.int64 if self.discrete else np.float32)
        self.width = self.mask_width + self.real_size  # of an action's features

        # Where a bound is missing, the dtype's own keeps the action finite.
        self.low, self.high = np.concatenate([_finite_bounds(leaf) for leaf in in_row], axis=1)
        largest = np.abs([self.low, self.high]).max(axis=0)
        if self.real_size and largest[: self.reals.start].max(initial=0) > LARGEST_MIXED_CHOICE:
            raise UsageError(f"the action space {self} has a choice beyond ±2^24", "Number them from 0.")

        # Networks work in [-1, 1]. An element that lacks a bound keeps its own units.
        finite = np.concatenate([np.maximum(-leaf.low, leaf.high) < 1e30 for leaf in in_row])
        low, high = np.where(finite, self.low, -1.0), np.where(finite, self.high, 1.0)
        is_real = np.arange(self.size) >= self.reals.start
        self.has_bounded_reals = not self.discrete and bool(finite.all())
        self.bounded = self.continuous and self.has_bounded_reals
        self.center: Array = np.where(is_real, (low + high) / 2, low).astype(np.float32)
        self.scale: Array = np.where(is_real & (high > low), (high - low) / 2, 1.0).astype(np.float32)

        # What a log-probability gains when its action is converted by `to_unit`.
        self.log_scale = float(np.log(self.scale).sum())

    def __str__(self) -> str:
        return ", ".join(map(str, self.leaves[:8])) + (", ..." if len(self.leaves) > 8 else "")

    @property
    def leaf(self) -> Leaf:
        """The only leaf, for an algorithm that takes no Dict or Tuple of actions."""
        if self.is_nested:
            raise UsageError("this algorithm takes no Dict or Tuple of actions", "Use a built-in one.")
        return self.leaves[0]

    def heads(self, continuous: Distribution = "gaussian") -> list[Head]:
        """Return a categorical head for each discrete element, and one of this kind for all the real ones."""
        heads = [
            Head("categorical", slice(index, index + 1), slice(start, start + count))
            for index, (start, count) in enumerate(zip(self.mask_starts, self.choices, strict=True))
        ]
        if self.real_size:
            width = self.real_size * (2 if continuous == "squashed_gaussian" else 1)
            heads.append(Head(continuous, self.reals, slice(self.mask_width, self.mask_width + width)))
        return heads

    def to_unit(self, actions: Array) -> Array:
        """Turn actions [N, size] into a network's terms: indices from 0, or [-1, 1] between the bounds."""
        unit: Array = actions - self.low if self.discrete else (actions - self.center) / self.scale
        return unit

    def from_unit(self, unit: Array) -> Array:
        """Undo `to_unit`."""
        actions: Array = unit + self.low if self.discrete else self.center + self.scale * unit
        return actions

    def clipped(self, actions: Array) -> Array:
        """Bring actions [N, size] within their bounds."""
        within: Array = actions if self.discrete else np.minimum(np.maximum(actions, self.low), self.high)
        return within

    def chosen(self, actions: Array) -> Array:
        """Return where the choice of each discrete element is in a mask: [N, elements]."""
        indices = self.to_unit(actions)[:, : self.reals.start].astype(np.int64, copy=False)
        return indices + np.array(self.mask_starts, np.int64)

    def features(self, actions: Array) -> Array:
        """Turn actions into a network's input [N, width]: one-hot choices, and then the real elements."""
        features = np.zeros((len(actions), self.width), np.float32)
        np.put_along_axis(features, self.chosen(actions), 1.0, axis=1)
        features[:, self.mask_width :] = self.to_unit(self.clipped(actions))[:, self.reals]
        return features

    def rows(self, arrays: Sequence[Array]) -> Array:
        """Put an array [N, ...] for each leaf into rows [N, size]."""
        rows = np.empty((len(arrays[0]), self.size), np.result_type(*arrays))
        for leaf, part, array in zip(self.leaves, self.parts, arrays, strict=True):
            rows[:, part] = array.reshape(len(rows), leaf.size)
        return rows

    def for_environment(self, actions: Array) -> Any:
        """Clip and cast actions [N, size] to members of the space: [N, *shape], nested as the space is."""
        clipped, members = self.clipped(actions), []
        for leaf, part in zip(self.leaves, self.parts, strict=True):
            members.append((leaf.path, clipped[:, part].astype(leaf.dtype).reshape(-1, *leaf.shape)))
        return nested(members)

    def member(self, actions: Any, index: int) -> Any:
        """Pick one action from what `for_environment` gave, as environments expect it."""
        if self.is_nested:
            return nested([(leaf.path, _member(leaf, leaf.of(actions), index)) for leaf in self.leaves])
        return _member(self.leaves[0], actions, index)


def _member(leaf: Leaf, values: Array, index: int) -> Any:
    return int(values[index]) if leaf.kind == "Discrete" else values[index, ...]


def _as_choices(leaf: Leaf) -> Leaf:
    """Return a Box of integers as the MultiDiscrete with the same members, and any other leaf as it is."""
    if leaf.kind != "Box" or leaf.dtype.kind == "f":
        return leaf
    if not (np.isfinite(leaf.low).all() and (leaf.high - leaf.low < MAX_ACTION_OUTPUTS).all()):
        raise _too_large(leaf)
    return replace(leaf, kind="MultiDiscrete", low=leaf.low.astype(np.int64), high=leaf.high.astype(np.int64))


def _finite_bounds(leaf: Leaf) -> Array:
    bounds = np.array([leaf.low, leaf.high])
    if leaf.kind != "Box":
        return bounds
    largest = float(np.finfo(leaf.dtype).max)
    return bounds.clip(-largest, largest)


def _too_large(space: object) -> UsageError:
    return UsageError(f"the action space {space} has over {MAX_ACTION_OUTPUTS} choices", "Use a smaller one.")
