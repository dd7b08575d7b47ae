"""Multilayer perceptrons whose first weights depend on a seed alone."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.arrays import Array
from thrust_rl_core.snapshot import Activation

Init = Literal["orthogonal", "kaiming"]
HIDDEN_GAIN = math.sqrt(2)


class Layer(nn.Module):
    """An affine map. Unlike `nn.Linear`, building it leaves the global random state alone."""

    def __init__(
        self, inputs: int, outputs: int, init: Init, gain: float, seed: np.random.SeedSequence
    ) -> None:
        super().__init__()
        random = np.random.default_rng(seed)
        if init == "orthogonal":
            weight, bias = gain * _orthogonal(outputs, inputs, random), np.zeros(outputs)
        else:
            bound = 1 / math.sqrt(inputs)
            weight, bias = (
                random.uniform(-bound, bound, (outputs, inputs)),
                random.uniform(-bound, bound, outputs),
            )
        self.weight = nn.Parameter(torch.from_numpy(np.ascontiguousarray(weight, np.float32)))
        self.bias = nn.Parameter(torch.from_numpy(bias.astype(np.float32)))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)


def _orthogonal(rows: int, columns: int, random: np.random.Generator) -> Array:
    q, r = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # makes the draw uniform over orthogonal matrices
    return q if rows >= columns else q.T


class MLP(nn.Module):
    """Hidden layers and a linear head. `widths` runs from the input's to the output's."""

    def __init__(
        self,
        widths: Sequence[int],
        activation: Activation,
        init: Init,
        seed: np.random.SeedSequence,
        head_gain: float = 0.01,
    ) -> None:
        super().__init__()
        self.activation = activation
        gains = [HIDDEN_GAIN] * (len(widths) - 2) + [head_gain]
        self._stack = [
            Layer(inputs, outputs, init, gains[index], child_seed(seed, index))
            for index, (inputs, outputs) in enumerate(pairwise(widths))
        ]
        self.layers = nn.ModuleList(self._stack)

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        return dict(self.named_parameters())

    def trunk(self, x: Tensor) -> Tensor:
        """Run the hidden layers."""
        for layer in self._stack[:-1]:
            x = layer.forward(x)
            x = x.tanh() if self.activation == "tanh" else x.relu()
        return x

    def head(self, hidden: Tensor) -> Tensor:
        return self._stack[-1].forward(hidden)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.trunk(x))


def child_seed(seed: np.random.SeedSequence, index: int) -> np.random.SeedSequence:
    """Derive an independent seed. Unlike `spawn`, asking twice gives the same one."""
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, index))


@contextmanager
def seeded_torch(seed: np.random.SeedSequence) -> Iterator[None]:
    """Let modules that draw on torch's global generator be built from a seed, and leave that as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seed.generate_state(1)[0]))
        yield
