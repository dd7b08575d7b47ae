"""An actor-critic's gradient by hand, in NumPy.

On small networks, torch spends more on dispatch and on the graph than on arithmetic. Tests hold
this to autograd's results.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from thrust_rl_core.arrays import Array
from thrust_rl_core.masks import CLOSED
from thrust_rl_core.policy import HALF_LOG_TAU, LOG_STD_RANGE
from thrust_rl_learner.networks.actor_critic import ActorCritic
from thrust_rl_learner.networks.adam import Adam

MAX_PARAMETERS = 100_000  # beyond this, arithmetic is the cost, and torch can use more threads

Arrays = dict[str, Array]


class _Perceptron:
    """One MLP, on views of its weights and of the gradient. Activations are [width, B]."""

    def __init__(self, name: str, weights: Arrays, gradient: Arrays, tanh: bool) -> None:
        count = sum(key.startswith(name) and key.endswith(".bias") for key in weights)
        keys = [(f"{name}.layers.{i}.weight", f"{name}.layers.{i}.bias") for i in range(count)]
        self._layers = [(weights[weight], weights[bias][:, None]) for weight, bias in keys]
        self._gradients = [(gradient[weight], gradient[bias]) for weight, bias in keys]
        self._tanh = tanh

    def forward(self, x: Array) -> list[Array]:
        """Return each layer's input, and then the output."""
        trail = [x]
        for weight, bias in self._layers:
            x = weight @ x
            x += bias
            if len(trail) < len(self._layers):
                x = np.tanh(x, out=x) if self._tanh else np.maximum(x, 0, out=x)
            trail.append(x)
        return trail

    def backward(self, trail: list[Array], slope: Array, into_trunk: Array | None = None) -> None:
        """Write the gradient, given the output's. `into_trunk` joins it at the last hidden layer."""
        for index in reversed(range(len(self._layers))):
            x, (of_weight, of_bias) = trail[index], self._gradients[index]
            np.matmul(slope, x.T, out=of_weight)
            slope.sum(axis=1, out=of_bias)
            if index:
                slope = self.input_slope(index, slope)
                if into_trunk is not None:
                    slope += into_trunk
                    into_trunk = None
                slope *= 1 - x * x if self._tanh else x > 0

    def input_slope(self, index: int, slope: Array) -> Array:
        result: Array = np.dot(self._layers[index][0].T, slope)
        return result


class _Categorical:
    def __init__(self, logits: Array, choices: Sequence[int], actions: Array, masks: Array | None) -> None:
        if masks is not None:
            logits = np.where(masks.T, logits, np.float32(CLOSED))
        starts = np.cumsum([0, *choices[:-1]])
        self._parts = [slice(start, start + count) for start, count in zip(starts, choices, strict=True)]
        self._log_probs = logits
        for part in self._parts:
            logits[part] -= logits[part].max(axis=0)
            logits[part] -= np.log(np.exp(logits[part]).sum(axis=0))
        self._probs = np.exp(logits)
        self._entropies = [-(self._probs[part] * logits[part]).sum(axis=0) for part in self._parts]
        self._chosen = (actions + starts).T, np.arange(len(actions))
        self.log_prob: Array = logits[self._chosen].sum(axis=0)
        self.entropy = float(sum(each.mean() for each in self._entropies))

    def slope(self, of_log_prob: Array, of_entropy: float) -> Array:
        """Return the gradient by the outputs, given that by each log-probability and the mean entropy."""
        surprise = self._log_probs.copy()
        for part, entropy in zip(self._parts, self._entropies, strict=True):
            surprise[part] += entropy
        slope: Array = -self._probs * (of_log_prob + of_entropy / len(of_log_prob) * surprise)
        slope[self._chosen] += of_log_prob
        return slope


class _Gaussian:
    def __init__(self, mean: Array, log_std: Array, of_log_std: Array, actions: Array) -> None:
        clipped = log_std.clip(*LOG_STD_RANGE)
        self._free, self._of_log_std = clipped == log_std, of_log_std
        self._precision = np.exp(-clipped)[:, None]
        self._noise = (actions.T - mean) * self._precision
        constant = float((clipped + HALF_LOG_TAU).sum())
        self.log_prob: Array = -0.5 * (self._noise * self._noise).sum(axis=0) - constant
        self.entropy = constant + 0.5 * len(log_std)

    def slope(self, of_log_prob: Array, of_entropy: float) -> Array:
        """Do as `_Categorical.slope` does, and write the gradient of the log standard deviation."""
        self._of_log_std[:] = self._free * ((self._noise * self._noise - 1) @ of_log_prob + of_entropy)
        slope: Array = of_log_prob * self._noise * self._precision
        return slope


class Pass(NamedTuple):
    """What a forward pass gives, and what it leaves for the backward one."""

    policy: _Categorical | _Gaussian
    values: Array  # [B]
    actor_trail: list[Array]
    critic_trail: list[Array]


class HandNetworks:
    def __init__(self, networks: ActorCritic, optimisers: Sequence[Adam]) -> None:
        self._choices, self._shared = networks.choices, networks.shared
        self._weights = {name: weight.detach().numpy() for name, weight in networks.named_parameters()}
        self._flat = [torch.zeros(optimiser.size) for optimiser in optimisers]
        self._gradient = {
            name: view.numpy()
            for optimiser, flat in zip(optimisers, self._flat, strict=True)
            for name, view in optimiser.views(flat).items()
        }
        self._actor, self._critic = (
            _Perceptron(name, self._weights, self._gradient, networks.actor.activation == "tanh")
            for name in ("actor", "critic")
        )

    @staticmethod
    def suit(networks: ActorCritic) -> bool:
        weights = list(networks.parameters())
        small = sum(weight.numel() for weight in weights) <= MAX_PARAMETERS
        return small and weights[0].is_cpu and networks.encoder is None

    def values(self, scaled: Array) -> Array:
        x = self._actor.forward(scaled.T)[-2] if self._shared else scaled.T
        values: Array = self._critic.forward(x)[-1][0]
        return values

    def forward(self, scaled: Array, actions: Array, masks: Array | None) -> Pass:
        actor_trail = self._actor.forward(scaled.T)
        critic_trail = self._critic.forward(actor_trail[-2] if self._shared else scaled.T)
        if self._choices:
            policy: _Categorical | _Gaussian = _Categorical(actor_trail[-1], self._choices, actions, masks)
        else:
            log_std = "actor.log_std"
            policy = _Gaussian(actor_trail[-1], self._weights[log_std], self._gradient[log_std], actions)
        return Pass(policy, critic_trail[-1][0], actor_trail, critic_trail)

    def backward(
        self, done: Pass, of_log_probs: Array, of_entropy: float, of_values: Array
    ) -> list[torch.Tensor]:
        """Return each optimiser's flat gradient, given those by the log-probabilities, entropy and values."""
        self._critic.backward(done.critic_trail, of_values[None])
        into_trunk = self._critic.input_slope(0, of_values[None]) if self._shared else None
        self._actor.backward(done.actor_trail, done.policy.slope(of_log_probs, of_entropy), into_trunk)
        return self._flat
