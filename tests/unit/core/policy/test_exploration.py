"""Exploration that lasts over several steps: random actions that are held, and correlated noise."""

import numpy as np
import pytest

from support.data import make_algorithm, make_spaces, snapshot_of
from thrust_rl_core.policy.distributions import epsilon_greedy
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Exploration, Snapshot

SPACE = make_spaces("multi").action
COPIES = 20_000
GREEDY = np.tile(SPACE.leaf.low, (COPIES, 1))


def explore(epsilon, state=None, masks=None, seed=0):
    state = np.zeros((COPIES, 3), np.float32) if state is None else state
    return epsilon_greedy(SPACE, Exploration(epsilon, 4), GREEDY, state, masks, np.random.default_rng(seed))


def test_random_actions_begin_with_a_chance_of_epsilon_and_last_by_a_zeta_law():
    actions, log_probs, state = explore(0.5)
    explores = log_probs < 0
    assert explores.mean() == pytest.approx(0.5, abs=0.02)
    np.testing.assert_array_equal(actions[~explores], GREEDY[~explores])
    np.testing.assert_allclose(log_probs[explores], -np.log(8), rtol=1e-6)
    chances = 6 / np.pi**2 / np.array([1, 4, 9])
    shares = np.bincount(state[explores, 0].astype(int)) / explores.sum()
    np.testing.assert_allclose(shares, [*chances, 1 - chances.sum()], atol=0.02)


def test_an_action_is_held_until_its_steps_run_out():
    first, _, state = explore(1)
    for left in range(3):
        holds = state[:, 0] > 0
        assert holds.any(), left
        actions, _, state = explore(0, state)
        np.testing.assert_array_equal(actions, np.where(holds[:, None], first, GREEDY))
    assert not state[:, 0].any()


def test_a_held_action_ends_when_a_mask_rules_it_out():
    masks = np.tile([True, False, True, True, False, False], (COPIES, 1))
    actions, _, _ = explore(0.5, explore(1)[2], masks, seed=1)
    assert set(map(tuple, SPACE.to_unit(actions).tolist())) == {(0, 0), (0, 1)}


@pytest.mark.parametrize("warmup_steps", [0, 10], ids=["the policy", "the warm-up"])
def test_correlated_noise_follows_on_and_leaves_each_step_its_distribution(warmup_steps):
    spaces = make_spaces("box")
    sac = make_algorithm("xqc", spaces, hidden=[8, 8], warmup_steps=warmup_steps, noise_correlation=0.8)
    policy = Policy(Snapshot.parse(snapshot_of(sac, spaces).data), seed=0)
    observations = [np.ones((COPIES, 3), np.float32)]
    first, _, noise = policy.step(observations, None)
    second, log_probs, next_noise = policy.step(observations, noise)
    assert np.corrcoef(noise.ravel(), next_noise.ravel())[0, 1] == pytest.approx(0.8, abs=0.01)
    independent, independent_log_probs = policy.decide(observations)
    shares = [0.05, 0.25, 0.5, 0.75, 0.95]
    for actions in (first, second):
        ours, theirs = (
            np.quantile(spaces.action.to_unit(each), shares, 0) for each in (actions, independent)
        )
        np.testing.assert_allclose(ours, theirs, atol=0.05)
    assert log_probs.mean() == pytest.approx(independent_log_probs.mean(), abs=0.03)
