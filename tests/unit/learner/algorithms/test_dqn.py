import copy
import dataclasses
import json

import numpy as np
import onnxruntime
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
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.onnx_export import to_onnx
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_learner.algorithms.base import State

BINS = 11
each_action = pytest.mark.parametrize("action", ["discrete", "multi", "binary"])


def make_dqn(spaces, **settings):
    small = {"hidden": [8, 8], "batch_size": 12, "warmup_steps": 4, "replay_size": 99, "value_bins": BINS}
    return make_algorithm("dqn", spaces, **{"observations": {"scale": False}} | small | settings)


def trained(dqn, spaces, seeds, reward_factor=1):
    for seed in seeds:
        fragment = make_fragment(spaces, seed=seed, masked=True)
        fragment.columns["reward"] *= reward_factor
        dqn.receive(fragment, "one")
        while not dqn.steps_wanted():
            assert dqn.update()
    return dqn


def plain_histograms(weights, network, observations):
    """Return the probabilities [B, choices, bins] of a dueling network."""
    streams = plain_layers(weights, f"{network}.1", observations, "relu")[1].view(len(observations), -1, BINS)
    return (streams[:, :1] + streams[:, 1:] - streams[:, 1:].mean(1, keepdim=True)).softmax(2)


@each_action
def test_an_update_equals_a_plain_calculation(action):
    spaces = make_spaces(action)
    dqn, fragment = make_dqn(spaces, gamma=0.9, warmup_steps=0), make_fragment(spaces, masked=True)
    shake(dqn)
    dqn.receive(fragment, "one")
    weights = {name: weight.double().requires_grad_() for name, weight in weights_of(dqn).items()}
    chosen, columns = copy.deepcopy(dqn.random).integers(16, size=12), fragment.columns
    observations, next_observations, last = transitions(fragment)
    edges = torch.linspace(-5, 5, BINS + 1).double()
    centres, losses = (edges[1:] + edges[:-1]) / 2, []
    parts = np.split(np.arange(spaces.action.mask_width), spaces.action.mask_starts[1:])
    for step in chosen:
        end = next(each for each in range(step, step + 3) if last[each] or each == step + 2)
        target = sum(0.9 ** (each - step) * columns["reward"][each] for each in range(step, end + 1))
        target /= dqn.rewards.scale
        if not columns["terminated"][end]:
            online, lagged = (
                plain_histograms(weights, name, next_observations[[end]])[0] @ centres
                for name in ("online", "target")
            )
            mask = columns["action_mask"][end if last[end] else end + 1]
            best = [max(part[mask[part]], key=lambda choice: online[choice]) for part in parts]
            target += 0.9 ** (end + 1 - step) * lagged[best].mean().item()
        wanted = (
            torch.distributions.Normal(min(max(float(target), -5), 5), 0.75 * 10 / BINS).cdf(edges).diff()
        )
        taken = spaces.action.to_unit(columns["action"])[step] + spaces.action.mask_starts
        predicted = plain_histograms(weights, "online", observations[[step]])[0, taken]
        losses.append(-(wanted / wanted.sum() * predicted.log()).sum(1).mean())
    loss = torch.stack(losses).mean()
    loss.backward()

    assert dqn.update().value_loss == pytest.approx(loss.item(), rel=1e-4)
    tensors, after = dqn.state().tensors, weights_of(dqn)
    for name in (name for name in weights if name.startswith("online")):
        # After one step, Adam's mean is a tenth of the gradient.
        np.testing.assert_allclose(
            10 * tensors[f"adam/{name}/mean"], weights[name].grad, atol=1e-5, rtol=1e-3
        )
        lagged = name.replace("online", "target")
        torch.testing.assert_close(after[lagged], (0.98 * weights[lagged] + 0.02 * after[name]).float())


@each_action
def test_the_snapshot_and_its_export_take_the_open_choices_of_highest_value(action):
    spaces = make_spaces(action)
    dqn, fragment = make_dqn(spaces, policy_tau=1), make_fragment(spaces, seed=9, masked=True)
    shake(dqn)
    snapshot = dataclasses.replace(snapshot_of(trained(dqn, spaces, [0]), spaces), masked=True)
    policy = Policy(Snapshot.parse(snapshot.data))
    observations, masks = fragment.observations[0][:16], fragment.columns["action_mask"]
    values = (
        plain_histograms(weights_of(dqn), "online", torch.tensor(observations)) @ torch.arange(11.0)
    ).numpy()
    np.testing.assert_allclose(policy.outputs([observations]), values, atol=1e-4)
    parts = np.split(np.where(masks, values, -1), spaces.action.mask_starts[1:], axis=1)
    expected = spaces.action.from_unit(np.stack([part.argmax(1) for part in parts], 1))
    np.testing.assert_array_equal(policy.decide([observations], "greedy", masks)[0], expected)
    model = onnxruntime.InferenceSession(to_onnx(policy))
    (exported,) = model.run(None, {"observation": observations, "action_mask": masks})
    np.testing.assert_array_equal(exported, spaces.action.for_environment(expected))


@pytest.mark.parametrize("factor", [2.0**-14, 2.0**14])
def test_the_size_of_the_rewards_changes_no_weight(factor):
    spaces = make_spaces()
    usual, scaled = (trained(make_dqn(spaces), spaces, range(3), each) for each in (1, factor))
    assert_same_arrays(weights_of(scaled), weights_of(usual))


def test_a_loaded_state_continues_bit_for_bit():
    spaces = make_spaces("multi")
    original, restored = trained(make_dqn(spaces), spaces, range(3)), make_dqn(spaces, seed=1)
    state = original.state()
    restored.load_state(State(json.loads(json.dumps(state.values)), state.tensors))
    for dqn in (original, restored):  # another sender's, since a state does not hold episodes in progress
        dqn.receive(make_fragment(spaces, seed=3), "two")
        assert dqn.update()
    assert_same_arrays(restored.state().tensors, original.state().tensors)
    assert restored.actor().exploration == original.actor().exploration


def test_starting_from_a_snapshot_gives_the_q_network_its_values_and_skips_the_random_steps():
    spaces = make_spaces()
    earlier, dqn = make_dqn(spaces), make_dqn(spaces, seed=1)
    shake(earlier)
    dqn.start_from(earlier.actor(), None)
    observations = make_fragment(spaces).observations
    for network in ("online", "target"):
        values = plain_histograms(weights_of(dqn), network, torch.tensor(observations[0])) @ torch.arange(
            11.0
        )
        np.testing.assert_allclose(
            values, Policy(snapshot_of(earlier, spaces)).outputs(observations), atol=1e-4
        )
    assert (earlier.actor().exploration.epsilon, dqn.actor().exploration.epsilon) == (1, 0.3)


def test_epsilon_falls_to_its_floor():
    spaces = make_spaces()
    dqn = make_dqn(spaces, epsilon_steps=24)
    epsilons = [trained(dqn, spaces, [seed]).actor().exploration.epsilon for seed in range(2)]
    assert epsilons == pytest.approx([0.15, 0.02])


def test_a_loss_that_is_not_finite_changes_nothing():
    spaces = make_spaces()
    dqn, fragment = make_dqn(spaces), make_fragment(spaces)
    fragment.observations[0][:] = np.nan
    dqn.receive(fragment, "one")
    before = weights_of(dqn)
    assert dqn.update() is None
    assert_same_arrays(weights_of(dqn), before)


def test_only_a_snapshot_that_needs_it_has_format_2():
    spaces = make_spaces()
    snapshots = [snapshot_of(each, spaces) for each in (make_algorithm("a2c", spaces), make_dqn(spaces))]
    assert [archive.unpack(each.data, "snapshot")[0]["format"] for each in snapshots] == [1, 2]


@pytest.mark.parametrize(("flag", "largest"), [("truncated", 100), ("terminated", 100 * (1 - 0.99**3))])
def test_the_histogram_has_room_for_the_value_beyond_a_time_limit(flag, largest):
    spaces = make_spaces()
    dqn, fragment = make_dqn(spaces), make_fragment(spaces, [3])
    fragment.columns["reward"][:], fragment.columns[flag][-1] = 1, True
    dqn.receive(fragment, "one")
    assert dqn.rewards.tensors()["scaling/returns/largest"] == pytest.approx(largest)
    assert largest / dqn.rewards.scale <= 5.0001


@pytest.mark.parametrize(("setting", "holds"), [(None, [200, 8, 200]), (30, [30, 30, 30])])
def test_random_actions_are_held_long_only_while_rewards_give_no_guidance(setting, holds):
    spaces = make_spaces()
    dqn = make_algorithm("dqn", spaces, replay_size=5000, max_repeat=setting)
    dense, sparse = make_fragment(spaces, [1000]), make_fragment(spaces, [1000])
    sparse.columns["reward"][10:] = -1
    seen = [dqn.actor().exploration.max_repeat]
    for sender, fragment in enumerate((dense, sparse)):
        dqn.receive(fragment, str(sender))
        seen.append(dqn.actor().exploration.max_repeat)
    assert seen == holds
