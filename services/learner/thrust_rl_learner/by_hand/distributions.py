"""Distributions of actions, and their gradients by a network's outputs [outputs, B]."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.masks import CLOSED
from thrust_rl_core.policy import HALF_LOG_TAU, LOG_STD_RANGE


class Categorical:
    def __init__(self, logits: Array, choices: Sequence[int], actions: Array, masks: Array | None) -> None:
        if masks is not None:
            logits = np.where(masks.T, logits, np.float32(CLOSED))
        starts = [0, *accumulate(choices[:-1])]
        self._parts = [slice(start, start + count) for start, count in zip(starts, choices, strict=True)]
        self._log_probs = logits
        for part in self._parts:
            logits[part] -= logits[part].max(axis=0)
            logits[part] -= np.log(np.exp(logits[part]).sum(axis=0))
        self._probs = np.exp(logits)
        self._entropies = [-(self._probs[part] * logits[part]).sum(axis=0) for part in self._parts]
        rows: Array = (actions + starts).T
        self._chosen = rows, np.arange(len(actions))
        self.log_prob: Array = logits[self._chosen].sum(axis=0)
        self.entropy = sum(float(each.sum()) for each in self._entropies) / len(actions)

    def slope(self, of_log_prob: Array, of_entropy: float) -> Array:
        """Return the gradient by the outputs, given that by each log-probability and the mean entropy."""
        surprise = self._log_probs.copy()
        for part, entropy in zip(self._parts, self._entropies, strict=True):
            surprise[part] += entropy
        slope: Array = -self._probs * (of_log_prob + of_entropy / len(of_log_prob) * surprise)
        slope[self._chosen] += of_log_prob
        return slope


class Gaussian:
    def __init__(self, mean: Array, log_std: Array, of_log_std: Array, actions: Array) -> None:
        clipped = log_std.clip(*LOG_STD_RANGE)
        self._free, self._of_log_std = clipped == log_std, of_log_std
        self._precision = np.exp(-clipped)[:, None]
        self._noise = (actions.T - mean) * self._precision
        constant = float((clipped + HALF_LOG_TAU).sum())
        self.log_prob: Array = -0.5 * (self._noise * self._noise).sum(axis=0) - constant
        self.entropy = constant + 0.5 * len(log_std)

    def slope(self, of_log_prob: Array, of_entropy: float) -> Array:
        """Do as `Categorical.slope` does, and write the gradient of the log standard deviation."""
        self._of_log_std[:] = self._free * ((self._noise * self._noise - 1) @ of_log_prob + of_entropy)
        slope: Array = of_log_prob * self._noise * self._precision
        return slope


class SquashedGaussian:
    def __init__(self, outputs: Array, noise: Array) -> None:
        mean, log_std = outputs[: len(noise)], outputs[len(noise) :]
        clipped = log_std.clip(*LOG_STD_RANGE)
        self._free, self._spread = clipped == log_std, np.exp(clipped) * noise
        unsquashed = mean + self._spread
        self.actions: Array = np.tanh(unsquashed)
        log_slope = 2 * (math.log(2) - np.logaddexp(unsquashed, -unsquashed))
        self.log_prob: Array = (-0.5 * noise * noise - clipped - HALF_LOG_TAU - log_slope).sum(axis=0)

    def slope(self, of_log_prob: float, of_actions: Array) -> Array:
        """Return the gradient by the outputs, given that by each log-probability and each action."""
        of_mean = 2 * of_log_prob * self.actions + of_actions * (1 - self.actions * self.actions)
        return np.concatenate([of_mean, self._free * (of_mean * self._spread - of_log_prob)])
