"""A2C's gradient by hand, in NumPy.

On small networks, torch spends more on dispatch and on the graph than on arithmetic. A test holds
this to the results of `a2c_loss`.
"""

from collections.abc import Sequence

import numpy as np
import torch

from thrust_rl_core.arrays import Array
from thrust_rl_core.config import A2CConfig
from thrust_rl_core.policy import HALF_LOG_TAU, LOG_STD_RANGE
from thrust_rl_learner.algorithms.a2c_loss import MAX_LOG_RATIO, Slope, estimate
from thrust_rl_learner.algorithms.base import Losses
from thrust_rl_learner.networks.actor_critic import ActorCritic
from thrust_rl_learner.networks.adam import Adam
from thrust_rl_learner.step_queue import Steps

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
    def __init__(self, logits: Array, choices: Sequence[int], actions: Array) -> None:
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


class FastLoss:
    def __init__(self, config: A2CConfig, networks: ActorCritic, optimisers: Sequence[Adam]) -> None:
        self._config, self._choices = config, networks.choices
        self._weights = {name: weight.detach().numpy() for name, weight in networks.named_parameters()}
        self._flat = [torch.zeros(optimiser.size) for optimiser in optimisers]
        self._gradient = {
            name: view.numpy()
            for optimiser, flat in zip(optimisers, self._flat, strict=True)
            for name, view in optimiser.views(flat).items()
        }
        self._actor, self._critic = (
            _Perceptron(name, self._weights, self._gradient, config.activation == "tanh")
            for name in ("actor", "critic")
        )

    @staticmethod
    def suits(networks: ActorCritic) -> bool:
        weights = list(networks.parameters())
        return weights[0].is_cpu and sum(weight.numel() for weight in weights) <= MAX_PARAMETERS

    @np.errstate(all="ignore")  # whatever is not finite is caught before the step
    def __call__(self, steps: Steps) -> Slope:
        config, shared, size = self._config, self._config.shared_trunk, len(steps.rewards)
        actor_trail = self._actor.forward(steps.features.T)
        critic_trail = self._critic.forward(actor_trail[-2] if shared else steps.features.T)
        values = critic_trail[-1][0]
        # Within a segment, the next value is the next step's, so only the ends need another pass.
        ends = steps.next_features[steps.last].T
        next_values = np.append(values[1:], values[:1])
        next_values[steps.last] = self._critic.forward(self._actor.forward(ends)[-2] if shared else ends)[-1][
            0
        ]

        policy = self._distribution(actor_trail[-1], steps.actions)
        log_ratios = policy.log_prob - steps.log_probs
        ratios = np.exp(np.minimum(log_ratios, MAX_LOG_RATIO))
        estimates = estimate(config, steps.rewards, values, next_values, ratios, steps.terminated, steps.last)
        targets, advantages = (each.astype(np.float32) for each in estimates)
        errors = values - targets

        of_values = (2 * config.value_coef / size * errors)[None]
        self._critic.backward(critic_trail, of_values)
        into_trunk = self._critic.input_slope(0, of_values) if shared else None
        self._actor.backward(actor_trail, policy.slope(-advantages / size, -config.entropy_coef), into_trunk)

        policy_loss, value_loss = -float(policy.log_prob @ advantages) / size, float(errors @ errors) / size
        total = policy_loss + config.value_coef * value_loss - config.entropy_coef * policy.entropy
        kl_divergence = float((ratios - 1 - log_ratios).sum()) / size
        losses = Losses(total, policy_loss, value_loss, policy.entropy, kl_divergence)
        return Slope(self._flat, losses, float(targets @ targets) / size)

    def _distribution(self, outputs: Array, actions: Array) -> _Categorical | _Gaussian:
        if self._choices:
            return _Categorical(outputs, self._choices, actions)
        return _Gaussian(outputs, self._weights["actor.log_std"], self._gradient["actor.log_std"], actions)
