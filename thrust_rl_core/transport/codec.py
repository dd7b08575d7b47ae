"""Fragments to and from their compressed wire form."""

import threading
from operator import attrgetter

import numpy as np
import zstandard

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.arrays import Array, byte_size, dtype_code, from_bytes, little_endian, numpy_dtype
from thrust_rl_core.errors import FormatError, printable
from thrust_rl_core.fragment import Episode, Fragment, InfoSums, Segment
from thrust_rl_core.limits import MAX_FRAGMENT_BYTES, MAX_LEAVES
from thrust_rl_core.spaces.columns import REQUIRED_COLUMNS
from thrust_rl_core.v1 import experience_pb2 as pb

_segment_fields = attrgetter(*Segment._fields)


class _Contexts(threading.local):
    """Each thread's Zstandard contexts, which cost time to make and cannot be shared."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def encode_fragment(fragment: Fragment) -> pb.Fragment:
    message = pb.Fragment(policy_id=fragment.policy_id)
    for segment in fragment.segments:
        part = message.segments.add()  # keywords would take twice as long
        part.copy, part.episode, part.first_step, part.length, part.overlap, part.agent_id = segment
    observations = {f"observation/{index}": leaf for index, leaf in enumerate(fragment.observations)}
    parts = []
    for name, array in (observations | fragment.columns).items():
        # Exponents and high bytes repeat where whole numbers do not, so they are put side by side.
        message.columns.add(name=name, dtype=dtype_code(array.dtype), shape=array.shape, shuffled=True)
        parts.append(little_endian(array).view(np.uint8).reshape(-1, array.itemsize).T.tobytes())
    message.data = _contexts.compressor.compress(b"".join(parts))
    return message


def decode_fragment(message: pb.Fragment) -> Fragment:
    """Unpack a fragment, and refuse one whose columns and segments do not agree."""
    columns = _decode_columns(message)
    observations: list[Array] = []
    while (leaf := columns.pop(f"observation/{len(observations)}", None)) is not None:
        observations.append(leaf)
    missing = [name for name in REQUIRED_COLUMNS if name not in columns]
    if missing or not observations:
        raise FormatError(f"the fragment lacks the column {(missing or ['observation/0'])[0]}")

    segments = list(map(Segment._make, map(_segment_fields, message.segments)))
    steps = sum(segment.length for segment in segments)
    if any(not segment.length or segment.overlap > segment.length for segment in segments):
        raise FormatError("a segment needs at least one step, and no more overlap than steps")
    if steps == sum(segment.overlap for segment in segments):
        raise FormatError("a fragment needs segments, with at least one new step")
    for name, column in columns.items():
        _check_rows(name, column, steps)
    for leaf in observations:
        _check_rows("observation", leaf, steps + len(segments))
    return Fragment(segments, observations, columns, message.policy_id or DEFAULT_POLICY)


def encode_episode(episode: Episode) -> pb.EpisodeResult:
    total, length, copy, agent, info = episode
    return pb.EpisodeResult(total_reward=total, length=length, copy=copy, agent_id=agent, info=dict(info))


def encode_info(sums: InfoSums) -> dict[str, pb.InfoSum]:
    return {key: pb.InfoSum(total=total, count=count) for key, (total, count) in sums.items()}


def decode_episode(message: pb.EpisodeResult) -> Episode:
    return Episode(message.total_reward, message.length, message.copy, message.agent_id, dict(message.info))


def _check_rows(name: str, column: Array, rows: int) -> None:
    if column.shape[:1] != (rows,):
        raise FormatError(f"the column {printable(name)} has the shape {column.shape}, but needs {rows} rows")


def _decode_columns(message: pb.Fragment) -> dict[str, Array]:
    if len(message.columns) > 2 * MAX_LEAVES:
        raise FormatError(f"the fragment has {len(message.columns)} columns, which is over the limit")
    sizes = [byte_size(column.dtype, column.shape) for column in message.columns]
    raw = np.frombuffer(_decompress(message.data, sum(sizes)), np.uint8)
    columns, offset = {}, 0
    for column, size in zip(message.columns, sizes, strict=True):
        part = raw[offset : offset + size]
        offset += size
        if column.shuffled:
            part = part.reshape(numpy_dtype(column.dtype).itemsize, -1).T
        columns[column.name] = from_bytes(part.flatten(), column.dtype, column.shape)
    if len(columns) != len(sizes):
        raise FormatError("the fragment has two columns of one name")
    return columns


def _decompress(data: bytes, size: int) -> bytes:
    if size > MAX_FRAGMENT_BYTES:
        raise FormatError(f"the fragment would take {size} bytes, and the limit is {MAX_FRAGMENT_BYTES}")
    try:
        # Zstandard allocates whatever the frame declares, so that is checked first.
        declared = zstandard.frame_content_size(data)
        if declared != size:
            raise FormatError(f"the fragment's frame declares {declared} bytes, but its columns take {size}")
        return _contexts.decompressor.decompress(data, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise FormatError(f"the fragment's data is damaged: {error}") from error
