"""One MLP, forward and backward. Activations are [width, B]."""

from functools import lru_cache

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.snapshot import Activation
from thrust_rl_learner.algorithms.numpy_mlp.adam import Arrays


@lru_cache(16)
def _zeros(shape: tuple[int, ...]) -> Array:
    """Return cached zeros, since `maximum` is nearly three times as fast with an array as with a scalar."""
    return np.zeros(shape, np.float32)


class NumpyMLP:
    """An MLP on views of the weights `<name>.layers.*`, and of their gradients."""

    def __init__(self, name: str, weights: Arrays, gradients: Arrays, activation: Activation) -> None:
        count = sum(key.startswith(f"{name}.") and key.endswith(".bias") for key in weights)
        keys = [(f"{name}.layers.{i}.weight", f"{name}.layers.{i}.bias") for i in range(count)]
        self.layers = [(weights[weight], weights[bias][:, None]) for weight, bias in keys]
        self._gradients = [(gradients[weight], gradients[bias]) for weight, bias in keys]
        self._tanh = activation == "tanh"

    def forward(self, x: Array) -> list[Array]:
        """Return each layer's input, and then the output."""
        activations = [x]
        for weight, bias in self.layers:
            x = np.dot(weight, x)
            x += bias
            if len(activations) < len(self.layers):
                x = np.tanh(x, out=x) if self._tanh else np.maximum(x, _zeros(x.shape), out=x)
            activations.append(x)
        return activations

    def backward(self, activations: list[Array], grad: Array, grad_trunk: Array | None = None) -> None:
        """Write the gradient, given the output's. `grad_trunk` joins it at the last hidden layer."""
        ones = np.ones(grad.shape[1], np.float32)
        for index in reversed(range(len(self.layers))):
            grad_weight, grad_bias = self._gradients[index]
            np.dot(grad, activations[index].T, out=grad_weight)
            np.dot(grad, ones, out=grad_bias)  # faster than `sum`
            if index:
                grad, x = np.dot(self.layers[index][0].T, grad), activations[index]
                if grad_trunk is not None and index == len(self.layers) - 1:
                    grad += grad_trunk
                grad *= 1 - x * x if self._tanh else x > 0
