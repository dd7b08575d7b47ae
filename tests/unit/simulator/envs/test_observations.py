"""Scaling, encoders, masks and placeholders."""

import dataclasses
import socket
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces as gym_spaces

from support import tasks
from support.commands import SUPPORT, free_ports
from support.data import (
    assert_same_arrays,
    make_algorithm,
    make_fragment,
    make_spaces,
    shake,
    snapshot_of,
    transitions_of,
)
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.onnx_export import to_onnx
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.spaces.masks import flat_mask
from thrust_rl_learner.buffers.normalization import SMALLEST_DEVIATION, ObservationScaler, RewardScaler
from thrust_rl_learner.networks.encoders import ImageEncoder, UsersEncoder
from thrust_rl_simulator.envs.factory import EnvironmentFactory
from thrust_rl_simulator.envs.placeholders import Placeholders


def pixels(*shape, dtype=np.uint8):
    return gym_spaces.Box(0, 255, shape, dtype)


@pytest.mark.parametrize(
    ("algo", "action", "observation", "encoder"),
    [
        ("a2c", "multi", "nested", "auto"),
        ("ppo", "box", "around 1e4", "auto"),
        ("sac", "box", "image and number", "auto"),
        ("ppo", "discrete", "nested", f"{SUPPORT}/encoders.py:Mixer"),
    ],
    ids=["a2c", "ppo", "cnn", "own encoder"],
)
def test_the_learner_a_loaded_policy_and_onnx_runtime_agree_and_a_state_holds_it_all(
    algo, action, observation, encoder
):
    spaces = make_spaces(action, tasks.OBSERVATIONS[observation][0])
    settings = {"hidden": [8, 8], "batch_size": 16, "observations": {"encoder": encoder}}
    settings |= {"warmup_steps": 14, "replay_size": 99} if algo == "sac" else {}
    algorithm, restored = (make_algorithm(algo, spaces, seed, fast=not seed, **settings) for seed in (0, 1))
    shake(algorithm, size=0.05)
    algorithm.receive(make_fragment(spaces), "one")
    assert algorithm.update()
    restored.load_state(algorithm.state())
    assert_same_arrays(restored.state().tensors, algorithm.state().tensors)

    leaves, space = make_fragment(spaces, seed=1).observations, spaces.action
    with torch.no_grad():
        scaled = torch.tensor(restored.model_state.scaler(spaces.observation.features(leaves, compact=True)))
        outputs = restored.networks.actor((restored.networks.encoder or torch.nn.Identity())(scaled))
    if space.continuous:
        unit = outputs[:, : space.size].tanh() if algo == "sac" else outputs
    else:
        unit = torch.stack([part.argmax(1) for part in outputs.split(space.choices, 1)], 1)
    expected = space.for_environment(space.from_unit(unit.numpy()))

    policy = Policy(Snapshot.parse(snapshot_of(algorithm, spaces).data))
    np.testing.assert_allclose(policy.outputs(leaves), outputs, atol=1e-4)
    np.testing.assert_allclose(space.for_environment(policy.decide(leaves, "greedy")[0]), expected, atol=1e-4)
    model = onnxruntime.InferenceSession(to_onnx(policy))
    feed = {each.name: leaf for each, leaf in zip(model.get_inputs(), leaves, strict=True)}
    np.testing.assert_allclose(model.run(None, feed)[0], expected, atol=1e-4)
    assert str(SUPPORT.parents[1]).encode() not in policy.snapshot.data


@pytest.mark.parametrize(
    ("action", "mask"),
    [
        ("binary", gym_spaces.MultiDiscrete([3, 3])),
        ("binary", gym_spaces.MultiBinary(4)),
        ("multi", gym_spaces.Tuple([gym_spaces.MultiBinary(2), gym_spaces.MultiBinary(4)])),
    ],
    ids=str,
)
def test_an_exported_policy_reads_every_form_of_mask_in_the_observation(action, mask):
    space = gym_spaces.Dict({"action_mask": mask, "seen": gym_spaces.Box(-1, 1, (3,))}, seed=0)
    spaces = make_spaces(action, space)
    algorithm = make_algorithm("a2c", spaces)
    shake(algorithm)
    policy = Policy(snapshot_of(algorithm, spaces))
    model = onnxruntime.InferenceSession(to_onnx(policy))
    for observation in (space.sample() for _ in range(40)):
        leaves = zip(model.get_inputs(), spaces.observation.split(observation), strict=True)
        (actions,) = model.run(None, {each.name: leaf[None] for each, leaf in leaves})
        assert actions[0].tolist() == policy.act(observation).tolist()


def test_a_users_encoder_is_never_given_an_empty_batch():
    spaces = make_spaces(observation=tasks.OBSERVATIONS["nested"][0])
    encoder = UsersEncoder(f"{SUPPORT}/encoders.py:Mixer", spaces, {})
    assert encoder(torch.zeros(0, spaces.observation.width)).shape == (0, 8)


def test_images_stay_bytes_in_the_replay_and_in_batches():
    spaces = make_spaces("box", pixels(12, 12, 3))
    sac = make_algorithm("sac", spaces, replay_size=500)
    sac.receive(make_fragment(spaces), "one")
    assert sac.state().tensors["replay/observation/0"].dtype == np.uint8
    assert transitions_of(sac).features.dtype == np.uint8


@pytest.mark.parametrize(
    ("space", "axes"),
    [
        (pixels(84, 84), (0, 1)),
        (pixels(210, 160, 3), (0, 1)),
        (pixels(4, 84, 84), (1, 2)),
        (pixels(4, 8, 9, 3), (1, 2)),
        (pixels(2, 3, 37, 36), (2, 3)),
        (pixels(16, 16, 1, dtype=np.float32), (0, 1)),
        (pixels(7, 7, 3), None),
        (pixels(32, 32, dtype=np.float32), None),
        (pixels(128), None),
    ],
    ids=str,
)
def test_an_image_is_recognised_in_any_layout_and_fits_the_cnn(space, axes):
    spaces = make_spaces(observation=space)
    assert spaces.observation.leaves[0].image_axes == axes
    width = spaces.observation.width
    assert ImageEncoder(spaces, 5)(torch.zeros(2, width)).shape == (2, 5 if axes else width)


@pytest.mark.parametrize(
    ("encoder", "reason"),
    [
        (f"{SUPPORT}/encoders.py:Unflattened", r"\[batch, features\]"),
        (f"{SUPPORT}/encoders.py:Mixr", "Did you mean Mixer"),
        ("builtins:str", "Make it a torch.nn.Module"),
    ],
)
def test_a_wrong_encoder_is_explained(encoder, reason):
    with pytest.raises(UsageError, match=reason):
        make_algorithm("a2c", make_spaces(), observations={"encoder": encoder})


def test_only_real_values_get_running_moments_and_those_are_of_all_rows():
    items = {"a": gym_spaces.Box(-np.inf, np.inf, (3,)), "b": gym_spaces.Discrete(2), "c": pixels(8, 8)}
    scaler = ObservationScaler(
        make_spaces(observation=gym_spaces.Dict(items)).observation, running=True, images=True
    )
    rows = (
        np.random.default_rng(0)
        .normal([1e4, 0, 5] + [0] * 66, [300, 1e-3, 0, 1, 1] + [50] * 64, (100, 69))
        .astype(np.float32)
    )
    scaler.observe(rows[:1])
    earlier = scaler.scaling
    kept = dataclasses.astuple(earlier)
    for part in np.split(rows[1:], [6, 50]):
        scaler.observe(part)
    np.testing.assert_equal(dataclasses.astuple(earlier), kept)
    np.testing.assert_allclose(
        scaler.tensors()["scaling/observations/variance"],
        rows[:, :3].var(0, dtype=float),
        rtol=1e-9,
        atol=1e-20,
    )
    scaled = scaler(rows)
    np.testing.assert_allclose(scaled[:, :3].mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(scaled[:, :3].std(0), [1, SMALLEST_DEVIATION, 0], rtol=0.01)
    np.testing.assert_allclose(scaled[:, 3:], rows[:, 3:] / ([1, 1] + [255] * 64), rtol=1e-6)
    assert scaler(rows * 1e30).max() == 10


@pytest.mark.parametrize(("size", "scale"), [(1e-3, 1), (9, 1), (5000, 500)])
def test_only_large_rewards_are_shrunk(size, scale):
    scaler = RewardScaler(enabled=True)
    fragment = make_fragment(make_spaces(), [3])
    fragment.columns["reward"][:] = size, -size, size
    scaler.observe(fragment, "one")
    assert scaler.scale == pytest.approx(scale)


@pytest.mark.parametrize(
    ("action", "mask", "flags"),
    [
        ("discrete", np.int8([0, 1, 0]), [0, 1, 0]),
        ("discrete", [False] * 3, [1, 1, 1]),
        ("multi", (np.int8([0, 0]), [1, 0, 0, 1]), [1, 1, 1, 0, 0, 1]),
        ("multi", [0, 1, 1, 0, 0, 1], [0, 1, 1, 0, 0, 1]),
        ("binary", [2, 0], [1, 1, 1, 0]),
        ("binary", [0, 1, 1, 1], [0, 1, 1, 1]),
    ],
)
def test_a_mask_is_read_in_every_usual_form(action, mask, flags):
    assert flat_mask(mask, make_spaces(action).action).tolist() == flags


def test_a_mask_of_the_wrong_size_is_explained():
    with pytest.raises(UsageError, match="has 2 entries, but Discrete"):
        flat_mask([1, 1], make_spaces().action)


def test_placeholders_are_filled_in_and_other_text_stays(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    arguments = {
        "a": ["{index}", {"b": "n{index}:{port}"}],
        "c": "{other} {{port}} {",
        "d": 3,
        "e": "{workdir}",
    }
    taken, *following = free_ports(3)
    with socket.create_server(("127.0.0.1", taken)), Placeholders(taken) as second:
        with Placeholders(taken) as first:
            assert first.expand(arguments) == {
                "a": [0, {"b": f"n0:{first.port}"}],
                "c": "{other} {port} {",
                "d": 3,
                "e": first.workdir,
            }
            assert (second.index, [first.port, second.port]) == (1, following)
            (tmp_path / first.workdir / "old").touch()
        with Placeholders(taken) as third:
            assert (third.workdir, list((tmp_path / third.workdir).iterdir())) == (first.workdir, [])


def test_a_wrapper_of_gymnasiums_gets_a_list_as_the_tuple_that_it_wants():
    square = [{"name": "ReshapeObservation", "args": {"shape": [2, 2]}}]
    with closing(EnvironmentFactory(EnvironmentSpec("CartPole-v1", {}, square))) as factory:
        assert factory.make().reset()[0].shape == (2, 2)
