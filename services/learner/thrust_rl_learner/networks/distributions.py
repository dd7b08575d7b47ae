"""Log-probabilities and entropies of actions, in a network's own units."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from thrust_rl_core.policy.inference import HALF_LOG_TAU, LOG_STD_RANGE
from thrust_rl_core.spaces.masks import CLOSED


def categorical(
    logits: Tensor, choices: Sequence[int], actions: Tensor, masks: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the log-probability [B] of indices [B, A], and the entropy [B]."""
    if masks is not None:
        logits = logits.masked_fill(~masks, CLOSED)
    parts = [part.log_softmax(dim=1) for part in logits.split_with_sizes(choices, dim=1)]
    chosen = torch.cat([part.gather(1, actions[:, index, None]) for index, part in enumerate(parts)], dim=1)
    log_probs = torch.cat(parts, dim=1)
    return chosen.sum(dim=1), -(log_probs.exp() * log_probs).sum(dim=1)


def gaussian(mean: Tensor, log_std: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-density [B] of actions [B, A], and the entropy [B]. `log_std` is [A]."""
    log_std = log_std.clamp(*LOG_STD_RANGE)
    log_prob = _log_density((actions - mean) * (-log_std).exp(), log_std).sum(dim=1)
    return log_prob, (log_std + 0.5 + HALF_LOG_TAU).sum().expand_as(log_prob)


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Turn means and log standard deviations [B, 2A] into actions [B, A] and their log-density [B]."""
    mean, log_std = outputs.chunk(2, dim=1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    unsquashed = mean + log_std.exp() * noise
    # log(1 − tanh²(u)), in a form that stays finite for large u.
    log_slope = 2 * (math.log(2) - torch.logaddexp(unsquashed, -unsquashed))
    return unsquashed.tanh(), (_log_density(noise, log_std) - log_slope).sum(dim=1)


def _log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    return -0.5 * noise.square() - log_std - HALF_LOG_TAU
