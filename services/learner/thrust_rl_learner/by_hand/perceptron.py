"""One MLP, forward and backward. Activations are [width, B]."""

from functools import lru_cache

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.snapshot import Activation
from thrust_rl_learner.by_hand.adam import Arrays
from thrust_rl_learner.by_hand.products import Product


def prefixed(prefix: str, weights: Arrays) -> Arrays:
    return {f"{prefix}.{name}": weight for name, weight in weights.items()}


@lru_cache(16)
def _zeros(shape: tuple[int, ...]) -> Array:
    """`maximum` is nearly three times as fast with an array as with a scalar."""
    return np.zeros(shape, np.float32)


class Perceptron:
    """It works on views of the weights `<name>.layers.*`, and of their gradients if it is to be trained."""

    def __init__(
        self, name: str, weights: Arrays, gradients: Arrays, activation: Activation, product: Product = np.dot
    ) -> None:
        count = sum(key.startswith(f"{name}.") and key.endswith(".bias") for key in weights)
        keys = [(f"{name}.layers.{i}.weight", f"{name}.layers.{i}.bias") for i in range(count)]
        self._layers = [(weights[weight], weights[bias][:, None]) for weight, bias in keys]
        self._gradients = [(gradients[weight], gradients[bias]) for weight, bias in keys] if gradients else []
        self._tanh, self._product = activation == "tanh", product

    def forward(self, x: Array) -> list[Array]:
        """Return each layer's input, and then the output."""
        trail = [x]
        for weight, bias in self._layers:
            x = self._product(weight, x)
            x += bias
            if len(trail) < len(self._layers):
                x = np.tanh(x, out=x) if self._tanh else np.maximum(x, _zeros(x.shape), out=x)
            trail.append(x)
        return trail

    def backward(self, trail: list[Array], slope: Array, into_trunk: Array | None = None) -> None:
        """Write the gradient, given the output's. `into_trunk` joins it at the last hidden layer."""
        ones = np.ones(slope.shape[1], np.float32)
        for index in reversed(range(len(self._layers))):
            of_weight, of_bias = self._gradients[index]
            self._product(slope, trail[index].T, out=of_weight)
            np.dot(slope, ones, out=of_bias)  # faster than `sum`
            if index:
                slope, into_trunk = self._slope_before(index, trail, slope, into_trunk), None

    def input_slope(self, trail: list[Array], slope: Array) -> Array:
        """Return the gradient by the input, given the output's, and write none."""
        for index in reversed(range(1, len(self._layers))):
            slope = self._slope_before(index, trail, slope)
        result: Array = np.dot(self._layers[0][0].T, slope)
        return result

    def _slope_before(
        self, index: int, trail: list[Array], slope: Array, extra: Array | None = None
    ) -> Array:
        x = trail[index]
        before = self._product(self._layers[index][0].T, slope)
        if extra is not None:
            before += extra
        before *= 1 - x * x if self._tanh else x > 0
        return before
