"""Acting on a snapshot, in NumPy."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import UsageError
from thrust_rl_core.policy.distributions import correlated_noise, draw_actions, epsilon_greedy, random_actions
from thrust_rl_core.policy.network import PolicyNetwork
from thrust_rl_core.policy.snapshot import Mode, Snapshot
from thrust_rl_core.spaces.masks import flat_mask, mask_in, masks_in
from thrust_rl_core.spaces.specs import Spaces


class Policy:
    """A trained policy: a raw observation in, a valid action out."""

    def __init__(
        self, snapshot: Snapshot, spaces: Spaces | None = None, seed: int | np.random.Generator | None = None
    ) -> None:
        self.snapshot = snapshot
        self.spaces = spaces or Spaces.from_json(snapshot.spaces)
        self._random = np.random.default_rng(seed)
        self.network = PolicyNetwork(snapshot.actor, self.spaces)
        self.layers = self.network.layers
        self._memories: dict[Hashable, Array] = {}  # those of `act`, by agent

        # Exploration has a state too: the last noise, or a random action and the steps that it has left.
        actor, space = snapshot.actor, self.spaces.action
        noise_width = space.real_size * (actor.distribution == "squashed_gaussian")
        self.state_width = self.network.memory_width + (1 + space.size if actor.exploration else noise_width)

    @property
    def version(self) -> int:
        return self.snapshot.version

    def reset(self, agent: Hashable = None) -> None:
        """Mark the start of an episode, so that a policy with memory forgets the last. `agent` picks one."""
        self._memories = {name: each for name, each in self._memories.items() if agent not in (None, name)}

    def act(
        self, observation: Any, *, stochastic: bool = False, action_mask: Any = None, agent: Hashable = None
    ) -> Any:
        """Return the greedy action for one observation, or a sampled one.

        A mask that is part of the observation, as its key `action_mask`, need not be given again. Where
        several agents share a policy with memory, `agent` says whose turn it is.
        """
        space = self.spaces.action
        leaves = [leaf[None] for leaf in self.spaces.observation.split(observation)]
        mask = flat_mask(mask_in(observation) if action_mask is None else action_mask, space)
        masks = None if mask is None else mask[None]
        actions, self._memories[agent] = self._play(leaves, self._memories.get(agent), masks, stochastic)
        return space.member(space.for_environment(actions), 0)

    def predict(
        self,
        observation: Any,
        state: tuple[Array] | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, tuple[Array] | None]:
        """Return the action for an observation or for a batch of them, and the state, as SB3's models do.

        A policy with memory needs its state back at the next call, and forgets where `episode_start` is true.
        """
        space, batch = self.spaces.action, self.spaces.observation.batch_shape(observation)
        leaves = [leaf if batch else leaf[None] for leaf in self.spaces.observation.split(observation, batch)]
        if action_masks is None or space.continuous:
            masks = masks_in(leaves, self.spaces)
        else:
            masks = np.array([flat_mask(each, space) for each in (action_masks if batch else [action_masks])])
        memory = None if state is None else state[0]
        if memory is not None and episode_start is not None:
            memory = np.where(np.reshape(episode_start, (-1, 1)), np.float32(0), memory)
        actions, memory = self._play(leaves, memory, masks, not deterministic)
        members = space.for_environment(actions)
        if not batch:
            members = space.member(members, 0) if space.is_nested else members[0]
        return members, (memory,) if self.network.memory_width else None

    def step(
        self, observations: list[Array], state: Array | None, masks: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Act for training. Return unclipped actions [N, A], their log-probabilities [N] and the next state.

        The state [N, state_width] outlasts a new snapshot. It is zeros, or None, at the start of an episode.
        """
        state = self.fitting_state(state, len(observations[0]))
        return self._step(observations, state, masks, self.snapshot.actor.mode)

    def fitting_state(self, state: Array | None, count: int) -> Array:
        """Return a state of `step` as it is, or zeros in place of None or of one that does not fit."""
        if state is None or state.shape[1] != self.state_width:
            return np.zeros((count, self.state_width), np.float32)
        return state

    def recorded_memory(self, state: Array) -> Array | None:
        """Return the part of a state that a step carries to the learner, which is a GRU's."""
        return state[:, : self.network.memory_width] if self.network.gru else None

    def decide(
        self,
        observations: list[Array],
        mode: Mode | None = None,
        masks: Array | None = None,
        memory: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return unclipped actions [N, A] and their log-probabilities [N] for a batch of leaves."""
        state = self._state_with(memory, len(observations[0]))
        return self._step(observations, state, masks, mode or self.snapshot.actor.mode)[:2]

    def outputs(self, observations: list[Array]) -> Array:
        """Run the network, as at the start of an episode."""
        return self.network(observations, np.zeros((len(observations[0]), self.network.memory_width), "f"))[0]

    def _state_with(self, memory: Array | None, count: int) -> Array:
        state = self.fitting_state(None, count)
        if memory is not None:
            state[:, : self.network.memory_width] = memory
        return state

    def _play(
        self, observations: list[Array], memory: Array | None, masks: Array | None, stochastic: bool
    ) -> tuple[Array, Array]:
        """Return actions and the next memory. Unlike in training, no exploration lasts beyond the step."""
        if not all(np.isfinite(leaf).all() for leaf in observations):
            raise UsageError(
                "the observation holds NaN or an infinity", "Check the sensor that it comes from."
            )
        if masks is None and self.snapshot.masked:
            warnings.warn("this policy was trained with action masks. Pass action_mask.", stacklevel=3)
        state = self._state_with(memory, len(observations[0]))
        actions, _, state = self._step(observations, state, masks, "sample" if stochastic else "greedy")
        return actions, state[:, : self.network.memory_width]

    def _step(
        self, observations: list[Array], state: Array, masks: Array | None, mode: Mode
    ) -> tuple[Array, Array, Array]:
        actor, space, network, random = self.snapshot.actor, self.spaces.action, self.network, self._random
        memory, exploring = state[:, : network.memory_width], state[:, network.memory_width :]
        outputs, seen = network(observations, memory)
        noise = None
        if actor.noise_correlation and mode != "greedy":
            noise = exploring = correlated_noise(exploring, actor.noise_correlation, random)
        if mode == "random":
            actions, log_probs = random_actions(space, len(state), masks, random, noise)
        else:
            sampler = random if mode == "sample" and not actor.exploration else None
            heads, log_std = network.heads, network.log_std
            actions, log_probs = draw_actions(space, heads, outputs, log_std, masks, sampler, noise)
            if actor.exploration and mode != "greedy":
                actions, log_probs, exploring = epsilon_greedy(
                    space, actor.exploration, actions, exploring, masks, random
                )
        if network.memory_width:
            return actions, log_probs, np.concatenate([network.next_memory(seen, actions), exploring], axis=1)
        return actions, log_probs, exploring
