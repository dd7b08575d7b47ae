"""A recording computes what torch does, on new values, for each kernel and each kind of view."""

import logging

import pytest
import torch
from torch.nn import functional

from thrust_rl_learner.runtime import onnx_kernels, recording
from thrust_rl_learner.runtime.process import set_torch_threads, tuned_process
from thrust_rl_learner.runtime.recording import Recorded

# Each takes two tensors [4, 6], and its gradients are checked too.
TRANSLATED = {
    "arithmetic": lambda a, b: (1 - a) * b / (2 + b.abs()) - (-a) ** 2,
    "functions": lambda a, b: a.exp().log() + b.tanh().erf() + (a * a + 1).rsqrt() + b.relu().add(1).sqrt(),
    "logaddexp": lambda a, b: torch.logaddexp(50 * a, b),
    "clamps": lambda a, b: a.clamp(-0.5, 0.5) + b.clamp(min=0) + a.detach().clamp(max=b.detach()),
    "choices": lambda a, b: torch.where((a > b) & ~(a >= 1), a, b).masked_fill((a < 0) * (b <= 0), 3),
    "equality": lambda a, b: (
        a * ((a > 0).long() == (b > 0)) + b * ((a > 0).float() != 1) * a.isfinite().all()
    ),
    "minimum": lambda a, b: torch.minimum(a, b).amin(0),
    "reductions": lambda a, b: a.sum(0) * b.mean(1, keepdim=True) + a.mean() + (b > 0).sum(),
    "products": lambda a, b: (a @ b.T) @ (a @ b[0]) + a[1].dot(b[2]) + (a.T @ b).sum(),
    "affine": lambda a, b: functional.linear(a, b, b[:, 0]) + torch.addmm(a[:, :4], a, b.T.contiguous()),
    "batched": lambda a, b: a[0, :2].baddbmm(a.view(2, 2, 6), b.view(2, 2, 6).mT).bmm(b.view(2, 2, 6)),
    "softmax": lambda a, b: a.softmax(0) * b.log_softmax(-1),
    "norms": lambda a, b: functional.layer_norm(a, [6], b[0], b[1]) + functional.layer_norm(b, [4, 6]),
    "joins": lambda a, b: torch.cat([a, b.T.reshape(4, 6)], 1) * torch.stack([a, b], -1).flatten(1),
    "picks": lambda a, b: a.gather(1, b.argmax(1, keepdim=True).expand(-1, 2)),
    "rows": lambda a, b: a.index_select(0, b.argmax(0)),  # some of which come twice
    "views": lambda a, b: (
        (a * 2)[1:3, 2:].T.sum(1) * (b * 2).diagonal() + a.view(2, 3, 4).permute(2, 0, 1)[1, 1, 2]
    ),
    "broadcasts": lambda a, b: (a * 2)[:, None, 3:].expand(4, 2, 3) * b.view(4, 2, 3),
    "constants": lambda a, b: a * torch.ones_like(b) + torch.zeros_like(a) + b.new_zeros(6) + b.clone(),
}


def changed_in_place(a, b):
    total, product = torch.zeros_like(a) + torch.tensor(1.0).add_(1), a * b
    before = total + product
    total[1:].add_(product[1:].sin())
    return before + total.exp()


MIXED = {
    "unknown kernels": lambda a, b: (a * 2).sin().cumsum(1) * b.sort(0).values + a.max(1).values[:, None],
    "keywords": lambda a, b: torch.add(a, b, alpha=3) + torch.div(a, 0.3, rounding_mode="floor"),
    "other dtypes": lambda a, b: (a.double() * b).float() + torch.where(a > 0, b > 0, b < 1),
    "steps": lambda a, b: a[:, ::2] * b[:, 1::2],
    "vectors": lambda a, b: a[0] @ b.T,
    "in place": changed_in_place,
}


def with_gradients(function, a, b):
    result = function(a, b)
    gradients = torch.autograd.grad(result.square().sum(), [a, b], materialize_grads=True)
    return torch.cat([each.detach().flatten() for each in (result, *gradients)])


def replayed(function):
    """Check a recording against torch on new values, and return it."""
    random = torch.Generator().manual_seed(0)
    a, b = (torch.zeros(4, 6, requires_grad=True) for _ in range(2))
    recorded = Recorded(lambda: with_gradients(function, a, b))
    for _ in range(3):
        for each in (a, b):
            each.detach().normal_(generator=random)
        torch.testing.assert_close(recorded(), with_gradients(function, a, b), atol=1e-4, rtol=1e-4)
    return recorded


def test_every_translation_computes_what_torch_does(caplog):
    caplog.set_level(logging.DEBUG, recording.__name__)
    with tuned_process():
        set_torch_threads(1)
        calls = [call for function in TRANSLATED.values() for call in replayed(function)._calls]
        used = {call.name for call in calls if onnx_kernels.has_translation(call)}
    assert not caplog.messages
    assert used == {*onnx_kernels._ELEMENTWISE, *onnx_kernels._OTHERS}


@pytest.mark.parametrize("name", MIXED)
def test_what_has_no_translation_is_replayed_in_torch(name):
    assert replayed(MIXED[name])._kernels


def test_a_function_that_reads_values_is_called_every_time_with_one_warning(caplog):
    replayed(lambda a, b: a * b if a.sum() > 0 else a + b)
    assert len(caplog.messages) == 1


def test_a_result_is_not_read_before_it_is_changed_nor_changed_before_it_is_read():
    weights = torch.ones(3)

    def step():
        late = (weights * 2).sin() + weights  # this reads them after a stage in torch
        weights.add_(1)
        return torch.stack([late, weights * 10])

    recorded = Recorded(step)
    for value in (1.0, 2.0, 3.0):
        now = torch.full([3], value)
        torch.testing.assert_close(recorded(), torch.stack([(2 * now).sin() + now, 10 * (now + 1)]))
