"""NumPy agrees with torch on every device. Without a GPU, the GPU's code runs on the CPU."""

import logging
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from support.data import assert_same_arrays, make_fragment, weights_of
from support.small import SETTINGS, SPACES, TORCH_ONLY, build, spaces_for, train
from thrust_rl_core.config import load_config
from thrust_rl_learner.algorithms.numpy_mlp import bfloat16 as products
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.buffers import device_replay
from thrust_rl_learner.runtime.cuda import Captured

each_algorithm = pytest.mark.parametrize("name", SETTINGS)
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def assert_close(ours, theirs):
    torch.testing.assert_close(weights_of(ours), weights_of(theirs), atol=2e-4, rtol=0)


@each_algorithm
@each_device
def test_autograd_computes_what_numpy_does_and_their_states_are_interchangeable(name, device):
    on_device = {"device": device, "fast": device != "cpu"}
    by_hand, plain = train(build(name), [0]), train(build(name, **on_device), [0])
    assert isinstance(by_hand.model_state.weights["actor.layers.0.bias"], np.ndarray)
    assert plain.model_state.weights["actor.layers.0.bias"].device.type == device
    assert_close(by_hand, plain)
    for source, settings in ((by_hand, on_device), (plain, {})):
        moved = build(name, seed=1, **settings)
        moved.load_state(source.state())
        assert_same_arrays(moved.state().tensors, source.state().tensors)
        assert_close(train(moved, [1]), train(source, [1]))


WIDE = {"hidden": [256, 256], "batch_size": 256}


def test_in_bfloat16_gradients_are_within_three_percent(monkeypatch):
    monkeypatch.setattr(products, "has_bfloat16", lambda: True)  # torch imitates it where there is none
    states = []
    for bfloat16 in (False, True):
        sac = build("sac", bfloat16=bfloat16, warmup_steps=0, replay_size=1000, **WIDE)
        sac.receive(make_fragment(SPACES, [500]), "one")
        assert sac.update()
        states.append(sac.state().tensors)
    for network in ("actor", "critics"):  # after one step, Adam's mean is a tenth of the gradient
        names = [name for name in states[0] if name.startswith(f"adam/{network}") and name.endswith("/mean")]
        exact, rounded = (np.concatenate([state[name].ravel() for name in names]) for state in states)
        assert 0 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.03


def test_a_cpu_without_bfloat16_warns_and_trains_in_float32(monkeypatch, caplog):
    monkeypatch.setattr(products, "has_bfloat16", lambda: False)
    plain, asked = (train(build("sac", bfloat16=each, **WIDE), range(2)) for each in (False, True))
    assert_same_arrays(asked.state().tensors, plain.state().tensors)
    assert caplog.messages == ["found no bfloat16 in this CPU, so training is in float32."]


class Waits(TorchDispatchMode):
    """Notes the operations for which a host would wait for its GPU."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        by_value = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        by_places = "index." in str(operation) and all(each.dtype == torch.int64 for each in args[1])
        if by_value and not by_places:
            self.seen.append(str(operation))
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("name", [*SETTINGS, *TORCH_ONLY])
def test_an_update_reads_from_its_device_once(name, monkeypatch):
    algorithm, reads, tolist = build(name, fast=False), [], torch.Tensor.tolist
    algorithm.receive(make_fragment(spaces_for(name)), "one")
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: reads.append(tensor) or tolist(tensor))
    with Waits() as waits:
        assert algorithm.update()
        bool(torch.ones(()))  # which must be the only one
    assert (len(reads), waits.seen) == (1, ["aten._local_scalar_dense.default"])


def test_a_replay_on_the_device_gives_the_same_updates_as_it_turns_and_after_a_load(monkeypatch):
    sent = train(build("sac", fast=False), range(5))
    monkeypatch.setattr(device_replay, "_has_room", lambda device, size: True)
    resident, loaded = train(build("sac", fast=False), range(3)), build("sac", fast=False)
    loaded.load_state(resident.state())
    for each in (resident, loaded):
        assert each._batches.resident
        assert_same_arrays(train(each, range(3, 5)).state().tensors, sent.state().tensors)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the capture would succeed")
def test_when_the_capture_fails_updates_go_on_with_one_warning(caplog):
    sac = build("sac", fast=False)
    sac._run = Captured(sac._run, "cpu")
    with caplog.at_level(logging.WARNING):
        train(sac, range(2))
    assert [message[:41] for message in caplog.messages] == ["cannot capture the update as a CUDA graph"]
    assert_same_arrays(sac.state().tensors, train(build("sac", fast=False), range(2)).state().tensors)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["sac", *TORCH_ONLY])
def test_a_captured_update_equals_the_eager_one_after_a_new_rate_and_a_load(name):
    spaces = spaces_for(name)
    captured, eager = (
        train(build(name, device="cuda", fast=fast), range(2), spaces) for fast in (True, False)
    )
    captured.learning_rate = eager.learning_rate = 0.004
    loaded = build(name, device="cuda")
    loaded.load_state(captured.state())
    train(eager, [2], spaces)
    for each in (captured, loaded):
        assert_close(train(each, [2], spaces), eager)
        assert each._run.is_captured
        assert each._batches.resident == (name != "dqn")


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a2c_and_classic_sac_train_on_a_cpu_without_loading_torch(env, tmp_path):
    program = (
        "import sys, thrust_rl\n"
        f"result = thrust_rl.train({env!r}, steps=1200, simulators=0, device='cpu',"
        "sac={'variant': 'classic'})\n"
        "assert result.updates and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@each_algorithm
def test_a_setting_that_numpy_does_not_declare_goes_to_torch(name):
    def trains_in_numpy(section):
        config = load_config({"device": "cpu"}, environ={}).model_copy(update={name: section})
        algorithm = AlgorithmFactory(config, 0).build(name, SPACES)
        return isinstance(algorithm.model_state.weights["actor.layers.0.bias"], np.ndarray)

    section = getattr(load_config({"sac.variant": "classic"}, environ={}), name)

    class Extended(type(section)):
        layer_norm: bool = True

    assert trains_in_numpy(section)
    assert not trains_in_numpy(Extended(**dict(section)))
