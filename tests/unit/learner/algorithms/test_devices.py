"""Every algorithm on another device than the CPU: on a GPU where there is one, and on torch's meta device."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces

from support.data import make_algorithm, make_fragment, make_spaces
from support.small import SETTINGS
from thrust_rl_learner.algorithms import registry

IMAGES = spaces.Box(0, 255, (3, 36, 36), "uint8")
CASES = {
    **{name: (name, make_spaces("multi" if name == "dqn" else "box"), {}) for name in SETTINGS},
    **{f"{name} on images": (name, make_spaces("discrete", IMAGES), {}) for name in ("ppo", "dqn")},
    "ppo with a GRU": ("ppo", make_spaces("multi"), {"memory": {"kind": "gru", "size": 8, "steps": 4}}),
}


def first_losses(case, **more):
    name, spaces, settings = CASES[case]
    algorithm = make_algorithm(name, spaces, hidden=[8, 8], **SETTINGS[name], **settings, **more)
    fragment = make_fragment(spaces, masked=spaces.action.discrete)
    if "memory" in settings:
        fragment.columns["memory"] = np.zeros((len(fragment), 8 + spaces.action.width), np.float32)
    algorithm.receive(fragment, "one")
    return algorithm, algorithm.update()


@pytest.mark.parametrize("case", [*CASES][:-1])  # the shapes of a GRU's batch depend on its values
def test_an_update_leaves_no_tensor_on_the_cpu(case, monkeypatch):
    """The meta device holds no values, but refuses a tensor from the CPU as a GPU does."""
    read = []

    def tolist(tensor):
        read.append(tensor.device.type)
        return torch.ones(tensor.shape).numpy().tolist()

    def fused_adam(*lists, **options):  # which has no kernel for this device
        given = [*itertools.chain(*lists), *options.values()]
        assert {each.device.type for each in given if torch.is_tensor(each)} == {"meta"}

    monkeypatch.setattr(torch, "_fused_adam_", fused_adam)
    monkeypatch.setattr(registry, "choose_device", lambda name: "meta")
    monkeypatch.setattr(torch.Tensor, "tolist", tolist)
    algorithm, losses = first_losses(case, fast=False)
    assert (algorithm.device, bool(losses), read[-1:]) == ("meta", True, ["meta"])


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_the_gpu_computes_the_losses_and_the_gradient_that_the_cpu_does(case):
    (_, on_cpu), (algorithm, on_gpu) = (
        first_losses(case, device=each, fast=False) for each in ("cpu", "cuda")
    )
    assert algorithm.device == "cuda:0"
    expected, found = (vars(each) | {"extras": 0} | each.extras for each in (on_cpu, on_gpu))
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-5)
