"""Log-probabilities and entropies of actions, in a network's own units."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from thrust_rl_core.policy.distributions import HALF_LOG_TAU, LOG_STD_RANGE
from thrust_rl_core.spaces.actions import Head
from thrust_rl_core.spaces.masks import CLOSED


def log_prob_and_entropy(
    heads: Sequence[Head], outputs: Tensor, log_std: Tensor, actions: Tensor, masks: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the log-probability [B] of actions [B, A], and the entropy [B], each summed over the heads."""
    logits = outputs if masks is None else outputs[:, : masks.shape[1]].masked_fill(~masks, CLOSED)
    parts = [
        categorical(logits[:, head.outputs], actions[:, head.elements].long())
        if head.distribution == "categorical"
        else gaussian(outputs[:, head.outputs], log_std, actions[:, head.elements])
        for head in heads
    ]
    log_probs, entropies = zip(*parts, strict=True)
    return torch.stack(log_probs).sum(0), torch.stack(entropies).sum(0)


def choice_log_probs(heads: Sequence[Head], outputs: Tensor, masks: Tensor) -> Tensor:
    """Return the log-probability [B, choices] of each choice of each categorical head."""
    logits = outputs[:, : masks.shape[1]].masked_fill(~masks, CLOSED)
    return torch.cat([logits[:, head.outputs].log_softmax(1) for head in heads], 1)


def categorical(logits: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-probability [B] of indices [B, 1], and the entropy [B]."""
    log_probs = logits.log_softmax(dim=1)
    return log_probs.gather(1, actions).squeeze(1), -(log_probs.exp() * log_probs).sum(dim=1)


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
    log_jacobian = 2 * (math.log(2) - torch.logaddexp(unsquashed, -unsquashed))
    return unsquashed.tanh(), (_log_density(noise, log_std) - log_jacobian).sum(dim=1)


def _log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    return -0.5 * noise.square() - log_std - HALF_LOG_TAU
