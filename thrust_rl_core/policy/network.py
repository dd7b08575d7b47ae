"""A snapshot's network, in NumPy."""

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.policy import onnx_encoder
from thrust_rl_core.policy.distributions import expected_bins
from thrust_rl_core.policy.memory import GRU, History
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_core.spaces.specs import Spaces


class PolicyNetwork:
    """Runs an actor's parts in turn: the history, the scaling, the encoder, the GRU and the MLP.

    Building it refuses an actor that does not fit the spaces.
    """

    def __init__(self, actor: Actor, spaces: Spaces) -> None:
        self._actor, self._spaces = actor, spaces
        weights, scaling, action = actor.weights, actor.scaling, spaces.action
        kind, size = actor.memory or (None, 0)
        self.history = History(spaces, size if kind == "history" else 0)
        width, units = self.history.width, size if kind == "gru" else 0
        if scaling and not (scaling.mean.shape == scaling.std.shape == (width,) and scaling.std.min() > 0):
            raise FormatError("the snapshot's scaling does not fit its observations")
        if actor.encoder:
            width = np.shape(weights.get("layers.0.weight", ()))[-1] - units
        self._encoded_width = width
        self.gru = GRU(weights, units, width, action.width) if units else None
        self.memory_width = (self.gru or self.history).state_width
        self.heads = action.heads(actor.distribution)
        self.log_std = weights.get("log_std", np.zeros(0))
        self.layers = _checked_layers(actor, width + units)
        if (
            not self.layers
            or len(self.layers[-1][1]) != self.heads[-1].outputs.stop * (actor.value_bins or 1)
            or (not action.discrete and (actor.value_bins or actor.exploration))
            or (actor.noise_correlation and actor.distribution != "squashed_gaussian")
            or action.discrete != (actor.distribution == "categorical")
            or (actor.distribution == "gaussian" and self.log_std.shape != (action.real_size,))
        ):
            raise FormatError(f"the snapshot's network does not fit the action space {action}")

    def __call__(self, observations: list[Array], memory: Array) -> tuple[Array, Array]:
        """Return the outputs of every head, and what `next_memory` needs of this step.

        The outputs are logits or action values, then means, and then any log standard deviations.
        """
        actor = self._actor
        x = seen = self._spaces.observation.features(observations)
        if self.history.steps:
            x = seen = self.history.features(x, memory)
        if actor.scaling:
            x = actor.scaling(x)
        if actor.encoder:
            x = onnx_encoder.encode(actor.encoder, actor.weights, x)
            if x.shape[1:] != (self._encoded_width,):
                raise FormatError("the snapshot's encoder does not fit its first layer")
        if self.gru:
            seen = self.gru(x, memory)
            x = np.concatenate([x, seen], axis=1)
        for weight, bias in self.layers[:-1]:
            x = x.dot(weight)
            x += bias
            x = np.tanh(x, out=x) if actor.activation == "tanh" else np.maximum(x, 0, out=x)
        weight, bias = self.layers[-1]
        outputs: Array = x.dot(weight) + bias
        return expected_bins(outputs, actor.value_bins) if actor.value_bins else outputs, seen

    def next_memory(self, seen: Array, actions: Array) -> Array:
        """Return the memory [N, memory_width] after these actions."""
        action = self._spaces.action.features(actions)
        return np.concatenate([seen, action], axis=1) if self.gru else self.history.next_state(seen, action)


def _checked_layers(actor: Actor, width: int) -> list[tuple[Array, Array]]:
    """Return each layer's weight [in, out] and bias, and refuse one that does not fit the one before."""
    layers: list[tuple[Array, Array]] = []
    while (weight := actor.weights.get(f"layers.{len(layers)}.weight")) is not None:
        bias = actor.weights.get(f"layers.{len(layers)}.bias")
        if bias is None or bias.ndim != 1 or weight.shape != (len(bias), width):
            raise FormatError(f"layer {len(layers)} of the snapshot does not fit its input")
        layers.append((weight.T, bias))
        width = len(bias)
    return layers
