"""The leaves of a space: its parts that are plain arrays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import getitem
from typing import Any, Literal

import numpy as np

from thrust_rl_core.arrays import Array, numpy_dtype
from thrust_rl_core.errors import FormatError, printable
from thrust_rl_core.limits import MAX_AXES, MAX_FEATURES
from thrust_rl_core.user_code import findings
from thrust_rl_core.v1 import spaces_pb2

KeyPath = tuple[str | int, ...]

SMALLEST_IMAGE = 8  # pixels on a side


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array of a space, such as a Box inside a Dict."""

    path: KeyPath  # the keys and indices that lead to it
    kind: Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary"]
    dtype: np.dtype[Any]  # as the environment has it
    shape: tuple[int, ...]
    low: Array  # [size], inclusive: float64 for a box, else int64
    high: Array  # [size], inclusive

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def one_hot(self) -> bool:
        return self.kind in ("Discrete", "MultiDiscrete")

    @property
    def wire_dtype(self) -> np.dtype[Any]:
        """The dtype in which it travels as an observation."""
        return np.dtype(np.int64) if self.one_hot else self.dtype

    @property
    def choices(self) -> Array:
        """How many values each element of a leaf other than a box can take: [size]."""
        return self.high - self.low + 1  # type: ignore[no-any-return]

    @property
    def width(self) -> int:
        """How many features it becomes."""
        return int(self.choices.sum()) if self.one_hot else self.size

    @property
    def image_axes(self) -> tuple[int, int] | None:
        """The axes of height and width, if it is an image, or a stack of them."""
        shape, is_bytes = self.shape, self.dtype == np.uint8
        if self.kind != "Box" or not (2 if is_bytes else 3) <= len(shape) <= 4:
            return None
        channels_last = len(shape) > 2 and shape[-1] < shape[-3]
        height = len(shape) - 2 - channels_last
        smallest = SMALLEST_IMAGE if is_bytes else 2 * SMALLEST_IMAGE
        return (height, height + 1) if min(shape[height : height + 2]) >= smallest else None

    def of(self, value: Any) -> Any:
        """Return its part of a value that is nested as the space is."""
        return reduce(getitem, self.path, value)

    def fitted(self, given: Array, batch: tuple[int, ...] = ()) -> Array:
        """Return a copy of a value in this leaf's shape and wire dtype, and warn if that garbles it."""
        dtype, shape = self.wire_dtype, batch + self.shape
        if given.dtype == dtype and given.shape == shape:
            return given.copy()
        with np.errstate(invalid="ignore", over="ignore"):
            cast = given.astype(dtype)
        fitted = cast.reshape(shape)
        theirs, ours = ([size for size in each[len(batch) :] if size > 1] for each in (given.shape, shape))
        if theirs != ours and min(len(theirs), len(ours)) > 1:
            problem = f"an observation of {self} has the shape {given.shape}, so its elements are mixed up"
            findings.warn(problem, "Give the space that shape, or transpose the observation.")
        if dtype.kind != "f" and given.dtype != dtype and (cast != given).any():
            problem = f"an observation of {self} has fractions, or other values that {dtype} cannot hold"
            findings.warn(problem, "They are rounded or wrap around. Use a Box of float32.")
        return fitted

    def matches(self, other: "Leaf") -> bool:
        same_form = all(vars(self)[key] == vars(other)[key] for key in ("path", "kind", "dtype", "shape"))
        return same_form and np.array_equal(self.low, other.low) and np.array_equal(self.high, other.high)

    def __str__(self) -> str:
        if self.kind == "Box":
            text = f"Box({_brief(self.low)}, {_brief(self.high)}, {self.shape}, {self.dtype})"
        elif self.kind == "MultiBinary":
            text = f"MultiBinary({self.shape})"
        else:
            counts = self.choices[0] if self.kind == "Discrete" else _listed(self.choices)
            start = f", start={_brief(self.low)}" if self.low.any() else ""
            text = f"{self.kind}({counts}{start})"
        where = "".join(f"[{printable(repr(key), 60)}]" for key in self.path)
        return f"{text} at {where}" if where else text


def leaves_of(space: spaces_pb2.Space, path: KeyPath = ()) -> Iterator[Leaf]:
    """Yield the leaves depth first, with dict keys sorted, and refuse a malformed space."""
    match space.WhichOneof("kind"):
        case "dict":
            for key in sorted(space.dict.items):
                yield from leaves_of(space.dict.items[key], (*path, key))
        case "tuple":
            for index, item in enumerate(space.tuple.items):
                yield from leaves_of(item, (*path, index))
        case "box":
            box, shape = space.box, _shape(space.box.shape)
            low, high = _spread(box.low, shape, np.float64), _spread(box.high, shape, np.float64)
            if not (low <= high).all():
                raise FormatError("a Box has a lower bound that is not below its upper bound")
            yield Leaf(path, "Box", numpy_dtype(box.dtype), shape, low, high)
        case "discrete":
            bounds = _integer_bounds([space.discrete.n], [space.discrete.start], ())
            yield Leaf(path, "Discrete", np.dtype(np.int64), (), *bounds)
        case "multi_discrete":
            multi = space.multi_discrete
            shape = _shape(multi.shape or [len(multi.n)])
            dtype = numpy_dtype(multi.dtype or spaces_pb2.DTYPE_INT64)
            bounds = _integer_bounds(multi.n, multi.start or [0], shape)
            yield Leaf(path, "MultiDiscrete", dtype, shape, *bounds)
        case "multi_binary":
            shape = _shape(space.multi_binary.shape)
            yield Leaf(path, "MultiBinary", np.dtype(np.int8), shape, *_integer_bounds([2], [0], shape))
        case _:
            raise FormatError("a space is missing, or of an unknown kind")


def nested(leaves: list[tuple[KeyPath, Any]]) -> Any:
    """Put values, in the order of their paths, into the dicts and tuples that the paths describe."""
    first_path, first = leaves[0]
    if not first_path:
        return first
    groups = groupby(leaves, lambda leaf: leaf[0][0])
    parts = {key: nested([(path[1:], value) for path, value in group]) for key, group in groups}
    return parts if isinstance(first_path[0], str) else tuple(parts.values())


def _shape(shape: Any) -> tuple[int, ...]:
    if len(shape) > MAX_AXES or not 0 < math.prod(shape) <= MAX_FEATURES:
        raise FormatError(
            f"a space has the shape {list(shape[: MAX_AXES + 1])}; "
            f"it may have 1 to {MAX_FEATURES} elements on up to {MAX_AXES} axes"
        )
    return tuple(shape)


def _spread(values: Any, shape: tuple[int, ...], dtype: type) -> Array:
    size = math.prod(shape)
    if len(values) not in (1, size):
        raise FormatError(f"a space of shape {shape} has {len(values)} bounds, not 1 or {size}")
    return np.broadcast_to(np.array(values, dtype), (size,))


def _integer_bounds(counts: Any, starts: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    if min(counts, default=0) < 1 or max(abs(start) for start in starts) > 1 << 62:
        raise FormatError("a discrete space is empty, or starts beyond ±2^62")
    low = _spread(starts, shape, np.int64)
    return low, low + _spread(counts, shape, np.int64) - 1


def _listed(values: Array) -> str:
    return "[" + ", ".join(f"{value:g}" for value in values[:6]) + (", ...]" if len(values) > 6 else "]")


def _brief(values: Array) -> str:
    return f"{values[0]:g}" if (values == values[0]).all() else _listed(values)
