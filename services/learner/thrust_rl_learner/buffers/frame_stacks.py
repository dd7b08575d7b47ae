"""Stacks of frames, held so that the observations which overlap share the frames that they have in common."""

from functools import lru_cache

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.spaces.leaves import Leaf

RECENT_BYTES = 64 << 20  # a frame is shared if it comes again within this much of other frames
ENTRY_BYTES = 200  # what remembering a frame costs beside its pixels
COLOURS = (1, 3)


def is_frame_stack(leaf: Leaf) -> bool:
    """Return whether a leaf's first axis counts frames, as `FrameStackObservation` makes it."""
    axes = leaf.image_axes
    return axes is not None and axes[0] > 0 and (len(leaf.shape) == 4 or leaf.shape[0] not in COLOURS)


class FrameStacks:
    """Turns stacks [N, K, ...] into arrays [N, K] of references to bytes, and back.

    Python frees a frame once no step refers to it.
    """

    def __init__(self, leaf: Leaf) -> None:
        self._shape, self._dtype = leaf.shape, leaf.wire_dtype
        self.frame_bytes = leaf.size * self._dtype.itemsize // leaf.shape[0]
        recent = max(2 * leaf.shape[0], RECENT_BYTES // (self.frame_bytes + ENTRY_BYTES))
        self._first_copy = lru_cache(recent)(lambda frame: frame)

    def split(self, stacks: Array) -> Array:
        frames = stacks.reshape(-1, *self._shape[1:])
        return _objects([self._first_copy(each.tobytes()) for each in frames]).reshape(-1, self._shape[0])

    def join(self, references: Array) -> Array:
        return np.frombuffer(bytearray().join(references.flat), self._dtype).reshape(-1, *self._shape)

    def to_arrays(self, references: Array) -> tuple[Array, Array]:
        """Return the distinct frames [F, ...], and the index [N, K] of each reference among them."""
        places: dict[bytes, int] = {}
        indices = np.array([places.setdefault(each, len(places)) for each in references.flat], np.int64)
        frames = np.frombuffer(bytearray().join(places), self._dtype).reshape(-1, *self._shape[1:])
        return frames, indices.reshape(references.shape)

    def from_arrays(self, frames: Array, indices: Array) -> Array:
        """Undo `to_arrays`, and refuse arrays that it cannot have given."""
        if (
            (frames.dtype, frames.shape[1:]) != (self._dtype, self._shape[1:])
            or (indices.dtype, indices.shape[1:]) != (np.dtype(np.int64), self._shape[:1])
            or not ((indices >= 0) & (indices < len(frames))).all()
            or (frames.dtype.kind == "f" and not np.isfinite(frames).all())
        ):
            raise FormatError("its stored frames do not fit the observations")
        references: Array = _objects([each.tobytes() for each in frames])[indices]
        return references


def _objects(frames: list[bytes]) -> Array:
    return np.fromiter(frames, object, len(frames))
