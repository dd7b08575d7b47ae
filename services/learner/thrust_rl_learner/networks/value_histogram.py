"""Values as histograms, trained by classification: Farebrother et al., "Stop Regressing" (2024)."""

import math

import torch
from torch import Tensor, nn

SMOOTHING = 0.75  # the deviation of the Gaussian around a target, in bins


class ValueHistogram(nn.Module):
    """The HL-Gauss loss, for values between ±`limit` in bins of equal width."""

    edges: Tensor
    centres: Tensor

    def __init__(self, bins: int, limit: float) -> None:
        super().__init__()
        self._limit = limit
        self._deviation = SMOOTHING * 2 * limit / bins
        self.register_buffer("edges", torch.linspace(-limit, limit, bins + 1))
        self.register_buffer("centres", (self.edges[1:] + self.edges[:-1]) / 2)

    def mean(self, logits: Tensor) -> Tensor:
        """Return the values [...] that logits [..., bins] stand for."""
        return logits.softmax(-1) @ self.centres

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the cross-entropy [...] of logits [..., bins] against a Gaussian around each target."""
        means = targets.clamp(-self._limit, self._limit)[..., None]
        below = ((self.edges - means) / (self._deviation * math.sqrt(2))).erf()  # the CDF, from -1 to 1
        wanted: Tensor = below.diff() / (below[..., -1:] - below[..., :1])
        return -(wanted * logits.log_softmax(-1)).sum(-1)
