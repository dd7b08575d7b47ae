"""Each fast path agrees with plain torch. Without a GPU, the GPU's code runs on the CPU."""

import logging
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from support.data import assert_same_arrays, make_fragment, weights_of
from support.small import ON_POLICY, REPLAY, SETTINGS, build, spaces_for, train
from thrust_rl_core.config.algorithms import A2CConfig, PPOConfig
from thrust_rl_learner.algorithms.common import device_replay
from thrust_rl_learner.runtime import recording
from thrust_rl_learner.runtime.cuda import Captured

each_algorithm = pytest.mark.parametrize("name", ON_POLICY)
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


@pytest.mark.parametrize("name", REPLAY)
@pytest.mark.parametrize("settings", [{}, {"memory": {"kind": "history"}}, {"threads": 2}])
def test_recorded_updates_equal_plain_ones_after_a_new_rate_and_a_load(name, settings, caplog):
    caplog.set_level(logging.DEBUG, recording.__name__)
    spaces = spaces_for(name)
    recorded, plain = (train(build(name, fast=fast, **settings), range(2), spaces) for fast in (True, False))
    recorded.learning_rate = plain.learning_rate = 0.004
    loaded = build(name, **settings)
    loaded.load_state(recorded.state())
    train(plain, [2], spaces)
    for each in (recorded, loaded):
        assert_close(train(each, [2], spaces), plain)
        assert each._update._run._kernels
    assert not caplog.messages


@pytest.mark.parametrize("name", REPLAY)
def test_several_updates_at_once_are_those_that_would_be_made_one_by_one(name):
    singly, at_once = train(build(name), range(2), spaces_for(name)), build(name)
    counts = []
    for seed in range(2):
        at_once.receive(make_fragment(spaces_for(name), seed=seed), "one")
        while not at_once.steps_wanted():
            counts.append(len(at_once.update_many()))
    assert counts == [2, 16]
    assert_same_arrays(at_once.state().tensors, singly.state().tensors)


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


@pytest.mark.parametrize("name", SETTINGS)
def test_an_update_reads_from_its_device_once(name, monkeypatch):
    algorithm, reads, tolist = build(name, fast=False), [], torch.Tensor.tolist
    algorithm.receive(make_fragment(spaces_for(name)), "one")
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: reads.append(tensor) or tolist(tensor))
    with Waits() as waits:
        assert algorithm.update()
        bool(torch.ones(()))  # which must be the only one
    assert (len(reads), waits.seen) == (1, ["aten._local_scalar_dense.default"])


@pytest.mark.parametrize("name", REPLAY)
def test_a_replay_on_the_device_gives_the_same_updates_as_it_turns_and_its_episodes_grow(name, monkeypatch):
    def trained(algorithm, seeds):
        for seed in seeds:
            episode = make_fragment(spaces_for(name), [12], seed)
            for start in range(0, 12, 2):
                algorithm.receive(episode.steps(start, start + 2), f"{seed}")
                while not algorithm.steps_wanted():
                    assert algorithm.update()
        return algorithm

    sent = trained(build(name, fast=False), range(5))
    monkeypatch.setattr(device_replay, "_has_room", lambda device, size: True)
    resident, loaded = trained(build(name, fast=False), range(3)), build(name, fast=False)
    loaded.load_state(resident.state())
    for each in (resident, loaded):
        assert each._batches.resident
        assert_same_arrays(trained(each, range(3, 5)).state().tensors, sent.state().tensors)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the capture would succeed")
def test_when_the_capture_fails_updates_go_on_with_one_warning(caplog):
    sac = build("sac", fast=False)
    sac._update._speed_up = lambda function: Captured(function, "cpu")
    with caplog.at_level(logging.WARNING):
        train(sac, range(2))
    assert [message[:41] for message in caplog.messages] == ["cannot capture the update as a CUDA graph"]
    assert_same_arrays(sac.state().tensors, train(build("sac", fast=False), range(2)).state().tensors)


@pytest.mark.gpu
@pytest.mark.parametrize("name", REPLAY)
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
        assert each._update._run.is_captured
        assert each._batches.resident


def test_a2c_trains_on_a_cpu_without_loading_torch(tmp_path):
    program = (
        "import sys, thrust_rl\n"
        "result = thrust_rl.train('CartPole-v1', steps=1200, simulators=0, device='cpu')\n"
        "assert result.updates and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def another_value(field):
    if isinstance(field.default, bool):
        return not field.default
    if isinstance(field.default, str):
        return next(each for each in get_args(field.annotation) if each != field.default)
    return [8] if isinstance(field.default, list) else field.default / 2 or 0.5


@pytest.mark.parametrize(
    ("name", "key"),
    [
        (name, key)
        for name, section in (("a2c", A2CConfig), ("ppo", PPOConfig))
        for key, field in section.model_fields.items()
        if isinstance(field.default, bool | str | float | list)
    ],
)
def test_numpy_follows_each_setting_as_torch_does(name, key):
    value = {key: another_value(PPOConfig.model_fields[key])}
    assert_close(*(train(build(name, fast=fast, **value), range(2)) for fast in (True, False)))
