"""Acting on a snapshot, in NumPy."""

import warnings
from typing import Any

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.policy import onnx_encoder
from thrust_rl_core.policy.distributions import (
    actions_from_noise,
    correlated_noise,
    draw_actions,
    epsilon_greedy,
    expected_bins,
    random_actions,
)
from thrust_rl_core.policy.snapshot import Mode, Snapshot
from thrust_rl_core.spaces.masks import flat_mask, mask_in
from thrust_rl_core.spaces.specs import Head, Spaces


class Policy:
    """A trained policy: a raw observation in, a valid action out."""

    def __init__(
        self, snapshot: Snapshot, spaces: Spaces | None = None, seed: int | np.random.Generator | None = None
    ) -> None:
        self.snapshot = snapshot
        self.spaces = spaces or Spaces.from_json(snapshot.spaces)
        self._random = np.random.default_rng(seed)

        self.heads = self.spaces.action.heads(snapshot.actor.distribution)
        self._log_std = snapshot.actor.weights.get("log_std", np.zeros(0))
        # What acting remembers of an episode: the last noise, or a random action and the steps it has left.
        actor, size = snapshot.actor, self.spaces.action.size
        self.state_width = (
            1 + size if actor.exploration else size * (actor.distribution == "squashed_gaussian")
        )
        self.layers = _checked_layers(snapshot, self.spaces, self.heads)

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
        masks = None if mask is None else mask[None]
        actions, _ = self.decide(leaves, "sample" if stochastic else "greedy", masks)
        return space.member(space.for_environment(actions), 0)

    def step(
        self, observations: list[Array], state: Array | None, masks: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Act for training. Return unclipped actions [N, A], their log-probabilities [N] and the next state.

        The state [N, state_width] outlasts a new snapshot. It is zeros, or None, at the start of an episode.
        """
        if state is None or state.shape[1] != self.state_width:
            state = np.zeros((len(observations[0]), self.state_width), np.float32)
        actor, space = self.snapshot.actor, self.spaces.action
        if actor.exploration:
            greedy, _ = self.decide(observations, "greedy", masks)
            return epsilon_greedy(space, actor.exploration, greedy, state, masks, self._random)
        if actor.noise_correlation and actor.mode != "greedy":
            noise = correlated_noise(state, actor.noise_correlation, self._random)
            outputs = None if actor.mode == "random" else self.outputs(observations)
            return *actions_from_noise(space, outputs, noise), noise
        return *self.decide(observations, masks=masks), state

    def decide(
        self, observations: list[Array], mode: Mode | None = None, masks: Array | None = None
    ) -> tuple[Array, Array]:
        """Return unclipped actions [N, A] and their log-probabilities [N] for a batch of leaves."""
        mode = mode or self.snapshot.actor.mode
        space = self.spaces.action
        if mode == "random":
            return random_actions(space, len(observations[0]), masks, self._random)
        if mode != "greedy" and self.snapshot.actor.exploration:
            return self.step(observations, None, masks)[:2]
        random = self._random if mode == "sample" else None
        return draw_actions(space, self.heads, self.outputs(observations), self._log_std, masks, random)

    def outputs(self, observations: list[Array]) -> Array:
        """Run the network: logits, action values, means, or means and then log standard deviations."""
        actor = self.snapshot.actor
        x = self.spaces.observation.features(observations)
        if actor.scaling:
            x = actor.scaling(x)
        if actor.encoder:
            x = onnx_encoder.encode(actor.encoder, actor.weights, x)
            if x.shape[1:] != self.layers[0][0].shape[:1]:
                raise FormatError("the snapshot's encoder does not fit its first layer")
        for weight, bias in self.layers[:-1]:
            x = x.dot(weight)
            x += bias
            x = np.tanh(x, out=x) if actor.activation == "tanh" else np.maximum(x, 0, out=x)
        weight, bias = self.layers[-1]
        outputs: Array = x.dot(weight) + bias
        return expected_bins(outputs, actor.value_bins) if actor.value_bins else outputs


def _checked_layers(snapshot: Snapshot, spaces: Spaces, heads: list[Head]) -> list[tuple[Array, Array]]:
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
    if (
        not layers
        or width != heads[-1].outputs.stop * (actor.value_bins or 1)
        or (action.continuous and (actor.value_bins or actor.exploration))
        or (actor.noise_correlation and actor.distribution != "squashed_gaussian")
        or action.continuous == (actor.distribution == "categorical")
        or (actor.distribution == "gaussian" and np.shape(weights.get("log_std", ())) != (action.size,))
    ):
        raise FormatError(f"the snapshot's network does not fit the action space {action.leaf}")
    return layers
