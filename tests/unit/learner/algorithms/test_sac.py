import copy
import math

import numpy as np
import pytest
import torch
from numpy.random import SeedSequence

from support.data import assert_same_arrays, make_algorithm, make_fragment, make_spaces, shake, weights_of
from support.reference import plain_layers, plain_squashed, transitions
from thrust_rl_learner.networks.q_network import QNetwork, soft_update

SPACES = make_spaces("box")


def make_sac(**settings):
    return make_algorithm(
        "sac",
        SPACES,
        **{"observations": {"scale": False}, "hidden": [8, 8], "batch_size": 12, "warmup_steps": 4}
        | settings,
    )


def flat(network):
    return torch.nn.utils.parameters_to_vector(network.parameters()).detach().clone()


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("hidden", [(16, 8), (8, 8, 8)])
def test_a_q_network_gives_one_number_a_row_and_gradients_reach_the_action(hidden, activation):
    network = QNetwork(3, 2, SeedSequence(0), hidden, activation)
    features, actions = torch.linspace(-1, 1, 15).view(5, 3), torch.ones(5, 2, requires_grad=True)
    q = network(features, actions)
    expected = plain_layers(
        dict(network.named_parameters()), "mlp", torch.cat([features, actions], 1), activation
    )
    torch.testing.assert_close(q, expected[1][:, 0])
    assert network(features[:1], actions[:1]).shape == (1,)
    assert torch.autograd.grad(q.sum(), actions)[0].abs().sum() > 0


@pytest.mark.parametrize("hidden", [(8,), (8, 8, 8, 8)])
def test_a_q_network_has_two_or_three_hidden_layers(hidden):
    with pytest.raises(ValueError, match="two or three"):
        QNetwork(3, 2, SeedSequence(0), hidden)


def test_orthogonal_weights_have_their_gains():
    first, second, head = (
        layer.weight for layer in QNetwork(3, 2, SeedSequence(0), init="orthogonal").mlp.layers
    )
    torch.testing.assert_close(first.T @ first, 2 * torch.eye(5))
    torch.testing.assert_close(second @ second.T, 2 * torch.eye(256))
    assert head.norm().item() == pytest.approx(0.01)


def test_kaiming_weights_fill_their_bound():
    for layer in QNetwork(3, 2, SeedSequence(0), init="kaiming").mlp.layers:
        bound = 1 / math.sqrt(layer.weight.shape[1])
        assert 0.95 * bound < layer.weight.abs().max() <= bound


@pytest.mark.parametrize("init", ["kaiming", "orthogonal"])
def test_a_seed_alone_fixes_the_weights_and_leaves_the_global_state_alone(init):
    torch.manual_seed(1)
    first = make_sac(fast=False, init=init)
    state = torch.manual_seed(2).get_state()
    assert_same_arrays(weights_of(first), weights_of(make_sac(fast=False, init=init)))
    assert torch.equal(torch.get_rng_state(), state)
    other = weights_of(make_sac(fast=False, init=init, seed=1))
    assert not any(
        torch.equal(each, other[name]) for name, each in weights_of(first).items() if "weight" in name
    )


def test_twins_and_layers_differ_and_targets_start_as_copies():
    networks = make_sac(hidden=[8, 8, 8], fast=False).networks
    first, second = networks.critics
    assert not torch.equal(flat(first), flat(second))
    assert not torch.equal(first.mlp.layers[1].weight, first.mlp.layers[2].weight)
    assert torch.equal(flat(networks.targets), flat(networks.critics))


@pytest.mark.parametrize("tau", [0, 0.005, 0.7, 1])
def test_a_soft_update_mixes_every_parameter(tau):
    target, online = (QNetwork(3, 2, SeedSequence(seed), (8, 8)) for seed in (0, 1))
    old, new = flat(target), flat(online)
    soft_update(target, online, tau)
    torch.testing.assert_close(
        flat(target), tau * new + (1 - tau) * old, rtol=0, atol=0 if tau in (0, 1) else 1e-7
    )
    assert torch.equal(flat(online), new)


@pytest.mark.parametrize("tau", [-0.1, 1.1, math.nan])
def test_tau_outside_the_unit_interval_is_an_error(tau):
    network = QNetwork(3, 2, SeedSequence(0), (8, 8))
    with pytest.raises(ValueError, match="tau"):
        soft_update(network, network, tau)


@pytest.mark.parametrize("learn_temperature", [True, False])
@pytest.mark.parametrize("fast", [False, True])
def test_updates_equal_a_plain_calculation(learn_temperature, fast):
    sac = make_sac(
        fast=fast, learn_temperature=learn_temperature, lr=0.01, critic_lr_ratio=2, temperature_lr_ratio=3
    )
    assert weights_of(sac)["log_temperature"].exp().item() == pytest.approx(0.2)
    shake(sac, size=0.2)
    fragment, config, random = make_fragment(SPACES), sac.config, copy.deepcopy(sac.random)
    sac.receive(fragment, "one")
    weights = {name: weight.double().requires_grad_() for name, weight in weights_of(sac).items()}
    optimisers = {
        part: torch.optim.Adam([weight for name, weight in weights.items() if name.startswith(part)], lr)
        for part, lr in (("actor", 0.01), ("critics", 0.02), ("log_temperature", 0.03))
    }

    def descend(part, loss):
        optimisers[part].zero_grad()
        loss.backward()
        optimisers[part].step()

    def q(part, x, actions):
        inputs = torch.cat([x, actions], 1)
        return [plain_layers(weights, f"{part}.{twin}.mlp", inputs, "relu")[1][:, 0] for twin in (0, 1)]

    def act(x, noise):
        return plain_squashed(plain_layers(weights, "actor", x, "relu")[1], noise)

    for _ in range(4):
        losses = sac.update()
        chosen, noise = (
            random.integers(16, size=12),
            torch.tensor(random.standard_normal((2, 12, 2), np.float32)),
        )
        x, next_x = (each[chosen] for each in transitions(fragment)[:2])
        actions, rewards, terminated = (
            torch.tensor(fragment.columns[name][chosen]).double()
            for name in ("action", "reward", "terminated")
        )
        actions = (actions - torch.tensor([0.5, 0])) / torch.tensor([0.5, 4])
        alpha = weights["log_temperature"].exp().item()

        next_actions, next_log_probs = act(next_x, noise[0])
        future = torch.minimum(*q("targets", next_x, next_actions)) - alpha * next_log_probs
        target = (rewards + config.gamma * (1 - terminated) * future).detach()
        value_loss = sum(((each - target) ** 2).mean() for each in q("critics", x, actions)) / 2
        descend("critics", value_loss)
        own_actions, log_probs = act(x, noise[1])
        policy_loss = (alpha * log_probs - torch.minimum(*q("critics", x, own_actions))).mean()
        descend("actor", policy_loss)
        if learn_temperature:
            descend("log_temperature", -(weights["log_temperature"] * (log_probs.detach() - 2)).mean())
        for name in [name for name in weights if name.startswith("targets")]:
            online = weights[name.replace("targets", "critics")]
            weights[name] = (config.tau * online + (1 - config.tau) * weights[name]).detach()

        expected = [value_loss.item(), policy_loss.item(), -log_probs.mean().item(), alpha]
        assert [
            losses.value_loss,
            losses.policy_loss,
            losses.entropy,
            losses.extras["temperature"],
        ] == pytest.approx(expected, rel=1e-3)
        for name, weight in weights_of(sac).items():
            torch.testing.assert_close(weight, weights[name].float(), atol=1e-4, rtol=0, msg=name)


@pytest.mark.parametrize("ratio", [0.1, 1 / 3, 1, 2.5])
def test_updates_keep_their_ratio_to_the_steps_after_the_warm_up(ratio):
    sac, steps, updates = make_sac(updates_per_step=ratio, warmup_steps=10), 0, 0
    for length in (3, 7, 1, 2, 17, 10):
        assert sac.actor().mode == ("sample" if updates else "random")
        sac.receive(make_fragment(SPACES, (length,)), "one")
        steps += length
        while not sac.steps_wanted():
            sac.update()
            updates += 1
        assert updates == math.floor(max(0, steps - 10) * ratio + 1e-9)
        assert sac.backlog() < sac.flow.batch


@pytest.mark.parametrize("fast", [False, True])
def test_a_loss_that_is_not_finite_changes_no_weight(fast):
    sac, fragment = make_sac(fast=fast, scale_rewards=False), make_fragment(SPACES)
    fragment.columns["reward"][:] = 3e38
    sac.receive(fragment, "one")
    before = sac.state().tensors
    assert sac.update() is None
    assert_same_arrays(sac.state().tensors, before)


def test_the_classic_preset_is_the_textbook():
    sac = make_algorithm("sac", SPACES, preset="classic")
    config = sac.config
    assert (config.lr, config.gamma, config.tau, config.batch_size, config.hidden) == (
        3e-4,
        0.99,
        0.005,
        256,
        [256] * 2,
    )
    assert (config.replay_size, config.warmup_steps, config.updates_per_step, sac._target_entropy) == (
        1e6,
        1000,
        1,
        -2,
    )
