"""Advantage actor-critic, with V-trace for steps from a slightly older policy."""

import math
from collections import Counter

import numpy as np
import torch

from thrust_rl_core.config import A2CConfig
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.snapshot import Actor
from thrust_rl_core.spaces import Spaces
from thrust_rl_learner.algorithms.a2c_fast import FastLoss
from thrust_rl_learner.algorithms.a2c_loss import AutogradLoss
from thrust_rl_learner.algorithms.base import Algorithm, Losses, State
from thrust_rl_learner.algorithms.entropy_guard import EntropyGuard
from thrust_rl_learner.algorithms.tensors import copy_in, copy_out, named_tensors
from thrust_rl_learner.credit import Flow
from thrust_rl_learner.memory import check_training
from thrust_rl_learner.networks.actor_critic import ActorCritic
from thrust_rl_learner.networks.adam import Adam, step_all
from thrust_rl_learner.step_queue import StepQueue

TARGET_SIZE = 2.0  # the root mean square that value targets are scaled to
SCALE_RATE = 0.003
SMALLEST_SCALE = 0.01  # while every reward is 0, the scale would otherwise shrink without end
LARGEST_SCALE = 1e30


class A2C(Algorithm):
    def __init__(
        self,
        config: A2CConfig,
        spaces: Spaces,
        seed: np.random.SeedSequence,
        device: torch.device,
        whole_episodes: bool = False,
    ) -> None:
        self.config = config
        self.learning_rate = config.lr
        self.flow = Flow.on_policy(config.batch_size, config.max_policy_lag)
        check_training(
            spaces, "a2c", config.hidden, 2 - config.shared_trunk, config.batch_size, self.flow.budget
        )
        # An episode's first steps are as old as the episode is long, so no lag limit can apply.
        self._max_lag = None if whole_episodes else config.max_policy_lag
        self._queue = StepQueue(spaces)
        self._guard = None if spaces.action.continuous else EntropyGuard(config.entropy_guard)
        self._alarm: Exception | None = None
        self.return_scale, self._scale_weight = 1.0, 0.0

        self.networks = ActorCritic(spaces, config.hidden, config.activation, config.shared_trunk, seed).to(
            device
        )
        actor = list(self.networks.actor.named_parameters("actor"))
        critic = list(self.networks.critic.named_parameters("critic"))
        groups = (
            [(actor + critic, 1.0)]
            if config.shared_trunk
            else [(actor, 1.0), (critic, config.critic_lr_ratio)]
        )
        betas = (config.adam_beta1, config.adam_beta2)
        self.optimisers = [Adam(group, ratio, betas, config.adam_eps) for group, ratio in groups]
        loss = FastLoss if FastLoss.suits(self.networks) else AutogradLoss
        self.loss: FastLoss | AutogradLoss = loss(config, self.networks, self.optimisers)
        self._critic_head = list(self.networks.critic.layers[-1].parameters())
        self._actor_weights: dict[str, torch.Tensor] = dict(self.networks.actor.named_parameters())

    def receive(self, fragment: Fragment, sender: str) -> None:
        self._queue.add(fragment, sender)

    def steps_wanted(self) -> int:
        return max(0, self.config.batch_size - len(self._queue))

    def backlog(self) -> int:
        return len(self._queue)

    def drop_stale(self, version: int) -> Counter[str]:
        return Counter() if self._max_lag is None else self._queue.drop_before(version - self._max_lag)

    def update(self) -> Losses | None:
        config = self.config
        steps = self._queue.take(config.batch_size)
        gradients, losses, target_square = self.loss(
            steps._replace(rewards=steps.rewards / self.return_scale)
        )
        finite = math.isfinite(losses.total_loss + losses.kl_divergence + target_square)
        if not (finite and step_all(self.optimisers, gradients, self.learning_rate, config.max_grad_norm)):
            return None
        if config.scale_returns:
            self._rescale(target_square)
            losses.extras["return_scale"] = self.return_scale
        if self._guard:
            self._alarm = self._guard.observe(losses.entropy)
        return losses

    @torch.no_grad()
    def _rescale(self, target_square: float) -> None:
        """Move the critic's unit toward the size of returns, and its last layer so that no value changes."""
        self._scale_weight += SCALE_RATE * (1 - self._scale_weight)
        share = SCALE_RATE / self._scale_weight  # makes the first updates a plain average
        square = (1 - share) + share * target_square / TARGET_SIZE**2
        scale = min(max(self.return_scale * math.sqrt(square), SMALLEST_SCALE), LARGEST_SCALE)
        for parameter in self._critic_head:
            parameter.mul_(self.return_scale / scale)
        self.return_scale = scale

    def alarm(self) -> Exception | None:
        return self._alarm

    def actor(self) -> Actor:
        return Actor(
            self.config.activation, self.networks.distribution, "sample", copy_out(self._actor_weights)
        )

    def state(self) -> State:
        values = {
            "learning_rate": self.learning_rate,
            "return_scale": self.return_scale,
            "return_scale_weight": self._scale_weight,
            "low_entropy_updates": self._guard.low_updates if self._guard else 0,
        }
        return State(values, copy_out(named_tensors(self.networks, self.optimisers)))

    def load_state(self, state: State) -> None:
        copy_in(named_tensors(self.networks, self.optimisers), state.tensors)
        self.learning_rate = state.learning_rate
        self.return_scale = state.number("return_scale", SMALLEST_SCALE, LARGEST_SCALE)
        self._scale_weight = state.number("return_scale_weight", high=1)
        if self._guard:
            self._guard.low_updates = int(state.number("low_entropy_updates"))
