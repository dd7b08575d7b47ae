"""Adam on one flat NumPy buffer."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from thrust_rl_core.arrays import Array

Arrays = dict[str, Array]

# The moments of a weight with no gradient decay into subnormal numbers, on which many CPUs are very slow.
_FLUSH_EVERY, _NEGLIGIBLE = 64, 1e-30


class Adam:
    """The Adam optimiser for a group of weights. `weights` and `gradients` are views of its flat buffers."""

    def __init__(
        self,
        weights: Mapping[str, Array],
        lr_ratio: float = 1.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        self._shapes = {name: weight.shape for name, weight in weights.items()}
        self._lr_ratio, self._betas, self._eps = lr_ratio, betas, eps
        self.flat = np.concatenate([weight.ravel() for weight in weights.values()])
        self.gradient, self._mean, self._square, self._scratch = (np.zeros_like(self.flat) for _ in range(4))
        self._steps = np.zeros((), np.int64)
        self.weights, self.gradients = self.views(self.flat), self.views(self.gradient)

    def step(self, learning_rate: float) -> None:
        (beta1, beta2), mean, square, scratch = self._betas, self._mean, self._square, self._scratch
        self._steps[...] = steps = int(self._steps) + 1
        np.multiply(self.gradient, 1 - beta1, out=scratch)
        mean *= beta1
        mean += scratch
        scratch *= self.gradient
        scratch *= (1 - beta2) / (1 - beta1)
        square *= beta2
        square += scratch
        correction = math.sqrt(1 - beta2**steps)
        np.sqrt(square, out=scratch)
        scratch += self._eps * correction
        np.divide(mean, scratch, out=scratch)
        scratch *= learning_rate * self._lr_ratio * correction / (1 - beta1**steps)
        self.flat -= scratch
        if steps % _FLUSH_EVERY == 0:
            for moment in (mean, square):
                moment[np.abs(moment) < _NEGLIGIBLE] = 0

    def tensors(self) -> Arrays:
        """Return views of the optimiser's state, named for the weights that it belongs to."""
        state: Arrays = {f"{next(iter(self._shapes)).partition('.')[0]}/steps": self._steps}
        for kind, buffer in (("mean", self._mean), ("square", self._square)):
            state |= {f"{name}/{kind}": view for name, view in self.views(buffer).items()}
        return state

    def views(self, buffer: Array) -> Arrays:
        """Cut a flat buffer into the weights' shapes."""
        parts = np.split(buffer, np.cumsum([math.prod(shape) for shape in self._shapes.values()])[:-1])
        return dict(zip(self._shapes, map(np.reshape, parts, self._shapes.values()), strict=True))


def descend(optimisers: Sequence[Adam], learning_rate: float, max_norm: float = math.inf) -> bool:
    """Step each optimiser with its gradient clipped to `max_norm`, or none if a gradient is not finite."""
    norms = [math.sqrt(each.gradient @ each.gradient) for each in optimisers]
    if not math.isfinite(sum(norms)):
        return False
    for optimiser, norm in zip(optimisers, norms, strict=True):
        if norm > max_norm:
            optimiser.gradient *= max_norm / norm
        optimiser.step(learning_rate)
    return True
