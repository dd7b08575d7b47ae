import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.reference import plain_vtrace
from thrust_rl_learner.buffers.returns import normalized, vtrace


def random_steps(seed, size):
    random = np.random.default_rng(seed)
    last = random.random(size) < 0.15
    last[-1] = True
    rewards, values, next_values = random.normal(size=(3, size))
    return rewards, values, next_values, random.lognormal(size=size), last & (random.random(size) < 0.5), last


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@given(
    seed=st.integers(0, 1000),
    size=st.integers(1, 70),
    gamma=st.floats(0, 1),
    lam=st.floats(0, 1),
    rho_max=st.floats(0.5, 3),
    c_max=st.floats(0.5, 1.5),
)
def test_vtrace_equals_a_step_by_step_calculation(convert, seed, size, **settings):
    steps = random_steps(seed, size)
    targets, advantages = vtrace(*map(convert, steps), **settings)
    np.testing.assert_allclose([targets, advantages], plain_vtrace(*steps, **settings), atol=1e-4)


def test_vtrace_on_policy_equals_gae():
    rewards, values, next_values, _, terminated, last = random_steps(1, 40)
    errors = rewards + 0.9 * ~terminated * next_values - values
    gae = [
        sum((0.9 * 0.8) ** k * errors[t + k] for k in range(np.argmax(last[t:]) + 1))
        for t in range(len(errors))
    ]
    targets, advantages = vtrace(
        rewards, values, next_values, np.ones(40), terminated, last, gamma=0.9, lam=0.8
    )
    np.testing.assert_allclose(advantages, gae)
    np.testing.assert_allclose(targets, values + gae)


def test_only_termination_stops_the_bootstrap_and_no_end_lets_the_next_episode_in():
    ones, terminated = np.ones(2), np.array([False, True])
    targets, _ = vtrace(ones, 0 * ones, 10 * ones, ones, terminated, np.ones(2, bool), gamma=0.9, lam=1.0)
    assert targets.tolist() == [10.0, 1.0]


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_advantages_are_normalized_with_the_biased_deviation(convert):
    np.testing.assert_allclose(normalized(convert([1.0, 3.0])), [-1, 1], atol=1e-6)
    assert normalized(convert([2.0])).tolist() == [0.0]
