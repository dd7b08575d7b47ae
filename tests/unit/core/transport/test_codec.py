import numpy as np
import pytest
import zstandard
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.client import observation
from support.data import assert_same_fragment, make_fragment, make_spaces, specs_of
from support.rows import to_rows
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment, Segment
from thrust_rl_core.transport.codec import decode_fragment, encode_fragment
from thrust_rl_core.transport.rows import from_rows
from thrust_rl_core.v1 import experience_pb2 as pb
from thrust_rl_learner.admission.validation import check_fragment

SPACES = make_spaces()
DTYPES = st.sampled_from(["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
FLOATS = st.floats(width=32, allow_nan=False)


@st.composite
def fragments(draw):
    lengths = draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))
    count, numbers = sum(lengths), st.integers(0, 2**40)
    segments = [
        Segment(
            copy,
            draw(numbers),
            draw(numbers),
            n,
            draw(st.integers(0, n - (copy == 0))),
            draw(st.text(max_size=4)),
        )
        for copy, n in enumerate(lengths)
    ]
    shapes = draw(st.lists(hnp.array_shapes(min_dims=0, max_dims=3, max_side=3), min_size=1, max_size=3))
    observations = [draw(hnp.arrays(DTYPES, (count + len(lengths), *shape))) for shape in shapes]
    last, action_shape = np.isin(np.arange(count), np.cumsum(lengths) - 1), (count, draw(st.integers(1, 3)))
    columns = {
        "action": draw(hnp.arrays("i8", action_shape) | hnp.arrays("f4", action_shape, elements=FLOATS)),
        "terminated": draw(hnp.arrays("?", count)) & last,
        "truncated": draw(hnp.arrays("?", count)) & last,
        "policy_version": draw(hnp.arrays("i8", count, elements=numbers)),
    }
    for name in ["reward", "log_prob", *draw(st.sampled_from([[], ["value"]]))]:
        columns[name] = draw(hnp.arrays("f4", count, elements=FLOATS))
    if draw(st.booleans()):
        columns["action_mask"] = draw(hnp.arrays("?", (count, 3)))
    return Fragment(segments, observations, columns, draw(st.text(min_size=1, max_size=4)))


@given(fragments())
def test_a_fragment_survives_the_wire_bit_for_bit(fragment):
    wire = encode_fragment(fragment).SerializeToString()
    assert_same_fragment(decode_fragment(pb.Fragment.FromString(wire)), fragment)


@given(fragments())
def test_a_fragment_converts_to_rows_and_back_without_loss(fragment):
    rows = pb.ExperienceRows.FromString(to_rows(fragment).SerializeToString())
    assert len(rows.rows) == len(fragment)
    assert_same_fragment(from_rows(rows), fragment)


@given(fragments())
def test_removing_the_overlap_leaves_exactly_the_new_steps(fragment):
    new_rows = [row.SerializeToString() for row in to_rows(fragment).rows if not row.overlap]
    assert [row.SerializeToString() for row in to_rows(fragment.without_overlap()).rows] == new_rows


@settings(max_examples=600)
@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=4), st.booleans())
def test_a_damaged_message_is_refused_cleanly_or_is_still_whole(changes, as_rows):
    fragment = make_fragment(SPACES, (2, 3))
    message, read = (
        (to_rows(fragment), from_rows) if as_rows else (encode_fragment(fragment), decode_fragment)
    )
    wire = bytearray(message.SerializeToString())
    for place, value in changes:
        wire[place % len(wire)] = value
    try:
        decoded = read(type(message).FromString(bytes(wire)))
        check_fragment(decoded, specs_of(SPACES), {"default": range(10)})
    except (DecodeError, FormatError):
        return
    assert decoded.observations[0][decoded.rows + 1].shape == (len(decoded), 3)


def test_big_endian_and_strided_arrays_travel_as_little_endian():
    fragment = make_fragment(SPACES)
    odd = Fragment(
        fragment.segments, [np.asfortranarray(fragment.observations[0].astype(">f4"))], fragment.columns
    )
    assert_same_fragment(decode_fragment(encode_fragment(odd)), fragment)


def test_columns_need_not_be_shuffled():
    fragment = make_fragment(SPACES)
    message = encode_fragment(fragment)
    for column in message.columns:
        column.shuffled = False
    message.data = zstandard.compress(
        b"".join(a.tobytes() for a in (*fragment.observations, *fragment.columns.values()))
    )
    assert_same_fragment(decode_fragment(message), fragment)


def test_regular_data_is_compressed():
    fragment = make_fragment(SPACES, (1000,))
    fragment.observations[0][:] = np.arange(1001)[:, None]
    fragment.columns["reward"][:] = 1
    assert encode_fragment(fragment).ByteSize() < fragment.byte_size / 4


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda m: setattr(m, "data", zstandard.compress(bytes(1 << 24))), "declares 16777216 bytes"),
        (lambda m: setattr(m, "data", m.data + b"more"), "damaged"),
        (lambda m: setattr(m, "data", m.data[:-1]), "damaged"),
        (lambda m: m.columns[0].shape.extend([1 << 30, 1 << 30]), "size limit"),
        (lambda m: setattr(m.columns[0], "dtype", 99), "unknown dtype"),
        (lambda m: setattr(m.columns[2], "name", "prize"), "lacks the column reward"),
        (lambda m: setattr(m.segments[0], "length", 9), "needs 20 rows"),
        (lambda m: setattr(m.segments[0], "overlap", 6), "no more overlap than steps"),
        (lambda m: [setattr(each, "overlap", each.length) for each in m.segments], "at least one new step"),
    ],
)
def test_a_malformed_fragment_is_refused_with_the_reason(damage, reason):
    message = encode_fragment(make_fragment(SPACES))
    damage(message)
    with pytest.raises(FormatError, match=reason):
        decode_fragment(message)


def test_interleaved_rows_without_step_numbers_form_segments_by_copy():
    def row(copy, start):
        ends = {"observation": observation(start), "next_observation": observation(start + 1)}
        return pb.Experience(copy=copy, action=pb.Action(discrete=0), **ends)

    fragment = from_rows(pb.ExperienceRows(rows=[row(0, 0), row(1, 10), row(0, 1), row(1, 11), row(0, 5)]))
    assert [(segment.copy, segment.length) for segment in fragment.segments] == [(0, 2), (1, 2), (0, 1)]
    assert fragment.observations[0][:, 0].tolist() == [0, 1, 2, 10, 11, 12, 5, 6]
