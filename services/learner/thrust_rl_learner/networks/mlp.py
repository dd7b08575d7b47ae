"""Multilayer perceptrons whose first weights depend on a seed alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.snapshot import Activation
from thrust_rl_learner.networks.initializers import Init, mlp_weights


class Layer(nn.Module):
    """An affine map. Unlike `nn.Linear`, building it leaves the global random state alone."""

    def __init__(self, weight: Array, bias: Array) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.from_numpy(weight)), nn.Parameter(torch.from_numpy(bias))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)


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
        arrays = list(mlp_weights(widths, init, seed, head_gain).values())
        self._stack = [Layer(weight, bias) for weight, bias in zip(arrays[::2], arrays[1::2], strict=True)]
        self.layers = nn.ModuleList(self._stack)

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


@contextmanager
def seeded_torch(seed: np.random.SeedSequence) -> Iterator[None]:
    """Let modules that draw on torch's global generator be built from a seed, and leave that as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seed.generate_state(1)[0]))
        yield
