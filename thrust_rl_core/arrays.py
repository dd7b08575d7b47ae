"""Arrays as they travel: a dtype, a shape and little-endian bytes."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from thrust_rl_core.errors import FormatError
from thrust_rl_core.limits import MAX_AXES, MAX_FRAGMENT_BYTES
from thrust_rl_core.v1 import spaces_pb2

Array: TypeAlias = NDArray[Any]
FLOAT32_MAX = float(np.finfo(np.float32).max)

_DTYPES: dict[Any, np.dtype[Any]] = {
    code: np.dtype(name.removeprefix("DTYPE_").lower()).newbyteorder("<")
    for name, code in spaces_pb2.DType.items()
    if code != spaces_pb2.DTYPE_UNSPECIFIED
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def dtype_code(dtype: DTypeLike) -> Any:
    """Return the wire's `DType` for a NumPy dtype."""
    try:
        return _CODES[np.dtype(dtype).newbyteorder("<")]
    except KeyError:
        raise FormatError(f"arrays of {np.dtype(dtype)} cannot be sent") from None


def numpy_dtype(code: int) -> np.dtype[Any]:
    """Return the NumPy dtype for the wire's `DType`."""
    try:
        return _DTYPES[code]
    except KeyError:
        raise FormatError(f"unknown dtype {code}") from None


def little_endian(array: Array) -> Array:
    """Return the array's values as one flat, contiguous, little-endian run."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)


def byte_size(code: int, shape: Sequence[int]) -> int:
    """Return the bytes that an array of this declared dtype and shape takes."""
    # An empty axis must not hide absurd ones beside it.
    if len(shape) > MAX_AXES + 1 or math.prod(max(n, 1) for n in shape) > MAX_FRAGMENT_BYTES:
        raise FormatError(f"an array of shape {list(shape[: MAX_AXES + 2])} is over the size limit")
    return math.prod(shape) * numpy_dtype(code).itemsize


def from_bytes(raw: Array, code: int, shape: Sequence[int]) -> Array:
    """View bytes, given as uint8, as the declared dtype and shape."""
    if code == spaces_pb2.DTYPE_BOOL:
        return raw.astype(bool).reshape(tuple(shape))
    return raw.view(numpy_dtype(code)).reshape(tuple(shape))


def encode_array(array: Array) -> spaces_pb2.Array:
    data = little_endian(array).tobytes()
    return spaces_pb2.Array(dtype=dtype_code(array.dtype), shape=array.shape, data=data)


def decode_array(message: spaces_pb2.Array) -> Array:
    data, size = message.data, byte_size(message.dtype, message.shape)
    if len(data) != size:
        raise FormatError(f"an array of shape {list(message.shape)} has {len(data)} bytes, not {size}")
    return from_bytes(np.frombuffer(data, np.uint8), message.dtype, message.shape)
