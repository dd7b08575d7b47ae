import dataclasses

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym_spaces

from support.data import ACTIONS, make_algorithm, make_spaces, shake, snapshot_of
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Snapshot, SnapshotAssembler
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.networks.distributions import squashed_gaussian

OBSERVATIONS = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)


def policy_of(name, action, **settings):
    """Return an algorithm, and its policy after the way through a snapshot file."""
    spaces = make_spaces(action)
    algorithm = make_algorithm(name, spaces, hidden=[8, 8], fast=False, **settings)
    shake(algorithm)
    return algorithm, Policy(Snapshot.parse(snapshot_of(algorithm, spaces).data), seed=0)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("shared_trunk", [False, True])
@pytest.mark.parametrize("action", ACTIONS)
def test_the_numpy_policy_equals_a2cs(action, shared_trunk, activation):
    a2c, policy = policy_of("a2c", action, shared_trunk=shared_trunk, activation=activation)
    space, features = policy.spaces.action, torch.tensor(OBSERVATIONS)
    with torch.no_grad():
        np.testing.assert_allclose(policy.outputs([OBSERVATIONS]), a2c.networks.actor(features), atol=1e-5)
        actions, log_probs = policy.decide([OBSERVATIONS])
        expected, _, _ = a2c.networks(features, torch.tensor(space.to_unit(actions)))
    np.testing.assert_allclose(log_probs, expected - (np.log(0.5 * 4) if space.continuous else 0), atol=1e-4)
    assert (policy.decide([OBSERVATIONS], "greedy")[1] >= log_probs - 1e-6).all()


def test_the_numpy_policy_equals_sacs():
    sac, policy = policy_of("sac", "box", warmup_steps=0)
    noise = torch.tensor(np.random.default_rng(0).standard_normal((50, 2), np.float32))
    for mode, given_noise in ((None, noise), ("greedy", 0 * noise)):
        actions, log_probs = policy.decide([OBSERVATIONS], mode)
        with torch.no_grad():
            unit, expected = squashed_gaussian(sac.networks.actor(torch.tensor(OBSERVATIONS)), given_noise)
        np.testing.assert_allclose(actions, [0.5, 0] + [0.5, 4] * unit.numpy(), atol=1e-5)
        np.testing.assert_allclose(log_probs, expected - np.log(0.5 * 4), atol=1e-4)


def test_sacs_log_standard_deviation_stays_in_its_range():
    actions, log_probs = squashed_gaussian(torch.tensor([[0.0, -50], [0, 50]]), torch.tensor([[1.0], [0.01]]))
    torch.testing.assert_close(actions.atanh().log()[:, 0], torch.tensor([-20, 2 + np.log(0.01)]).float())
    assert log_probs.isfinite().all()


@pytest.mark.parametrize("action", ["discrete", "multi"])
@pytest.mark.parametrize("mode", ["sample", "random"])
def test_actions_come_as_often_as_their_log_probability_says(action, mode):
    _, policy = policy_of("a2c", action)
    actions, log_probs = policy.decide([OBSERVATIONS[:1].repeat(40_000, 0)], mode)
    _, first, counts = np.unique(actions, axis=0, return_index=True, return_counts=True)
    np.testing.assert_allclose(counts / 40_000, np.exp(log_probs[first]), atol=0.01)


def test_sac_warms_up_with_uniform_actions():
    actions, log_probs = policy_of("sac", "box")[1].decide([OBSERVATIONS.repeat(200, 0)])
    np.testing.assert_allclose(
        np.quantile(actions, [0, 0.25, 1], axis=0), [[0, -4], [0.25, -2], [1, 4]], atol=0.15
    )
    np.testing.assert_allclose(log_probs, -np.log(1 * 8), rtol=1e-6)


@pytest.mark.parametrize(
    "space",
    [
        *ACTIONS.values(),
        gym_spaces.Box(-0.1, 0.3, (2, 2), np.float64),
        gym_spaces.Box(-0.1, 0.3, (), np.float16),
        gym_spaces.Box(0, np.inf, (2,)),
        gym_spaces.MultiDiscrete([[2, 3], [4, 5]], np.int32),
    ],
    ids=str,
)
def test_every_action_is_a_member_of_its_space(space):
    _, policy = policy_of("a2c", space)
    assert all(space.contains(policy.act(each, stochastic=True)) for each in OBSERVATIONS)


def test_nested_observations_flatten_by_sorted_key_with_discrete_values_one_hot():
    inner = gym_spaces.Tuple([gym_spaces.MultiDiscrete([2, 3], start=[0, 1]), gym_spaces.MultiBinary(2)])
    items = [
        ("z", gym_spaces.Box(0, 9, (2, 1), np.float64)),
        ("a", gym_spaces.Discrete(3, start=4)),
        ("m", inner),
    ]
    spaces, reordered = (make_spaces(observation=gym_spaces.Dict(each)) for each in (items, items[::-1]))
    leaves = spaces.observation.split({"z": [[7], [8]], "a": 5, "m": ([1, 3], [0, 1])})
    features = spaces.observation.features([leaf[None] for leaf in leaves])
    assert features.tolist() == [[0, 1, 0, 0, 1, 0, 0, 1, 0, 1, 7, 8]]
    assert spaces.difference(reordered) is None
    assert spaces.difference(Spaces.from_json(spaces.to_json())) is None


def test_a_difference_in_spaces_is_named():
    wider = make_spaces(observation=gym_spaces.Box(-1, 2, (4,)))
    assert wider.difference(make_spaces()) == (
        "its observation space has Box(-1, 2, (4,), float32) in place of Box(-inf, inf, (3,), float32)"
    )
    assert "MultiDiscrete([2, 4], start=[5, 0]) in place of Discrete(3, start=-1)" in make_spaces(
        "multi"
    ).difference(make_spaces())


@pytest.mark.parametrize(
    "space",
    [gym_spaces.Text(3), gym_spaces.Tuple([gym_spaces.Text(3)]), gym_spaces.Box(0, 2**40, (1,), np.int64)],
)
def test_an_unsupported_action_space_is_refused(space):
    with pytest.raises(UsageError, match=r"not supported|has over .* choices"):
        make_spaces(space)


def test_an_observation_of_the_wrong_shape_is_explained():
    with pytest.raises(UsageError, match=r"does not fit its space, Box\(-inf, inf, \(3,\)"):
        policy_of("a2c", "discrete")[1].act([1, 2])


def test_no_change_to_a_byte_of_a_snapshot_goes_unnoticed():
    data = policy_of("a2c", "discrete")[1].snapshot.data
    for index in range(len(data)):
        with pytest.raises(FormatError):
            Snapshot.parse(data[:index] + bytes([data[index] ^ 0x41]) + data[index + 1 :])
        with pytest.raises(FormatError):
            Snapshot.parse(data[:index])


def test_a_snapshot_for_other_spaces_is_refused():
    snapshot = policy_of("a2c", "discrete")[1].snapshot
    with pytest.raises(FormatError, match="does not fit"):
        Policy(dataclasses.replace(snapshot, spaces=make_spaces("multi").to_json()))


def test_a_large_snapshot_travels_in_checked_pieces():
    spaces = make_spaces()
    snapshot = snapshot_of(make_algorithm("a2c", spaces, hidden=[800, 800]), spaces)
    pieces, assembler = snapshot.pieces(), SnapshotAssembler()
    assert [assembler.add(piece) for piece in pieces] == [None, None, snapshot.data]
    with pytest.raises(FormatError, match="out of order"):
        [assembler.add(piece) for piece in pieces[::2]]
    pieces[1].data = bytes(len(pieces[1].data))
    with pytest.raises(FormatError, match="checksum"):
        [assembler.add(piece) for piece in pieces]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_observation_that_is_not_finite_gets_an_error(bad):
    _, policy = policy_of("a2c", next(iter(ACTIONS)))
    for call in (policy.act, policy.predict):
        with pytest.raises(UsageError, match="NaN or an infinity"):
            call(np.float32([0, bad, 0]))
