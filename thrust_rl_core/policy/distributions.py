"""Drawing actions from a policy network's outputs, in NumPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.snapshot import Exploration
from thrust_rl_core.spaces.actions import ActionSpace, Head
from thrust_rl_core.spaces.masks import CLOSED

LOG_STD_RANGE = (-20.0, 2.0)
HALF_LOG_TAU = 0.5 * math.log(math.tau)


def draw_actions(
    space: ActionSpace,
    heads: Sequence[Head],
    outputs: Array,
    log_std: Array,
    masks: Array | None,
    random: np.random.Generator | None,
    noise: Array | None = None,
) -> tuple[Array, Array]:
    """Return actions [N, A] and their log-probabilities [N]. Without `random`, they are the likeliest.

    `noise` is the standard normal noise of the real elements, if that has been drawn already.
    """
    if masks is not None:
        outputs = outputs.copy()
        outputs[:, : space.mask_width][~masks] = CLOSED
    if noise is None:
        draw = random.standard_normal if random and space.real_size else np.zeros
        noise = draw((len(outputs), space.real_size), np.float32)
    actions = np.empty((len(outputs), space.size), space.dtype)
    log_probs = np.zeros(len(outputs), np.float32)
    for head in heads:
        own = outputs[:, head.outputs]
        match head.distribution:
            case "categorical":
                drawn = _categorical(own, random)
            case "gaussian":
                drawn = _gaussian(own, log_std, noise)
            case "squashed_gaussian":
                drawn = _squashed_gaussian(own, noise)
        actions[:, head.elements] = drawn[0]
        log_probs += drawn[1].sum(axis=1)
    return space.from_unit(actions), log_probs - space.log_scale


def random_actions(
    space: ActionSpace,
    count: int,
    masks: Array | None,
    random: np.random.Generator,
    noise: Array | None = None,
) -> tuple[Array, Array]:
    """Draw actions [N, A] uniformly, and return them with their log-probabilities [N].

    With standard normal `noise`, the real elements are its quantiles.
    """
    unit = np.empty((count, space.size), space.dtype)
    log_probs = np.full(count, -space.real_size * math.log(2) - space.log_scale, np.float32)
    logits = np.zeros((count, space.mask_width), np.float32)
    if masks is not None:
        logits[~masks] = CLOSED
    for head in space.heads():
        if head.distribution == "categorical":
            unit[:, head.elements], own = _categorical(logits[:, head.outputs], random)
            log_probs += own[:, 0]
        elif noise is None:
            unit[:, head.elements] = random.uniform(-1, 1, (count, space.real_size))
        else:
            unit[:, head.elements] = np.vectorize(math.erf, otypes=[np.float32])(noise / math.sqrt(2))
    return space.from_unit(unit), log_probs


def random_member(space: ActionSpace, mask: Array | None, random: np.random.Generator) -> Any:
    """Draw one action uniformly, in the form that an environment takes."""
    actions, _ = random_actions(space, 1, None if mask is None else mask[None], random)
    return space.member(space.for_environment(actions), 0)


def epsilon_greedy(
    space: ActionSpace,
    exploration: Exploration,
    greedy: Array,
    state: Array,
    masks: Array | None,
    random: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Replace some greedy actions with random ones that are held, and return what `Policy.step` does.

    The log-probability is 0 for a greedy action, and that of a uniform draw for an exploratory one.
    """
    left, held = state[:, 0], state[:, 1:].astype(np.int64)
    if masks is not None:  # an action is held only for as long as it is allowed
        left = left * np.take_along_axis(masks, held + space.mask_starts, axis=1).all(axis=1)
    drawn, log_probs = random_actions(space, len(greedy), masks, random)
    starts = (left == 0) & (random.random(len(greedy)) < exploration.epsilon)
    left = np.where(starts, np.minimum(random.zipf(2.0, len(greedy)), exploration.max_repeat), left)
    held = np.where(starts[:, None], space.to_unit(drawn), held)
    actions = np.where(left[:, None] > 0, space.from_unit(held), greedy)
    next_state = np.column_stack([np.maximum(left - 1, 0), held]).astype(np.float32)
    return actions, log_probs * (left > 0), next_state


def correlated_noise(previous: Array, correlation: float, random: np.random.Generator) -> Array:
    """Draw standard normal noise [N, A] that follows on from `previous`, or afresh where that is 0."""
    kept = np.float32(correlation) * (previous != 0)
    fresh = random.standard_normal(previous.shape, np.float32)
    noise: Array = kept * previous + np.sqrt(1 - kept * kept) * fresh
    return noise


def expected_bins(logits: Array, bins: int) -> Array:
    """Turn the logits [N, C × bins] of a histogram for each choice into the mean index of each: [N, C]."""
    logits = logits.reshape(len(logits), -1, bins)
    weights = np.exp(logits - logits.max(axis=2, keepdims=True))
    means: Array = weights @ np.arange(bins, dtype=np.float32) / weights.sum(axis=2)
    return means


def _categorical(logits: Array, random: np.random.Generator | None) -> tuple[Array, Array]:
    chosen = (logits + random.gumbel(size=logits.shape) if random else logits).argmax(axis=1)
    log_probs = logits[np.arange(len(logits)), chosen] - np.logaddexp.reduce(logits, axis=1)
    return chosen[:, None], log_probs[:, None]


def _gaussian(mean: Array, log_std: Array, noise: Array) -> tuple[Array, Array]:
    log_std = log_std.clip(*LOG_STD_RANGE)
    return mean + np.exp(log_std) * noise, -0.5 * noise * noise - log_std - HALF_LOG_TAU


def _squashed_gaussian(outputs: Array, noise: Array) -> tuple[Array, Array]:
    size = outputs.shape[1] // 2
    unsquashed, log_density = _gaussian(outputs[:, :size], outputs[:, size:], noise)
    # log(1 − tanh²(u)), in a form that stays finite for large u.
    return np.tanh(unsquashed), log_density - 2 * (math.log(2) - np.logaddexp(unsquashed, -unsquashed))
