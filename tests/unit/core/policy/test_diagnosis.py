"""The causes of not learning, and their harmless lookalikes."""

import numpy as np
import pytest
from gymnasium import spaces

from thrust_rl_core.fragment import Episode, Fragment, Segment
from thrust_rl_core.policy.diagnosis import SEARCH, WINDOW, Diagnosis
from thrust_rl_core.policy.normalization import Scaling
from thrust_rl_core.spaces.columns import make_columns
from thrust_rl_core.spaces.from_gymnasium import spaces_from

SPACES = spaces_from(spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 4, (2,)))
SCALING = Scaling(np.zeros(2, "f"), np.ones(2, "f"), 1)
BLOCK = 500


def feed(diagnosis, steps, reward=None, features=(1, 1), action=None, returns=(1, 2)):
    random = np.random.default_rng(0)
    for start in range(0, steps, BLOCK):
        columns = make_columns(
            reward=random.random(BLOCK) if reward is None else np.full(BLOCK, reward),
            action=np.column_stack([random.choice([0, 4], BLOCK), np.full(BLOCK, action or 2)]),
        )
        observations = np.float32(random.normal(size=(BLOCK + 1, 2)) * features)
        fragment = Fragment([Segment(0, 0, start, BLOCK)], [observations], columns)
        diagnosis.observe(fragment, [Episode(each, 1) for each in returns], SCALING)
    return list(map(str, diagnosis.causes.values()))


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ({"reward": 0, "returns": [0]}, "Every reward so far is 0"),
        ({"reward": 1, "returns": [10]}, "Every reward so far is 1"),
        ({"features": (0, 0)}, "never changes"),
        ({"features": (1, 99)}, "Element 1 of the observation"),
        ({"action": 5}, "element 1 of the action is stuck at its upper bound"),
        ({"returns": []}, "No episode has ended"),
    ],
)
def test_each_cause_is_named_alone_and_only_after_a_window_of_steps(trouble, cause):
    assert feed(Diagnosis(SPACES), WINDOW - BLOCK, **trouble) == []
    (found,) = feed(Diagnosis(SPACES), WINDOW, **trouble)
    assert cause in found


@pytest.mark.parametrize(
    "habit", [{}, {"reward": 1}, {"reward": -1, "returns": [-200]}, {"features": (1, 0)}]
)
def test_lookalikes_are_left_alone(habit):
    assert feed(Diagnosis(SPACES), 2 * WINDOW, **habit) == []


def test_a_resumed_policy_may_play_perfectly():
    assert feed(Diagnosis(SPACES, is_new=False), WINDOW, reward=1, returns=[500]) == []


def test_a_goal_that_is_never_reached_is_named_at_last_and_a_cause_that_has_gone_is_withdrawn():
    diagnosis = Diagnosis(SPACES)
    assert len(feed(diagnosis, SEARCH, reward=-1, returns=[-200], action=5)) == 2
    assert feed(diagnosis, WINDOW) == []
