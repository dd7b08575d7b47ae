import numpy as np
import pytest

from support.data import make_fragment, make_spaces
from thrust_rl_core.fragment import check_steps, concatenate


def test_a_fragment_that_lacks_an_optional_column_joins_with_its_default():
    spaces = make_spaces("multi")
    plain, full = make_fragment(spaces), make_fragment(spaces, masked=True)
    full.columns["value"] = np.ones(len(full), np.float32)
    joined = concatenate([plain, full, plain])
    check_steps(joined, spaces)
    np.testing.assert_array_equal(joined.columns["value"], np.repeat([np.nan, 1, np.nan], 16))
    masks = joined.columns["action_mask"]
    assert masks[:16].all() and masks[32:].all()
    np.testing.assert_array_equal(masks[16:32], full.columns["action_mask"])


@pytest.mark.parametrize(
    ("action", "kind", "heads"),
    [
        ("multi", "gaussian", [("categorical", 0, 1, 0, 2), ("categorical", 1, 2, 2, 6)]),
        ("box", "gaussian", [("gaussian", 0, 2, 0, 2)]),
        ("box", "squashed_gaussian", [("squashed_gaussian", 0, 2, 0, 4)]),
    ],
)
def test_heads_divide_the_elements_and_the_outputs_among_them(action, kind, heads):
    expected = [(name, slice(a, b), slice(c, d)) for name, a, b, c, d in heads]
    assert make_spaces(action).action.heads(kind) == expected
