"""The container of snapshots and checkpoints: a safetensors file with a JSON header and a checksum."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import DTypeLike

from thrust_rl_core.arrays import Array, little_endian
from thrust_rl_core.errors import FormatError

# The newest that can be read. A file has format 1 unless its header says otherwise.
FORMAT_VERSION, CHECKPOINT_FORMAT = 3, 4
_HEADER = "thrust_rl"
_CHECKSUM = "sha256"
_PARSING_ERRORS = (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)

Header = dict[str, Any]
Tensors = dict[str, Array]


def pack(kind: str, header: Header, tensors: Mapping[str, Array]) -> bytes:
    return safetensors.numpy.save(*_sealed(kind, header, tensors))


def write(path: Path, kind: str, header: Header, tensors: Mapping[str, Array]) -> None:
    sealed, metadata = _sealed(kind, header, tensors)
    try:
        safetensors.numpy.save_file(sealed, path, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error


def unpack(data: bytes, kind: str) -> tuple[Header, Tensors]:
    with malformed_as_error():
        tensors = safetensors.numpy.load(data)
        return _verified(_header_text(data), tensors, kind)


def kind_of(data: bytes) -> str:
    with malformed_as_error():
        return str(_parsed(_header_text(data))["kind"])


def read(path: Path, kind: str) -> tuple[Header, Tensors]:
    with malformed_as_error(), safetensors.safe_open(path, "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return _verified(file.metadata()[_HEADER], tensors, kind)


def peek(path: Path, ending: str | None = None) -> tuple[Header, Tensors]:
    """Read the header and the tensors whose names have this ending, without checking the rest."""
    with malformed_as_error(), safetensors.safe_open(path, "numpy") as file:
        names = [name for name in file.keys() if ending and name.endswith(ending)]  # noqa: SIM118
        return _parsed(file.metadata()[_HEADER]), {name: file.get_tensor(name) for name in names}


def number(value: Any, name: str, low: float = 0, high: float = 2.0**62) -> float:
    """Return a number from a header, and refuse one that we could not have written."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise FormatError(f"its {name} is out of range")
    return value


def check_tensor(array: Array, dtype: DTypeLike, name: str) -> None:
    """Refuse a tensor from a file that is not finite, or has another dtype."""
    if array.dtype != dtype or not np.isfinite(array).all():
        raise FormatError(f"its {name} is not finite, or not {np.dtype(dtype)}")


@contextmanager
def malformed_as_error() -> Iterator[None]:
    """Turn the failures of picking a file apart into a `FormatError`."""
    try:
        yield
    except (safetensors.SafetensorError, *_PARSING_ERRORS) as error:
        detail = "" if isinstance(error, UnicodeError | json.JSONDecodeError) else f" ({error!r:.120})"
        raise FormatError(f"it is damaged, or was not written by thrust-rl{detail}") from error


def _sealed(kind: str, header: Header, tensors: Mapping[str, Array]) -> tuple[Tensors, dict[str, str]]:
    # One key only: safetensors writes several in an order that varies, and files must repeat bit for bit.
    text = json.dumps({"kind": kind, "format": 1, **header}, sort_keys=True)
    sealed = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    sealed[_CHECKSUM] = np.frombuffer(_digest(text, sealed), np.uint8)
    return sealed, {_HEADER: text}


def _header_text(data: bytes) -> str:
    text: str = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"][_HEADER]
    return text


def _parsed(text: str) -> Header:
    header: Header = json.loads(text)
    if header["format"] > (CHECKPOINT_FORMAT if header.get("kind") == "checkpoint" else FORMAT_VERSION):
        raise FormatError(f"it has format {header['format']}, which needs a newer thrust-rl")
    return header


def _verified(text: str, tensors: Tensors, kind: str) -> tuple[Header, Tensors]:
    header = _parsed(text)
    if tensors.pop(_CHECKSUM).tobytes() != _digest(text, tensors):
        raise FormatError("it is damaged (its checksum does not match)")
    if header["kind"] != kind:
        raise FormatError(f"it is a {header['kind']}, not a {kind}")
    return header, tensors


def _digest(text: str, tensors: Mapping[str, Array]) -> bytes:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(tensors.items()):
        shape = ",".join(map(str, array.shape))
        digest.update(f"\n{name} {array.dtype.kind}{array.itemsize} {shape}\n".encode())
        digest.update(little_endian(array).data)
    return digest.digest()


def with_prefix(prefix: str, tensors: Mapping[str, Array]) -> Tensors:
    return {prefix + name: each for name, each in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, Array]) -> Tensors:
    """Return the tensors whose names have a prefix, without it."""
    return {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}
