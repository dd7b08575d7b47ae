"""Scaling that survives real sensors."""

import numpy as np
import pytest
from gymnasium import spaces

from support.data import assert_same_arrays, make_algorithm, make_fragment, make_spaces, weights_of
from thrust_rl_core.policy.memory import History
from thrust_rl_core.spaces.from_gymnasium import spaces_from
from thrust_rl_learner.buffers.moments import RobustMoments
from thrust_rl_learner.buffers.normalization import ObservationScaler


def moments_of(rows, block, resume_at=None):
    moments = RobustMoments(rows.shape[1])
    for start in range(0, len(rows), block):
        if start == resume_at:
            saved, moments = moments.tensors("x"), RobustMoments(rows.shape[1])
            moments.load("x", saved)
        moments.add(rows[start : start + block].astype(np.float32))
    return moments


@pytest.mark.parametrize("block", [1, 250])
@pytest.mark.parametrize(("code", "share"), [(-(2.0**30), 0.001), (9999, 0.2), (3e38, 0.01)])
def test_a_code_for_no_value_leaves_the_scale_of_the_readings(block, code, share):
    random = np.random.default_rng(0)
    readings = np.column_stack([random.normal(20, 2, 1500), random.random(1500) < 0.3])
    rows = np.where(random.random(readings.shape) < share, code, readings)
    rows[[0, 1000]] = code  # the first reading of all, and the first after a resume
    moments = moments_of(rows, block, resume_at=1000)
    np.testing.assert_allclose(moments.mean, readings.mean(0), atol=0.1)
    np.testing.assert_allclose(moments.variance**0.5, readings.std(0), rtol=0.15)


def test_rare_events_wide_tails_and_a_feature_that_wakes_up_are_no_outliers():
    random = np.random.default_rng(0)
    late = np.where(np.arange(3000) < 1000, 0, random.normal(500, 100, 3000))
    rows = np.column_stack([np.arange(3000) % 700 == 699, random.exponential(1, 3000), late])
    moments = moments_of(rows, 10)
    np.testing.assert_allclose([moments.mean, moments.variance], [rows.mean(0), rows.var(0)], rtol=1e-4)


BOARD = spaces_from(spaces.Box(0, 255, (8, 8), np.uint8), spaces.Discrete(2))


def board_scaler(steps=0):
    return ObservationScaler(BOARD.observation, True, True, history=History(BOARD, steps))


def test_a_dim_image_goes_by_its_values_through_a_resume_until_it_is_bright():
    scaler, resumed, started, old = (board_scaler() for _ in range(4))
    board = np.eye(8, dtype=np.uint8).reshape(1, -1)
    scaler.observe(2 * board)
    resumed.load(scaler.tensors())
    started.start_from(scaler.scaling)
    old.load({})  # as a checkpoint of release 0.1.0
    old.observe(2 * board)
    assert [each(board).max() for each in (scaler, resumed, started)] == [0.5] * 3
    scaler.observe(200 * board)
    assert scaler(board).max() == old(board).max() == np.float32(1 / 255)
    assert not scaler.learns


def test_so_do_the_earlier_frames_of_a_history():
    scaler, row = board_scaler(1), np.float32([[*np.eye(8).ravel(), *np.eye(8).ravel(), 0, 1]])
    scaler.observe(row)
    np.testing.assert_array_equal(scaler(row), row)


@pytest.mark.parametrize("algo", ["a2c", "ppo"])
@pytest.mark.parametrize("factor", [2.0**-40, 2.0**20])
def test_the_size_of_rewards_changes_no_weight(algo, factor):
    def trained(factor):
        algorithm = make_algorithm(algo, make_spaces(), batch_size=16, trace_length=1, max_policy_lag=99)
        for seed in range(4):  # the first batch has no reward at all
            fragment = make_fragment(make_spaces(), seed=seed)
            fragment.columns["reward"] *= factor * (seed > 0)
            algorithm.receive(fragment, "one")
            assert algorithm.update()
        return weights_of(algorithm)

    assert_same_arrays(trained(factor), trained(1))


def test_real_rewards_after_vanishing_ones_are_learned_from():
    algorithm = make_algorithm("a2c", make_spaces(), batch_size=16, trace_length=1, max_policy_lag=99)
    for size in (1e-28, 1.0):
        algorithm.receive(make_fragment(make_spaces()).with_rewards(np.full(16, size)), "one")
        assert algorithm.update()
        assert 0.1 < algorithm.return_scale / size < 10
