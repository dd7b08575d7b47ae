import copy
import dataclasses
import logging

import numpy as np
import pytest
import torch

from support.data import (
    ACTIONS,
    assert_same_arrays,
    make_algorithm,
    make_fragment,
    make_spaces,
    shake,
    weights_of,
)
from support.reference import plain_layers, plain_policy, plain_vtrace, transitions
from thrust_rl_core.config import EntropyGuardConfig
from thrust_rl_core.errors import EntropyCollapse
from thrust_rl_learner.algorithms.common.on_policy import EntropyGuard

VARIANTS = {
    "default": {},
    "classic": {"preset": "classic"},
    "other": {
        "activation": "relu",
        "normalize_advantages": False,
        "rho_max": 2,
        "c_max": 0.7,
        "hidden": [8, 6, 4],
    },
}


def make_a2c(spaces, name="a2c", **settings):
    algorithm = make_algorithm(name, spaces, **{"batch_size": 16, "hidden": [8, 8]} | settings)
    shake(algorithm)
    return algorithm


def plain_optimiser(algorithm):
    """Return a copy of the weights, torch's Adam on them, and the groups that are clipped together."""
    config = algorithm.config
    weights = {name: weight.double().requires_grad_() for name, weight in weights_of(algorithm).items()}
    actor, critic = (
        [w for name, w in weights.items() if name.startswith(part)] for part in ("actor", "critic")
    )
    groups = [(actor + critic, 1)] if config.shared_trunk else [(actor, 1), (critic, config.critic_lr_ratio)]
    optimiser = torch.optim.Adam(
        [{"params": group, "lr": config.lr * ratio} for group, ratio in groups],
        betas=(config.adam_beta1, config.adam_beta2),
        eps=config.adam_eps,
    )
    return weights, optimiser, [group for group, _ in groups]


def plain_pass(config, spaces, weights, fragment, earlier):
    """Return the log-probabilities, entropies, values, targets, advantages and ratios of a fragment."""
    observations, next_observations, last = transitions(fragment)
    if earlier:  # fragments whose observations give the scaling
        seen = torch.cat([transitions(each)[0] for each in earlier])
        mean, std = seen.mean(0), seen.std(0, correction=0).clamp(min=1)
        observations, next_observations = (observations - mean) / std, (next_observations - mean) / std
    columns = fragment.columns

    def run(x):
        hidden, outputs = plain_layers(weights, "actor", x, config.activation)
        return outputs, plain_layers(
            weights, "critic", hidden if config.shared_trunk else x, config.activation
        )[1]

    outputs, values = run(observations)
    log_probs, entropy = plain_policy(
        spaces,
        outputs,
        weights.get("actor.log_std"),
        torch.tensor(columns["action"]),
        columns.get("action_mask"),
    )
    ratios = np.exp(log_probs.detach().numpy() - columns["log_prob"])
    targets, advantages = plain_vtrace(
        columns["reward"],
        values[:, 0].tolist(),
        run(next_observations)[1][:, 0].tolist(),
        ratios if config.vtrace else np.ones(len(ratios)),
        columns["terminated"],
        last,
        gamma=config.gamma,
        lam=config.gae_lambda,
        rho_max=config.rho_max,
        c_max=config.c_max,
    )
    if config.normalize_advantages:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    if spaces.action.continuous:  # the loss is stated for actions scaled to [-1, 1]
        log_probs = log_probs + np.log(0.5 * 4)
    return log_probs, entropy, values[:, 0], torch.tensor(targets), torch.tensor(advantages), ratios


def plain_losses(config, *arguments):
    log_probs, entropy, values, targets, advantages, ratios = plain_pass(config, *arguments)
    policy_loss = -(log_probs * advantages).mean()
    value_loss = ((values - targets) ** 2).mean()
    total = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy.mean()
    return total, policy_loss, value_loss, entropy.mean(), np.mean(ratios - 1 - np.log(ratios))


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("action", ACTIONS)
def test_updates_equal_a_plain_calculation_with_torchs_adam_and_clipping(action, variant, fast):
    spaces = make_spaces(action)
    a2c = make_a2c(spaces, fast=fast, scale_returns=False, **VARIANTS[variant])
    config, (weights, optimiser, groups) = a2c.config, plain_optimiser(a2c)
    norms, earlier = [], []
    for seed in range(4):
        fragment = make_fragment(spaces, seed=seed, masked=seed % 2)
        a2c.receive(fragment, "one")
        losses = a2c.update()

        expected = plain_losses(config, spaces, weights, fragment, earlier)
        earlier += [] if variant == "classic" else [fragment]
        optimiser.zero_grad()
        expected[0].backward()
        norms += [torch.nn.utils.clip_grad_norm_(group, config.max_grad_norm) for group in groups]
        optimiser.step()
        assert dataclasses.astuple(losses)[:5] == pytest.approx(
            [each.item() for each in expected], rel=1e-3, abs=1e-5
        )
        for name, weight in weights_of(a2c).items():
            torch.testing.assert_close(weight, weights[name].float(), atol=2e-5, rtol=0, msg=name)
    assert max(norms) > config.max_grad_norm, "the clip never took effect"


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("action", ACTIONS)
def test_the_gradient_by_hand_equals_autograds(action, variant):
    spaces, results = make_spaces(action), []
    for fast in (True, False):
        a2c = make_a2c(spaces, fast=fast, entropy_coef=0.3, max_grad_norm=1e9, **VARIANTS[variant])
        if action == "box":
            a2c.model_state.weights["actor.log_std"][0] = 2.5  # beyond its range, where the gradient is 0
        a2c.receive(make_fragment(spaces, masked=True), "one")
        figures, share = a2c.update().figures(), 1 - a2c.config.adam_beta1
        means = {name: each / share for name, each in a2c.state().tensors.items() if name.endswith("/mean")}
        results.append((figures, means))  # after one step, Adam's first moment is a share of the gradient
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("shared_trunk", [False, True])
@pytest.mark.parametrize("action", ACTIONS)
def test_ppo_equals_a_plain_calculation_of_the_clipped_objective(action, shared_trunk, fast):
    spaces, settings = make_spaces(action), {"epochs": 3, "minibatch_size": 6, "clip_range": 0.05, "lr": 0.01}
    ppo = make_a2c(spaces, "ppo", fast=fast, scale_returns=False, shared_trunk=shared_trunk, **settings)
    config, (weights, optimiser, groups), random = (
        ppo.config,
        plain_optimiser(ppo),
        copy.deepcopy(ppo._shuffler),
    )
    fragment = make_fragment(spaces, masked=True)
    ppo.receive(fragment, "one")
    losses = ppo.update()

    before, _, _, targets, advantages, _ = plain_pass(config, spaces, weights, fragment, [])
    totals, clipped = [], []
    for rows in (rows for _ in range(3) for rows in np.array_split(random.permutation(16), 3)):
        log_probs, entropy, values, *_ = plain_pass(config, spaces, weights, fragment, [])
        ratios = (log_probs - before.detach()).exp()
        gains = torch.minimum(ratios * advantages, ratios.clamp(0.95, 1.05) * advantages)
        total = (config.value_coef * (values - targets) ** 2 - gains - config.entropy_coef * entropy)[
            rows
        ].mean()
        optimiser.zero_grad()
        total.backward()
        for group in groups:
            torch.nn.utils.clip_grad_norm_(group, config.max_grad_norm)
        optimiser.step()
        totals.append(total.item())
        clipped.append(((ratios[rows] - 1).abs() > 0.05).double().mean().item())
    assert losses.total_loss == pytest.approx(np.mean(totals), rel=1e-3)
    assert losses.extras["clip_fraction"] == pytest.approx(np.mean(clipped))
    assert np.mean(clipped) > 0.1, "the clip never took effect"
    for name, weight in weights_of(ppo).items():
        torch.testing.assert_close(weight, weights[name].float(), atol=1e-4, rtol=0, msg=name)


def test_a_batch_is_one_gradient_step_on_exactly_the_batch_size():
    spaces = make_spaces()
    a2c = make_a2c(spaces, batch_size=20)
    a2c.receive(make_fragment(spaces), "one")
    assert a2c.steps_wanted() == 4
    a2c.receive(make_fragment(spaces), "two")
    a2c.update()
    assert (a2c.backlog(), a2c.state().tensors["adam/actor/steps"]) == (12, 1)


def test_steps_older_than_the_lag_limit_are_dropped_and_counted_by_sender():
    spaces = make_spaces()
    a2c = make_a2c(spaces, max_policy_lag=2)
    a2c.receive(make_fragment(spaces, version=7), "slow")
    a2c.receive(make_fragment(spaces, version=np.repeat([7, 8], [3, 13])), "mixed")
    a2c.receive(make_fragment(spaces, version=10), "fast")
    assert a2c.drop_stale(9) == {}
    assert a2c.drop_stale(10) == {"slow": 16, "mixed": 3}
    assert a2c.backlog() == 29


@pytest.mark.parametrize("fast", [False, True])
def test_the_return_scale_follows_the_rewards_and_changes_no_value(fast):
    spaces = make_spaces()
    scaled, fixed = make_a2c(spaces, fast=fast), make_a2c(spaces, fast=fast, scale_returns=False)
    fragment = make_fragment(spaces)
    signs = np.sign(fragment.columns["reward"])
    for a2c, size in ((scaled, 1000), (fixed, 1)):  # the first rewards are the unit
        a2c.receive(fragment.with_rewards(size * signs), "one")
        a2c.update()
    features = torch.tensor(fragment.observations[0])
    assert 100 < scaled.return_scale < 2000
    assert abs(scaled.return_scale - 1000) > 10
    ours, theirs = (plain_layers(weights_of(a2c), "critic", features, "tanh")[1] for a2c in (scaled, fixed))
    torch.testing.assert_close(ours * scaled.return_scale / 1000, theirs)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("name", ["a2c", "ppo"])
def test_a_loss_that_is_not_finite_changes_nothing(name, fast):
    spaces = make_spaces()
    a2c, fragment = (
        make_a2c(spaces, name, fast=fast, **({"minibatch_size": 8} if name == "ppo" else {})),
        make_fragment(spaces),
    )
    fragment.columns["reward"][3] = 3e38
    before = a2c.state()
    a2c.receive(fragment, "one")
    assert a2c.update() is None
    assert a2c.state().values | {"random": 0} == before.values | {"random": 0}
    assert_same_arrays(a2c.state().tensors, before.tensors)


def test_a_collapse_is_low_entropy_for_the_patience_in_a_row():
    guard = EntropyGuard(EntropyGuardConfig(response="stop"))
    assert not any(guard.observe(entropy) for entropy in (0.01, 0.04, 0.05, 0.01, 0.01))
    assert isinstance(guard.observe(0.049), EntropyCollapse)


def test_the_default_guard_warns_once(caplog):
    guard = EntropyGuard(EntropyGuardConfig())
    with caplog.at_level(logging.WARNING):
        assert not any(guard.observe(0.0) for _ in range(10))
    assert [message[:16] for message in caplog.messages] == ["entropy collapse"]


@pytest.mark.parametrize(("action", "alarmed"), [("discrete", True), ("box", False)])
def test_the_guard_watches_discrete_actions_only(action, alarmed):
    spaces = make_spaces(action)
    a2c = make_a2c(spaces, entropy_guard={"threshold": 100, "patience": 1, "response": "stop"})
    a2c.receive(make_fragment(spaces), "one")
    a2c.update()
    assert (a2c.alarm() is not None) == alarmed


def test_the_classic_preset_is_the_textbook():
    a2c = make_algorithm("a2c", make_spaces(), preset="classic")
    config, weights = a2c.config, weights_of(a2c)
    assert (config.lr, config.gamma, config.gae_lambda, config.value_coef) == (7e-4, 0.99, 1, 0.5)
    assert (config.entropy_coef, config.total_envs, config.batch_size, config.max_grad_norm) == (
        0.01,
        16,
        80,
        0.5,
    )
    assert (config.vtrace, config.normalize_advantages, config.entropy_guard.response) == (
        False,
        True,
        "stop",
    )
    assert (a2c.flow.lock_step, a2c.flow.budget, len(a2c.model_state.optimisers)) == (True, 80, 1)
    trunk, head = weights["actor.layers.1.weight"], weights["actor.layers.2.weight"]
    torch.testing.assert_close(trunk @ trunk.T, 2 * torch.eye(64))
    torch.testing.assert_close(head @ head.T, 1e-4 * torch.eye(3), atol=1e-8, rtol=0)
    assert [name for name in weights if "critic" in name] == [
        "critic.layers.0.bias",
        "critic.layers.0.weight",
    ]
