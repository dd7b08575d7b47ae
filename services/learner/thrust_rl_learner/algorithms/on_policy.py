"""What A2C and PPO share: the queue of steps, the networks, the scale of returns and the entropy guard."""

import dataclasses
import math
from abc import abstractmethod
from collections import Counter

import torch

from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.snapshot import Actor
from thrust_rl_learner.algorithms.autograd_loss import AutogradLoss
from thrust_rl_learner.algorithms.base import Algorithm, Losses, Setup, State
from thrust_rl_learner.algorithms.entropy_guard import EntropyGuard
from thrust_rl_learner.algorithms.fast_loss import FastLoss
from thrust_rl_learner.algorithms.objectives import Estimates, Slope
from thrust_rl_learner.algorithms.tensors import copy_in, copy_out, named_tensors, take_weights
from thrust_rl_learner.credit import Flow
from thrust_rl_learner.memory import check_training
from thrust_rl_learner.networks.actor_critic import ActorCritic
from thrust_rl_learner.networks.adam import Adam, step_all
from thrust_rl_learner.networks.by_hand import HandNetworks
from thrust_rl_learner.networks.front import Front
from thrust_rl_learner.networks.mlp import child_seed
from thrust_rl_learner.step_queue import StepQueue, Steps

TARGET_SIZE = 2.0  # the root mean square that value targets are scaled to
SCALE_RATE = 0.003  # for each 256 steps
SMALLEST_SCALE = 0.01  # while every reward is 0, the scale would otherwise shrink without end
LARGEST_SCALE = 1e30


class OnPolicy(Algorithm):
    def __init__(self, setup: Setup, name: str) -> None:
        """`name` is that of the config's section."""
        self.config: OnPolicyConfig = getattr(setup.config, name)
        config, spaces = self.config, setup.spaces
        self.learning_rate = config.lr
        self.flow = Flow.on_policy(config.batch_size, config.max_policy_lag)
        self.front = Front(setup.config.observations, spaces, child_seed(setup.seed, 4), setup.device)
        widths = [self.front.width, *config.hidden]
        check_training(spaces, name, widths, 2 - config.shared_trunk, config.batch_size, self.flow.budget)
        # Steps that a window holds back are as old as it is long, so no lag limit can apply.
        self._max_lag = None if setup.config.window.holds_steps else config.max_policy_lag
        self._queue = StepQueue(spaces)
        self._guard = None if spaces.action.continuous else EntropyGuard(config.entropy_guard, name)
        self._alarm: Exception | None = None
        self.return_scale, self._scale_weight = 1.0, 0.0

        self.networks = ActorCritic(config, self.front, spaces.action, setup.seed).to(setup.device)
        self.optimisers = self._make_optimisers()
        self.loss: FastLoss | AutogradLoss = AutogradLoss(config, self.networks, self.optimisers, setup.group)
        if setup.group.size == 1 and HandNetworks.suit(self.networks):
            self.loss = FastLoss(config, self.networks, self.optimisers)
        self._critic_head = list(self.networks.critic.layers[-1].parameters())

    def receive(self, fragment: Fragment, sender: str) -> None:
        self._queue.add(fragment, sender)

    def steps_wanted(self) -> int:
        return max(0, self.config.batch_size - len(self._queue))

    def backlog(self) -> int:
        return len(self._queue)

    def drop_stale(self, version: int) -> Counter[str]:
        return Counter() if self._max_lag is None else self._queue.drop_before(version - self._max_lag)

    def update(self) -> Losses | None:
        steps = self._queue.take(self.config.batch_size)
        estimates, losses = self._train(steps._replace(rewards=steps.rewards / self.return_scale))
        if losses is None:
            return None
        # Only now, so that the steps were scaled as the policy that took them had it.
        self.front.scaler.observe(steps.features)
        if self.config.scale_returns:
            self._rescale(estimates.target_square)
            losses.extras["return_scale"] = self.return_scale
        if self._guard:
            self._alarm = self._guard.observe(losses.entropy)
        return dataclasses.replace(losses, kl_divergence=estimates.kl_divergence)

    def alarm(self) -> Exception | None:
        return self._alarm

    def actor(self) -> Actor:
        return self.front.actor(self.networks.actor, self.networks.distribution, "sample", self.return_scale)

    def state(self) -> State:
        values = {
            "learning_rate": self.learning_rate,
            "return_scale": self.return_scale,
            "return_scale_weight": self._scale_weight,
            "low_entropy_updates": self._guard.low_updates if self._guard else 0,
        }
        return State(
            values, copy_out(named_tensors(self.networks, self.optimisers)) | self.front.scaler.tensors()
        )

    def load_state(self, state: State) -> None:
        copy_in(named_tensors(self.networks, self.optimisers), state.tensors)
        self.front.scaler.load(state.tensors)
        self.learning_rate = state.learning_rate
        self._load_scale(state)
        if self._guard:
            self._guard.low_updates = int(state.number("low_entropy_updates"))

    def start_from(self, actor: Actor, state: State | None) -> None:
        self.front.start_from(self.networks.actor, self.networks.distribution, actor)
        if state and take_weights(self.networks, state.tensors):
            self._load_scale(state)

    @abstractmethod
    def _train(self, steps: Steps) -> tuple[Estimates, Losses | None]:
        """Take the gradient steps of one update. The losses are None if something was not finite."""

    def _descend(self, estimates: Estimates, slope: Slope) -> bool:
        """Take one gradient step, unless something is not finite."""
        finite = math.isfinite(slope.losses.total_loss + estimates.kl_divergence + estimates.target_square)
        return finite and step_all(
            self.optimisers, slope.gradients, self.learning_rate, self.config.max_grad_norm
        )

    def _make_optimisers(self) -> list[Adam]:
        config, networks = self.config, self.networks
        actor, critic, encoder = (
            [
                (name, weight)
                for name, weight in networks.named_parameters()
                if name.startswith(part) and weight.requires_grad
            ]
            for part in ("actor.", "critic.", "encoder.")
        )
        groups = [(actor, 1.0), (critic, config.critic_lr_ratio), (encoder, 1.0)]
        if config.shared_trunk:
            groups = [(actor + critic + encoder, 1.0)]
        betas = (config.adam_beta1, config.adam_beta2)
        return [Adam(group, ratio, betas, config.adam_eps) for group, ratio in groups if group]

    def _load_scale(self, state: State) -> None:
        self.return_scale = state.number("return_scale", SMALLEST_SCALE, LARGEST_SCALE)
        self._scale_weight = state.number("return_scale_weight", high=1)

    @torch.no_grad()
    def _rescale(self, target_square: float) -> None:
        """Move the critic's unit toward the size of returns, and its last layer so that no value changes."""
        rate = 1 - (1 - SCALE_RATE) ** max(1, self.config.batch_size / 256)
        self._scale_weight += rate * (1 - self._scale_weight)
        share = rate / self._scale_weight  # makes the first updates a plain average
        square = (1 - share) + share * target_square / TARGET_SIZE**2
        scale = min(max(self.return_scale * math.sqrt(square), SMALLEST_SCALE), LARGEST_SCALE)
        for parameter in self._critic_head:
            parameter.mul_(self.return_scale / scale)
        self.return_scale = scale
