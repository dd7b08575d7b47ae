"""Acting on a snapshot, in NumPy."""

import math
import warnings
from typing import Any

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.policy import onnx_encoder
from thrust_rl_core.policy.snapshot import Mode, Snapshot
from thrust_rl_core.spaces.masks import CLOSED, flat_mask, mask_in
from thrust_rl_core.spaces.specs import ActionSpace, Spaces

LOG_STD_RANGE = (-20.0, 2.0)
HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Policy:
    """A trained policy: a raw observation in, a valid action out."""

    def __init__(
        self, snapshot: Snapshot, spaces: Spaces | None = None, seed: int | np.random.Generator | None = None
    ) -> None:
        self.snapshot = snapshot
        self.spaces = spaces or Spaces.from_json(snapshot.spaces)
        self._random = np.random.default_rng(seed)
        self._layers = _checked_layers(snapshot, self.spaces)

    @property
    def version(self) -> int:
        return self.snapshot.version

    def reset(self) -> None:
        """Mark the start of an episode. A feed-forward policy remembers nothing, so nothing changes."""

    def act(self, observation: Any, *, stochastic: bool = False, action_mask: Any = None) -> Any:
        """Return the greedy action for one observation, or a sampled one.

        A mask that is part of the observation, as its key `action_mask`, need not be given again.
        """
        space = self.spaces.action
        leaves = [leaf[None] for leaf in self.spaces.observation.split(observation)]
        mask = flat_mask(mask_in(observation) if action_mask is None else action_mask, space)
        if mask is None and self.snapshot.masked:
            warnings.warn("this policy was trained with action masks. Pass action_mask.", stacklevel=2)
        actions, _ = self.decide(
            leaves, "sample" if stochastic else "greedy", None if mask is None else mask[None]
        )
        return space.member(space.for_environment(actions), 0)

    def decide(
        self, observations: list[Array], mode: Mode | None = None, masks: Array | None = None
    ) -> tuple[Array, Array]:
        """Return unclipped actions [N, A] and their log-probabilities [N] for a batch of leaves."""
        mode = mode or self.snapshot.actor.mode
        space = self.spaces.action
        if mode == "random":
            return random_actions(space, len(observations[0]), masks, self._random)
        outputs = self.outputs(observations)
        if not space.continuous:
            return _categorical(space, outputs, masks, self._random if mode == "sample" else None)
        unit, log_prob = self._gaussian(outputs, mode == "sample")
        return space.from_unit(unit), log_prob - space.log_scale

    def outputs(self, observations: list[Array]) -> Array:
        """Run the network: logits, means, or means and then log standard deviations."""
        actor = self.snapshot.actor
        x = self.spaces.observation.features(observations)
        if actor.scaling:
            x = actor.scaling(x)
        if actor.encoder:
            x = onnx_encoder.encode(actor.encoder, actor.weights, x)
            if x.shape[1:] != self._layers[0][0].shape[:1]:
                raise FormatError("the snapshot's encoder does not fit its first layer")
        for weight, bias in self._layers[:-1]:
            x = x.dot(weight)
            x += bias
            x = np.tanh(x, out=x) if actor.activation == "tanh" else np.maximum(x, 0, out=x)
        weight, bias = self._layers[-1]
        outputs: Array = x.dot(weight) + bias
        return outputs

    def _gaussian(self, outputs: Array, sample: bool) -> tuple[Array, Array]:
        actor, size = self.snapshot.actor, self.spaces.action.size
        squashed = actor.distribution == "squashed_gaussian"
        mean = outputs[:, :size]
        log_std = (outputs[:, size:] if squashed else actor.weights["log_std"]).clip(*LOG_STD_RANGE)
        noise = self._random.standard_normal(mean.shape, np.float32) if sample else np.zeros_like(mean)
        unit = mean + np.exp(log_std) * noise
        log_density = -0.5 * noise * noise - log_std - HALF_LOG_TAU
        if squashed:
            # log(1 − tanh²(u)), in a form that stays finite for large u.
            log_density -= 2 * (math.log(2) - np.logaddexp(unit, -unit))
            unit = np.tanh(unit)
        return unit, log_density.sum(axis=1)


def random_actions(
    space: ActionSpace, count: int, masks: Array | None, random: np.random.Generator
) -> tuple[Array, Array]:
    """Draw actions [N, A] uniformly, and return them with their log-probabilities [N]."""
    if not space.continuous:
        return _categorical(space, np.zeros((count, sum(space.choices)), np.float32), masks, random)
    unit = random.uniform(-1, 1, (count, space.size)).astype(np.float32)
    return space.from_unit(unit), np.full(count, -space.size * math.log(2) - space.log_scale, np.float32)


def _categorical(
    space: ActionSpace, outputs: Array, masks: Array | None, random: np.random.Generator | None
) -> tuple[Array, Array]:
    """Draw from logits, or without `random` take the largest."""
    if masks is not None:
        outputs = np.where(masks, outputs, np.float32(CLOSED))
    rows = np.arange(len(outputs))
    scores = outputs + random.gumbel(size=outputs.shape) if random else outputs
    indices = np.empty((len(outputs), space.size), np.int64)
    log_prob = np.zeros(len(outputs), np.float32)
    start = 0
    for element, count in enumerate(space.choices):
        logits = outputs[:, start : start + count]
        indices[:, element] = chosen = scores[:, start : start + count].argmax(axis=1)
        log_prob += logits[rows, chosen] - np.logaddexp.reduce(logits, axis=1)
        start += count
    return space.from_unit(indices), log_prob


def _checked_layers(snapshot: Snapshot, spaces: Spaces) -> list[tuple[Array, Array]]:
    """Return each layer's weight [in, out] and bias, and refuse a network that does not fit the spaces."""
    actor, action = snapshot.actor, spaces.action
    weights = actor.weights
    layers: list[tuple[Array, Array]] = []
    width = spaces.observation.width
    if (scaling := actor.scaling) and not (
        scaling.mean.shape == scaling.std.shape == (width,) and scaling.std.min() > 0
    ):
        raise FormatError("the snapshot's scaling does not fit its observations")
    if actor.encoder:
        (width,) = np.shape(weights.get("layers.0.weight", ()))[-1:]
    while (weight := weights.get(f"layers.{len(layers)}.weight")) is not None:
        bias = weights.get(f"layers.{len(layers)}.bias")
        if bias is None or bias.ndim != 1 or weight.shape != (len(bias), width):
            raise FormatError(f"layer {len(layers)} of the snapshot does not fit its input")
        layers.append((weight.T, bias))
        width = len(bias)
    outputs = {
        "categorical": sum(action.choices),
        "gaussian": action.size,
        "squashed_gaussian": 2 * action.size,
    }
    if (
        not layers
        or width != outputs[actor.distribution]
        or action.continuous == (actor.distribution == "categorical")
        or (actor.distribution == "gaussian" and np.shape(weights.get("log_std", ())) != (action.size,))
    ):
        raise FormatError(f"the snapshot's network does not fit the action space {action.leaf}")
    return layers
