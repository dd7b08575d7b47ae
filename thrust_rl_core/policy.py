"""Acting on a snapshot, in NumPy."""

import math
from typing import Any

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.snapshot import Mode, Snapshot
from thrust_rl_core.spaces import Spaces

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

    def act(self, observation: Any, *, stochastic: bool = False) -> Any:
        """Return the greedy action for one observation, or a sampled one."""
        leaves = [leaf[None] for leaf in self.spaces.observation.split(observation)]
        actions, _ = self.decide(leaves, "sample" if stochastic else "greedy")
        action = self.spaces.action.for_environment(actions)[0]
        return int(action) if self.spaces.action.leaf.kind == "Discrete" else np.asarray(action)

    def decide(self, observations: list[Array], mode: Mode | None = None) -> tuple[Array, Array]:
        """Return unclipped actions [N, A] and their log-probabilities [N] for a batch of leaves."""
        mode = mode or self.snapshot.actor.mode
        space = self.spaces.action
        if mode == "random":
            unit, log_prob = self._uniform(len(observations[0]))
        else:
            outputs = self.outputs(observations)
            choose = self._gaussian if space.continuous else self._categorical
            unit, log_prob = choose(outputs, mode == "sample")
        return space.from_unit(unit), log_prob - space.log_scale if space.continuous else log_prob

    def outputs(self, observations: list[Array]) -> Array:
        """Run the network: logits, means, or means and then log standard deviations."""
        x = self.spaces.observation.features(observations)
        for weight, bias in self._layers[:-1]:
            x = x @ weight + bias
            x = np.tanh(x) if self.snapshot.actor.activation == "tanh" else np.maximum(x, 0)
        weight, bias = self._layers[-1]
        outputs: Array = x @ weight + bias
        return outputs

    def _uniform(self, count: int) -> tuple[Array, Array]:
        space = self.spaces.action
        if space.continuous:
            unit: Array = self._random.uniform(-1, 1, (count, space.size)).astype(np.float32)
        else:
            unit = self._random.integers(space.choices, size=(count, space.size))
        volumes = [2] * space.size if space.continuous else space.choices
        return unit, np.full(count, -sum(map(math.log, volumes)), np.float32)

    def _categorical(self, outputs: Array, sample: bool) -> tuple[Array, Array]:
        choices, rows = self.spaces.action.choices, np.arange(len(outputs))
        scores = outputs + self._random.gumbel(size=outputs.shape) if sample else outputs
        indices = np.empty((len(outputs), len(choices)), np.int64)
        log_prob = np.zeros(len(outputs), np.float32)
        start = 0
        for element, count in enumerate(choices):
            logits = outputs[:, start : start + count]
            indices[:, element] = chosen = scores[:, start : start + count].argmax(axis=1)
            log_prob += logits[rows, chosen] - np.logaddexp.reduce(logits, axis=1)
            start += count
        return indices, log_prob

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


def _checked_layers(snapshot: Snapshot, spaces: Spaces) -> list[tuple[Array, Array]]:
    """Return each layer's weight [in, out] and bias, and refuse a network that does not fit the spaces."""
    actor, action = snapshot.actor, spaces.action
    weights = actor.weights
    layers: list[tuple[Array, Array]] = []
    width = spaces.observation.width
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
