"""The simulator, the learner, a loaded policy and ONNX Runtime compute one policy, over whole episodes."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

from support import hidden
from support.commands import HIDDEN
from support.data import make_algorithm, shake, snapshot_of, transitions_of
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.onnx_export import to_onnx
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.spaces.masks import flat_mask
from thrust_rl_core.v1.learner_pb2 import Role, Welcome
from thrust_rl_simulator.rollout.runner import RolloutRunner

GRU, HISTORY = {"kind": "gru", "size": 8, "steps": 4}, {"kind": "history", "steps": 3}
PANEL, CHOICES = EnvironmentSpec(f"{HIDDEN}:Panel"), EnvironmentSpec(f"{HIDDEN}:Panel", {"continuous": False})
STEPS = 60


def play(spec, name, memory, cut_every=1, greedy=False, **settings):
    """Return a shaken algorithm that has received its own steps, with its snapshot and the fragments."""
    runner = RolloutRunner(spec)
    runner.begin(Welcome(copies=3, roles=[Role(pattern="*", policy_id="default")]))
    spaces = next(iter(runner.agents.values()))
    algorithm = make_algorithm(name, spaces, memory=memory, hidden=[16, 16], **settings)
    shake(algorithm)
    width = algorithm.model_state.scaler.scaling.mean.size
    algorithm.model_state.scaler.observe(np.random.default_rng(0).normal(1, 2, (50, width)).astype("f"))
    snapshot, fragments = snapshot_of(algorithm, spaces), []
    if name in ("xqc", "dqn"):  # past its warm-up
        snapshot = replace(snapshot, actor=replace(snapshot.actor, mode="greedy" if greedy else "sample"))
    for step in range(1, STEPS + 1):
        runner.step({"default": replace(snapshot)})  # a new snapshot at every step
        if step % cut_every == 0:
            fragments += [chunk.fragment for chunk in runner.cut()]
    return algorithm, snapshot, fragments


@pytest.mark.parametrize("cut_every", [1, 20])
@pytest.mark.parametrize("memory", [None, GRU, HISTORY], ids=["none", "gru", "history"])
@pytest.mark.parametrize("spec", [PANEL, EnvironmentSpec(f"{HIDDEN}:Cues", {"delay": 9})], ids=["one", "two"])
def test_the_learner_finds_the_probabilities_with_which_the_simulator_acted(spec, memory, cut_every):
    a2c, _, fragments = play(spec, "a2c", memory, cut_every, fast=False, batch_size=32, trace_length=6)
    batches = 0
    for fragment in fragments:
        a2c.receive(fragment, "one")
        while not a2c.steps_wanted():
            steps, batches = a2c._upload(a2c._queue.take()), batches + 1
            log_probs, _, _ = a2c._forward(steps, slice(None))
            np.testing.assert_allclose(log_probs.detach(), steps.log_probs, atol=1e-4)
    assert batches >= 4


@pytest.mark.parametrize("memory", [GRU, HISTORY], ids=["gru", "history"])
def test_the_value_after_a_trace_is_that_of_the_next_step(memory):
    a2c, _, fragments = play(
        EnvironmentSpec(f"{HIDDEN}:Cue", {"delay": 99}), "a2c", memory, batch_size=6, trace_length=2
    )
    starts, ends = [], []
    for fragment in fragments:
        a2c.receive(fragment, "one")
        while not a2c.steps_wanted():
            steps = a2c._upload(a2c._queue.take())
            with torch.no_grad():
                starts.append(a2c._forward(steps, slice(None))[2][::2].sort().values)
                ends.append(a2c.networks.values(*a2c._inputs(steps, slice(None), ends=True)).sort().values)
    assert len(ends) == STEPS // 2
    np.testing.assert_allclose(torch.stack(ends[:-1]), torch.stack(starts[1:]), atol=1e-4)


@pytest.mark.parametrize("cut_every", [1, 20])
def test_a_replay_rebuilds_the_history_that_the_simulator_saw(cut_every):
    dqn, snapshot, fragments = play(
        CHOICES, "dqn", HISTORY, cut_every, greedy=True, n_steps=1, replay_size=500
    )
    for fragment in fragments:
        dqn.experience.replay.add(fragment, "one")
    rows = np.arange(3 * STEPS)
    batch, following = transitions_of(dqn), dqn.experience.replay.store.column("next", rows)
    logits = dqn.networks.actor(torch.from_numpy(snapshot.actor.scaling(batch.features)))
    values = dqn._histogram.mean(logits.unflatten(1, (-1, dqn.config.value_bins))).numpy()
    values[~batch.masks] = -np.inf
    greedy = np.stack([values[:, head.outputs].argmax(1) for head in dqn._heads], 1)
    np.testing.assert_array_equal(greedy, batch.actions)
    np.testing.assert_array_equal(
        batch.next_features[following >= 0], batch.features[following[following >= 0]]
    )
    assert len(np.unique(greedy, axis=0)) > 5
    assert [leaf.shape[1:] for leaf in fragments[0].observations] == [(2,), ()], "no history is sent"
    assert "memory" not in fragments[0].columns


@pytest.mark.parametrize(
    ("name", "memory"),
    [("ppo", None), ("ppo", GRU), ("ppo", HISTORY), ("xqc", HISTORY), ("dqn", HISTORY)],
    ids=str,
)
def test_act_and_predict_and_onnx_runtime_agree(name, memory):
    settings = {} if name == "ppo" else {"replay_size": 500}
    _, snapshot, _ = play(CHOICES if name == "dqn" else PANEL, name, memory, STEPS, **settings)
    policy, env = (
        Policy(Snapshot.parse(replace(snapshot, masked=True).data)),
        hidden.Panel(name != "dqn"),
    )
    model, space = onnxruntime.InferenceSession(to_onnx(policy)), policy.spaces.action
    state = None
    for seed in range(8):
        (observation, info), done, first = env.reset(seed=seed), False, True
        policy.reset()
        feed = {"state": np.zeros((1, policy.network.memory_width), np.float32)} if memory else {}
        while not done:
            mask = info["action_mask"]
            action = policy.act(observation, action_mask=mask)
            predicted, state = policy.predict(observation, state, [first], True, mask)
            feed |= {f"observation.{key}": np.array([value]) for key, value in observation.items()}
            outputs = model.run(None, feed | {"action_mask": flat_mask(mask, space)[None]})
            for leaf, exported in zip(space.leaves, outputs, strict=False):
                np.testing.assert_array_equal(leaf.of(predicted), leaf.of(action))
                np.testing.assert_allclose(exported[0], leaf.of(action), atol=1e-4)
            if memory:
                feed["state"] = outputs[-1]
                np.testing.assert_allclose(feed["state"], state[0], atol=1e-4)
            observation, _, terminated, truncated, info = env.step(action)
            done, first = terminated or truncated, False
    assert [each.name for each in model.get_outputs()][:2] == ["action.knobs.0", "action.knobs.1"]
