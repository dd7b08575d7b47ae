"""Drawing actions from a policy network's outputs, in NumPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.spaces.masks import CLOSED
from thrust_rl_core.spaces.specs import ActionSpace, Head

LOG_STD_RANGE = (-20.0, 2.0)
HALF_LOG_TAU = 0.5 * math.log(math.tau)


def draw_actions(
    space: ActionSpace,
    heads: Sequence[Head],
    outputs: Array,
    log_std: Array,
    masks: Array | None,
    random: np.random.Generator | None,
) -> tuple[Array, Array]:
    """Return actions [N, A] and their log-probabilities [N]. Without `random`, they are the likeliest."""
    if masks is not None:
        outputs = np.where(masks, outputs, np.float32(CLOSED))
    actions = np.empty((len(outputs), space.size), space.dtype)
    log_probs = np.zeros(len(outputs), np.float32)
    for head in heads:
        own = outputs[:, head.outputs]
        match head.distribution:
            case "categorical":
                drawn = _categorical(own, random)
            case "gaussian":
                drawn = _gaussian(own, log_std[head.elements], random)
            case "squashed_gaussian":
                drawn = _squashed_gaussian(own, random)
        actions[:, head.elements] = drawn[0]
        log_probs += drawn[1].sum(axis=1)
    return space.from_unit(actions), log_probs - space.log_scale


def random_actions(
    space: ActionSpace, count: int, masks: Array | None, random: np.random.Generator
) -> tuple[Array, Array]:
    """Draw actions [N, A] uniformly, and return them with their log-probabilities [N]."""
    if not space.continuous:
        logits = np.zeros((count, space.mask_width), np.float32)
        return draw_actions(space, space.heads(), logits, np.zeros(0), masks, random)
    unit = random.uniform(-1, 1, (count, space.size)).astype(np.float32)
    return space.from_unit(unit), np.full(count, -space.size * math.log(2) - space.log_scale, np.float32)


def random_member(space: ActionSpace, mask: Array | None, random: np.random.Generator) -> Any:
    """Draw one action uniformly, in the form that an environment takes."""
    actions, _ = random_actions(space, 1, None if mask is None else mask[None], random)
    return space.member(space.for_environment(actions), 0)


def _categorical(logits: Array, random: np.random.Generator | None) -> tuple[Array, Array]:
    chosen = (logits + random.gumbel(size=logits.shape) if random else logits).argmax(axis=1)
    log_probs = logits[np.arange(len(logits)), chosen] - np.logaddexp.reduce(logits, axis=1)
    return chosen[:, None], log_probs[:, None]


def _gaussian(mean: Array, log_std: Array, random: np.random.Generator | None) -> tuple[Array, Array]:
    log_std = log_std.clip(*LOG_STD_RANGE)
    noise = random.standard_normal(mean.shape, np.float32) if random else np.zeros_like(mean)
    return mean + np.exp(log_std) * noise, -0.5 * noise * noise - log_std - HALF_LOG_TAU


def _squashed_gaussian(outputs: Array, random: np.random.Generator | None) -> tuple[Array, Array]:
    size = outputs.shape[1] // 2
    unsquashed, log_density = _gaussian(outputs[:, :size], outputs[:, size:], random)
    # log(1 − tanh²(u)), in a form that stays finite for large u.
    return np.tanh(unsquashed), log_density - 2 * (math.log(2) - np.logaddexp(unsquashed, -unsquashed))
