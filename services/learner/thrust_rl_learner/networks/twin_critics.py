"""Twin Q-networks with batch normalisation, which run as one batched product."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.policy.snapshot import Activation
from thrust_rl_learner.networks.initializers import child_seed, mlp_weights

Statistics = list[tuple[Tensor, Tensor]]  # the mean, and 1 / deviation, of the input and each hidden layer


class TwinCritics(nn.Module):
    """Two MLPs that normalise their input, and each hidden layer, over the batch.

    Inside, the batch is the last axis, so that torch's fast kernel for layer norm does the normalising.
    """

    def __init__(self, widths: Sequence[int], activation: Activation, seed: np.random.SeedSequence) -> None:
        super().__init__()
        self._activation = torch.tanh if activation == "tanh" else torch.relu
        twins = (mlp_weights(widths, "kaiming", child_seed(seed, twin)).values() for twin in (1, 2))
        *weights, head = [torch.from_numpy(np.stack(pair)) for pair in zip(*twins, strict=True)][::2]
        self.weights = nn.ParameterList(weights)  # [2, out, in]
        self.biases = nn.ParameterList(torch.zeros(2, width, 1) for width in widths[1:-1])
        self.head = nn.Parameter(0.1 * head)  # so that every histogram starts nearly flat
        self.head_bias = nn.Parameter(torch.zeros(2, 1, widths[-1]))
        self.normalize_weights()

    def forward(self, inputs: Tensor, rows: slice) -> tuple[Tensor, Statistics]:
        """Return the outputs [2, rows, out] for some rows of a batch [N, in], and the batch's statistics."""
        statistics: Statistics = []

        def normalized(x: Tensor) -> Tensor:
            x, mean, scale = torch.native_layer_norm(x, [len(inputs)], None, None, 1e-5)
            statistics.append((mean.detach(), scale.detach()))
            return x

        x = normalized(inputs.T).expand(2, -1, -1)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            x = normalized(weight.bmm(x))
            x = self._activation((x[..., rows] if bias is self.biases[-1] else x) + bias)
        return self.head_bias.baddbmm(x.mT, self.head.mT), statistics

    def frozen(self, inputs: Tensor, statistics: Statistics) -> Tensor:
        """Return the outputs [2, N, out] under another batch's statistics, with no gradient for weights."""
        (mean, scale), *others = statistics
        x = ((inputs.T - mean) * scale).expand(2, -1, -1)
        for weight, bias, (mean, scale) in zip(self.weights, self.biases, others, strict=True):
            x = self._activation(torch.baddbmm(bias.detach() - mean * scale, weight.detach() * scale, x))
        return self.head_bias.detach().baddbmm(x.mT, self.head.detach().mT)

    @torch.no_grad()
    def normalize_weights(self) -> None:
        """Give each hidden unit's weights a norm of 1. No output changes, and the rate keeps its meaning."""
        for weight in self.weights:
            weight.mul_((weight * weight).sum(-1, keepdim=True).rsqrt())
