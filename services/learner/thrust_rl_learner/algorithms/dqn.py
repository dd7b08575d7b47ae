"""Deep Q-learning: Mnih et al., "Human-level control through deep reinforcement learning" (2015).

It has the double targets, dueling heads and multi-step returns of Rainbow (Hessel et al., 2018), and a head
for each element of an action, as in action branching (Tavakoli et al., 2018).
"""

import copy
import math
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from thrust_rl_core.config.algorithms import DQNConfig
from thrust_rl_core.errors import UsageError
from thrust_rl_core.policy.snapshot import Actor, Exploration
from thrust_rl_learner.algorithms.base import Setup, State
from thrust_rl_learner.algorithms.common.device_update import Batch, replayable
from thrust_rl_learner.algorithms.common.encoding import encoder_for
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.algorithms.common.off_policy import OffPolicy
from thrust_rl_learner.algorithms.common.schedule import Pace, Rates
from thrust_rl_learner.algorithms.specs import DQN_SPEC
from thrust_rl_learner.buffers.normalization import LARGEST_RETURN
from thrust_rl_learner.networks.adam import Adam
from thrust_rl_learner.networks.distributions import log_prob_and_entropy
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.mlp import MLP
from thrust_rl_learner.networks.q_network import soft_update
from thrust_rl_learner.networks.state_dict import weights_of
from thrust_rl_learner.networks.value_histogram import ValueHistogram

MOST_OUTPUTS_ON_A_CPU = 1 << 17  # beyond which an update takes many seconds
SLOWING_STEPS = 2000
SPARSE_HOLD, DENSE_HOLD = 200, 8
RECENT_STEPS = 1000
IMITATION_TEMPERATURE = 0.05  # about the lead, in scaled returns, that a demonstrated action is given


class DQNNetworks(nn.Module):
    """The Q-network, its target, and a running mean of it, which is the policy that acts."""

    def __init__(self, setup: Setup, encoder: nn.Module | None, width: int) -> None:
        super().__init__()
        config, choices, seed = setup.config.dqn, setup.spaces.action.mask_width, child_seed(setup.seed, 0)
        self._bins = config.value_bins
        mlp = MLP([width, *config.hidden, (1 + choices) * self._bins], "relu", "kaiming", seed)
        *_, weight, bias = mlp.parameters()
        weight.detach().mul_(0.1)  # so that every histogram starts nearly flat
        bias.detach().zero_()
        self.online = nn.Sequential(encoder or nn.Identity(), mlp)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.encoder = copy.deepcopy(self.target[0])
        self.actor = MLP([width, *config.hidden, choices * self._bins], "relu", "kaiming", seed)
        self.actor.requires_grad_(False)
        self.update_policy(1.0)

    def logits(self, network: nn.Sequential, *batches: Tensor) -> list[Tensor]:
        """Return the histograms [B, choices, bins] of `online` or `target`, for each batch of features."""
        encoder, mlp, head = network[0], cast(MLP, network[1]), self._dueling_head(network)
        return [linear(mlp.trunk(encoder(x)), *head).view(len(x), -1, self._bins) for x in batches]

    @torch.no_grad()
    def update_policy(self, share: float | Tensor) -> None:
        """Move the policy toward the Q-network."""
        *hidden, _, _ = self.online.parameters()
        policy = (*self.encoder.parameters(), *self.actor.parameters())
        for mean, latest in zip(policy, (*hidden, *self._dueling_head(self.online)), strict=True):
            mean.lerp_(latest, share)

    def _dueling_head(self, network: nn.Module) -> list[Tensor]:
        """Add the state's stream to each action's centred one. That is linear, so do it to the weights."""
        *_, weight, bias = network.parameters()
        streams = (torch.unflatten(each, 0, (-1, self._bins)).tensor_split([1]) for each in (weight, bias))
        return [(actions + (state - actions.mean(0))).flatten(0, 1) for state, actions in streams]

    @torch.no_grad()
    def start_from_policy(self) -> None:
        """Make the Q-network and its target compute what the policy does."""
        self.online[0].load_state_dict(self.encoder.state_dict())
        *hidden, weight, bias = self.actor.parameters()
        streams = (torch.unflatten(each, 0, (-1, self._bins)) for each in (weight, bias))
        head = (torch.cat([each.mean(0), each.flatten(0, 1)]) for each in streams)
        for online, value in zip(self.online[1].parameters(), (*hidden, *head), strict=True):
            online.copy_(value)
        self.target.load_state_dict(self.online.state_dict())


class DQN(OffPolicy):
    """Learns a histogram of each action's value, and acts ε-greedily on the histograms' means."""

    spec = DQN_SPEC
    config: DQNConfig
    unit_scaling = True

    def __init__(self, setup: Setup) -> None:
        config = setup.config.dqn
        outputs = (1 + setup.spaces.action.mask_width) * config.value_bins
        if outputs > MOST_OUTPUTS_ON_A_CPU and setup.device == "cpu":
            raise UsageError(
                f"with {setup.spaces.action.mask_width:,} actions to value, DQN is too slow on a CPU",
                "Use --algo ppo or a GPU, or lower dqn.value_bins.",
            )
        pace = Pace(config.tau, config.policy_tau, slowing_steps=SLOWING_STEPS)
        super().__init__(setup, config, [[*config.hidden, outputs]] * 2, pace)
        self._heads = setup.spaces.action.heads()
        action, rows = setup.spaces.action, np.arange(config.batch_size)[:, None]
        self._first_choices = torch.tensor(rows * action.mask_width + action.mask_starts, device=self.device)
        self._histogram = ValueHistogram(config.value_bins, LARGEST_RETURN).to(self.device)
        encoder, width, export = encoder_for(setup)
        self.networks = DQNNetworks(setup, encoder, width).to(self.device)
        optimisers = [Adam(self.networks.online.named_parameters("online"))]
        weights = weights_of(self.networks)
        self.model_state = ModelState(setup, weights, optimisers, "relu", "categorical", export)

    def actor(self) -> Actor:
        exploration = Exploration(self._epsilon(), self.config.max_repeat or self._longest_hold())
        if self.schedule.is_pretraining and (teacher := self.imitation.teacher):
            return replace(teacher.snapshot.actor, mode="epsilon_greedy", exploration=exploration)
        actor = self.model_state.actor("epsilon_greedy", self.rewards.scale)
        return replace(actor, value_bins=self.config.value_bins, exploration=exploration)

    def start_from(self, actor: Actor, state: State | None) -> None:
        if actor.value_bins:
            super().start_from(actor, state)
            self.networks.start_from_policy()
        else:
            self.follow_teacher(actor)

    @replayable
    def step(self, batch: Batch, rates: Rates[Tensor]) -> dict[str, Tensor]:
        networks, histogram = self.networks, self._histogram

        logits, next_logits = networks.logits(networks.online, batch.features, batch.next_features)

        # The Q-network chooses the next action, and the target network values it.
        with torch.no_grad():
            next_q = histogram.mean(next_logits).masked_fill(~batch.next_masks, -math.inf)
            next_actions = torch.stack([next_q[:, head.outputs].argmax(1) for head in self._heads], 1)
            (next_logits,) = networks.logits(networks.target, batch.next_features)
            next_values = histogram.mean(self._chosen(next_logits, next_actions))
            targets = batch.rewards + batch.discounts * next_values.mean(1)

        # Every element's head is trained toward the same target.
        loss = histogram.loss(self._chosen(logits, batch.actions), targets[:, None]).mean()

        # Demonstrated actions are valued above the others, as in DQfD (Hester et al., 2018).
        if batch.labels is not None and batch.is_label is not None:
            preferences = histogram.mean(logits) / IMITATION_TEMPERATURE
            log_probs, _ = log_prob_and_entropy(self._heads, preferences, torch.zeros(0), batch.labels, None)
            loss = loss - rates.imitation * (batch.is_label * log_probs).mean()

        stepped = self.minimize(loss)
        soft_update(networks.target, networks.online, rates.tau, stepped)
        networks.update_policy(stepped * rates.policy_tau)
        return {"value_loss": loss, "q_value": targets.mean()}

    def extras(self) -> dict[str, float]:
        return {"epsilon": self._epsilon()}

    def _epsilon(self) -> float:
        falling = self.config.first_epsilon * (1 - self.schedule.steps_trained / self.config.epsilon_steps)
        return 1.0 if self.schedule.is_warming_up else max(falling, self.config.epsilon)

    def _longest_hold(self) -> int:
        """Return the default of `max_repeat`. Rewards count as dense if most of the recent ones differ.

        Long holds find a sparse reward. Where every step gives guidance, they only spoil episodes.
        """
        store = self.experience.replay.store
        rows = np.arange(max(store.start, store.end - RECENT_STEPS), store.end)
        is_dense = len(rows) and len(np.unique(store.column("reward", rows))) > len(rows) / 2
        return DENSE_HOLD if is_dense else SPARSE_HOLD

    def _chosen(self, logits: Tensor, actions: Tensor) -> Tensor:
        """Return the histogram of each element of the actions [B, A], as logits [B, A, bins]."""
        rows = (actions + self._first_choices[: len(actions)]).flatten()
        return logits.flatten(0, 1).index_select(0, rows).view(*actions.shape, -1)
