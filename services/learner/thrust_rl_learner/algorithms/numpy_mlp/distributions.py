"""Distributions of actions, and their gradients by a network's outputs [outputs, B]."""

from collections.abc import Sequence

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.distributions import HALF_LOG_TAU, LOG_STD_RANGE
from thrust_rl_core.spaces.actions import Head
from thrust_rl_core.spaces.masks import CLOSED


class Categorical:
    def __init__(self, logits: Array, heads: Sequence[Head], actions: Array, masks: Array | None) -> None:
        if masks is not None:
            logits = np.where(masks.T, logits, np.float32(CLOSED))
        self._parts = [head.outputs for head in heads]
        self._log_probs = logits
        for part in self._parts:
            logits[part] -= logits[part].max(axis=0)
            logits[part] -= np.log(np.exp(logits[part]).sum(axis=0))
        self._probs = np.exp(logits)
        self._entropies = [-(self._probs[part] * logits[part]).sum(axis=0) for part in self._parts]
        rows: Array = (actions + [part.start for part in self._parts]).T
        self._chosen = rows, np.arange(len(actions))
        self.log_prob: Array = logits[self._chosen].sum(axis=0)
        self.entropy = sum(float(each.sum()) for each in self._entropies) / len(actions)

    def backward(self, grad_log_prob: Array, grad_entropy: float) -> Array:
        """Return the gradient by the outputs, given that by each log-probability and the mean entropy."""
        surprise = self._log_probs.copy()
        for part, entropy in zip(self._parts, self._entropies, strict=True):
            surprise[part] += entropy
        grad: Array = -self._probs * (grad_log_prob + grad_entropy / len(grad_log_prob) * surprise)
        grad[self._chosen] += grad_log_prob
        return grad


class Gaussian:
    def __init__(self, mean: Array, log_std: Array, grad_log_std: Array, actions: Array) -> None:
        clipped = log_std.clip(*LOG_STD_RANGE)
        self._free, self._grad_log_std = clipped == log_std, grad_log_std
        self._precision = np.exp(-clipped)[:, None]
        self._noise = (actions.T - mean) * self._precision
        constant = float((clipped + HALF_LOG_TAU).sum())
        self.log_prob: Array = -0.5 * (self._noise * self._noise).sum(axis=0) - constant
        self.entropy = constant + 0.5 * len(log_std)

    def backward(self, grad_log_prob: Array, grad_entropy: float) -> Array:
        """Do as `Categorical.backward` does, and write the gradient of the log standard deviation."""
        self._grad_log_std[:] = self._free * ((self._noise * self._noise - 1) @ grad_log_prob + grad_entropy)
        grad: Array = grad_log_prob * self._noise * self._precision
        return grad
