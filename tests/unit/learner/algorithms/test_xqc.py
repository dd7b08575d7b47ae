import copy
import json
import math

import numpy as np
import pytest
import torch

from support.data import (
    assert_same_arrays,
    make_algorithm,
    make_fragment,
    make_spaces,
    shake,
    snapshot_of,
    weights_of,
)
from support.reference import plain_layers, transitions
from thrust_rl_core import archive
from thrust_rl_core.config import load_config
from thrust_rl_core.errors import FormatError
from thrust_rl_learner.algorithms.base import State

SPACES, BINS = make_spaces("box"), 11


def make_xqc(**settings):
    small = {"hidden": [8, 8], "batch_size": 12, "warmup_steps": 4, "replay_size": 99, "value_bins": BINS}
    return make_algorithm("xqc", SPACES, **{"observations": {"scale": False}} | small | settings)


def trained(xqc, seeds, reward_factor=1, sender="one"):
    for seed in seeds:
        fragment = make_fragment(SPACES, seed=seed)
        fragment.columns["reward"] *= reward_factor
        xqc.receive(fragment, sender)
        while not xqc.steps_wanted():
            assert xqc.update()
    return xqc


def plain_critics(weights, network, inputs, batch):
    """Return each twin's probabilities [2, N, bins] for inputs that are normalised as `batch` is."""

    def twin(index):
        x, rest = inputs, batch
        for layer in (None, 0, 1):
            if layer is not None:
                x, rest = (each @ weights[f"{network}.weights.{layer}"][index].T for each in (x, rest))
            mean, deviation = rest.mean(0), (rest.var(0, correction=0) + 1e-5).sqrt()
            x, rest = ((each - mean) / deviation for each in (x, rest))
            if layer is not None:
                x, rest = (
                    (each + weights[f"{network}.biases.{layer}"][index].T).relu() for each in (x, rest)
                )
        return (x @ weights[f"{network}.head"][index].T + weights[f"{network}.head_bias"][index]).softmax(1)

    return torch.stack([twin(0), twin(1)])


def test_an_update_equals_a_plain_calculation():
    xqc, fragment = make_xqc(gamma=0.9, warmup_steps=0, n_steps=1, target_entropy=-1), make_fragment(SPACES)
    shake(xqc)
    xqc.receive(fragment, "one")
    weights = {name: weight.double().requires_grad_() for name, weight in weights_of(xqc).items()}
    frozen = {name: weight.detach() for name, weight in weights.items()}
    random, columns = copy.deepcopy(xqc.random), fragment.columns
    rows = random.integers(16, size=12)
    noises = torch.tensor(random.standard_normal((2, 12, 2), np.float32))
    observations, next_observations = (each[rows] for each in transitions(fragment)[:2])
    edges = torch.linspace(-5, 5, BINS + 1).double()
    centres, temperature = (edges[1:] + edges[:-1]) / 2, frozen["log_temperature"].exp()

    def sample(observations, noise):
        mean, log_std = plain_layers(weights, "online", observations, "relu")[1].chunk(2, 1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
        actions = (drawn := mean + normal.scale * noise).tanh()
        return torch.cat([observations, actions], 1), (normal.log_prob(drawn) - (1 - actions**2).log()).sum(1)

    (own, log_probs), (following, next_log_probs) = map(sample, (observations, next_observations), noises)
    taken = torch.cat([observations, torch.tensor(SPACES.action.to_unit(columns["action"])[rows])], 1)
    both = torch.cat([taken, following]).detach()
    next_q = (plain_critics(frozen, "targets", following, both) @ centres).amin(0)
    discounts = torch.tensor(0.9 * ~columns["terminated"][rows])
    targets = torch.tensor(columns["reward"][rows] / xqc.rewards.scale)
    targets = (targets + discounts * (next_q - temperature * next_log_probs)).detach().clamp(-5, 5)
    wanted = torch.distributions.Normal(targets[:, None], 0.75 * 10 / BINS).cdf(edges).diff()
    predicted = plain_critics(weights, "critics", taken, both)
    value_loss = -(wanted / wanted.sum(1, keepdim=True) * predicted.log()).sum(2).mean()
    policy_loss = (
        temperature * log_probs - (plain_critics(frozen, "critics", own, both) @ centres).amin(0)
    ).mean()
    (value_loss + policy_loss + weights["log_temperature"] * (1 - log_probs.detach().mean())).backward()

    losses = xqc.update()
    assert (losses.value_loss, losses.policy_loss) == pytest.approx(
        (value_loss.item(), policy_loss.item()), 1e-4
    )
    tensors, after = xqc.state().tensors, weights_of(xqc)
    for name in (name for name in weights if not name.startswith(("actor", "targets"))):
        # After one step, Adam's mean is a tenth of the gradient.
        np.testing.assert_allclose(
            10 * tensors[f"adam/{name}/mean"], weights[name].grad, atol=1e-5, rtol=2e-3
        )
        if name.startswith("critics.weights"):
            torch.testing.assert_close(after[name].norm(dim=2), torch.ones(2, 8))
        if name.startswith("critics"):
            lagged, tau = name.replace("critics", "targets"), xqc.config.tau
            torch.testing.assert_close(
                after[lagged], ((1 - tau) * frozen[lagged] + tau * after[name]).float()
            )


def test_the_policy_that_acts_is_a_running_mean_of_the_actor():
    xqc = trained(make_xqc(policy_tau=0.25), [0])
    xqc.receive(make_fragment(SPACES, [1]), "two")
    before = weights_of(xqc)
    xqc.update()
    for name, weight in xqc.actor().weights.items():
        expected = 0.75 * before[f"actor.{name}"] + 0.25 * weights_of(xqc)[f"online.{name}"]
        np.testing.assert_allclose(weight, expected, atol=1e-6)


@pytest.mark.parametrize("factor", [2.0**-14, 2.0**14])
def test_the_size_of_the_rewards_changes_no_weight(factor):
    usual, scaled = (trained(make_xqc(), range(3), each) for each in (1, factor))
    assert_same_arrays(weights_of(scaled), weights_of(usual))


def test_a_fixed_temperature_is_in_the_units_of_the_rewards():
    usual, scaled = (
        trained(make_xqc(learn_temperature=False, temperature=0.25 * factor), range(2), factor)
        for factor in (1, 64)
    )
    for name, weight in usual.actor().weights.items():
        np.testing.assert_allclose(scaled.actor().weights[name], weight, atol=1e-4)
    assert weights_of(usual)["log_temperature"] == pytest.approx(math.log(0.25))


def test_a_loaded_state_continues_bit_for_bit():
    original, restored = trained(make_xqc(), range(3)), make_xqc(seed=1)
    state = original.state()
    restored.load_state(State(json.loads(json.dumps(state.values)), state.tensors))
    assert_same_arrays(*(trained(each, [3], sender="two").state().tensors for each in (original, restored)))


def test_a_classic_policy_can_be_started_from():
    classic = make_algorithm("sac", SPACES, hidden=[8, 8], observations={"scale": False})
    shake(classic)
    xqc = make_xqc()
    xqc.start_from(classic.actor(), classic.state())
    for name, weight in classic.actor().weights.items():
        for network in ("actor", "online"):
            np.testing.assert_array_equal(weights_of(xqc)[f"{network}.{name}"], weight)
    assert trained(xqc, [0]).actor().mode == "sample"


def test_a_loss_that_is_not_finite_leaves_the_weights_as_they_were():
    xqc, fragment = make_xqc(), make_fragment(SPACES)
    fragment.observations[0][:] = np.nan
    xqc.receive(fragment, "one")
    before = weights_of(xqc)
    assert xqc.update() is None
    torch.testing.assert_close(weights_of(xqc), before)


def test_its_snapshots_keep_format_1_for_older_simulators():
    header, _ = archive.unpack(snapshot_of(make_xqc(), SPACES).data, "snapshot")
    assert (header["format"], header["noise_correlation"]) == (1, 0.9 / 2)


def test_settings_and_checkpoints_from_before_the_variants_are_known_as_classic():
    assert load_config({"sac.scale_rewards": True}, environ={}).sac.variant == "classic"
    with pytest.raises(FormatError, match=r"sac\.variant=classic"):
        make_xqc().load_state(make_algorithm("sac", SPACES, hidden=[8, 8]).state())
