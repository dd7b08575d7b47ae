"""Soft actor-critic."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.config import SACConfig
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.snapshot import Actor
from thrust_rl_core.spaces import Spaces
from thrust_rl_learner.algorithms.base import Algorithm, Losses, State
from thrust_rl_learner.algorithms.tensors import copy_in, copy_out, named_tensors
from thrust_rl_learner.credit import Flow
from thrust_rl_learner.memory import check_training
from thrust_rl_learner.networks.adam import Adam, descend
from thrust_rl_learner.networks.distributions import squashed_gaussian
from thrust_rl_learner.networks.mlp import MLP, child_seed
from thrust_rl_learner.networks.q_network import QNetwork, soft_update
from thrust_rl_learner.replay import Replay


class SACNetworks(nn.Module):
    def __init__(self, config: SACConfig, spaces: Spaces, seed: np.random.SeedSequence) -> None:
        super().__init__()
        width, size = spaces.observation.width, spaces.action.size
        self.actor = MLP(
            [width, *config.hidden, 2 * size], config.activation, config.init, child_seed(seed, 0)
        )
        self.critics = nn.ModuleList(
            QNetwork(width, size, child_seed(seed, twin), config.hidden, config.activation, config.init)
            for twin in (1, 2)
        )
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(config.temperature)))


class SAC(Algorithm):
    def __init__(
        self, config: SACConfig, spaces: Spaces, seed: np.random.SeedSequence, device: torch.device
    ) -> None:
        self.config, self._device = config, device
        self.learning_rate = config.lr
        self.flow = Flow.off_policy(config.updates_per_step, config.slack_steps)
        check_training(spaces, "sac", config.hidden, 3, config.batch_size, self.flow.budget)
        self.replay = Replay(spaces, config.replay_size)
        self.target_entropy = -spaces.action.size if config.target_entropy is None else config.target_entropy
        # NumPy's generator, because its state means the same on every device.
        self.random = np.random.default_rng(child_seed(seed, 3))
        self._received = 0
        self._steps_paid = float(config.warmup_steps)  # steps that are owed no further update

        self.networks = networks = SACNetworks(config, spaces, seed).to(device)
        self._actor_optimiser = Adam(networks.actor.named_parameters("actor"))
        self._critic_optimiser = Adam(networks.critics.named_parameters("critics"), config.critic_lr_ratio)
        self._temperature_optimiser = Adam(
            [("log_temperature", networks.log_temperature)], config.temperature_lr_ratio
        )
        self.optimisers = [self._actor_optimiser, self._critic_optimiser, self._temperature_optimiser]

    def receive(self, fragment: Fragment, sender: str) -> None:
        self.replay.add(fragment)
        self._received += len(fragment)

    def steps_wanted(self) -> int:
        return max(0, _rounded_up(self._steps_paid + 1 / self.config.updates_per_step) - self._received)

    def backlog(self) -> int:
        return max(0, self._received - _rounded_up(self._steps_paid)) if not self.steps_wanted() else 0

    def update(self) -> Losses | None:
        config, networks, rate = self.config, self.networks, self.learning_rate
        self._steps_paid += 1 / config.updates_per_step
        batch = self.replay.sample(config.batch_size, self.random)
        noise = self.random.standard_normal((2, *batch.actions.shape), np.float32)
        features, next_features, actions, rewards, terminated, next_noise, own_noise = (
            torch.from_numpy(column).to(self._device) for column in (*batch, *noise)
        )

        with torch.no_grad():
            temperature = networks.log_temperature.exp()
            next_actions, next_log_probs = squashed_gaussian(
                networks.actor.forward(next_features), next_noise
            )
            next_values = (
                _smaller(networks.targets, next_features, next_actions) - temperature * next_log_probs
            )
            targets = rewards + config.gamma * ~terminated * next_values
        estimates = torch.stack([critic.forward(features, actions) for critic in networks.critics])
        value_loss = (estimates - targets).square().mean()
        if not descend(value_loss, self._critic_optimiser, rate):
            return None

        new_actions, log_probs = squashed_gaussian(networks.actor.forward(features), own_noise)
        policy_loss = (temperature * log_probs - _smaller(networks.critics, features, new_actions)).mean()
        if not descend(policy_loss, self._actor_optimiser, rate):
            return None

        entropy = -log_probs.detach().mean()
        if config.learn_temperature:
            descend(
                networks.log_temperature * (entropy - self.target_entropy),
                self._temperature_optimiser,
                rate,
            )

        soft_update(networks.targets, networks.critics, config.tau)
        with torch.no_grad():
            figures = [
                policy_loss + value_loss,
                policy_loss,
                value_loss,
                entropy,
                temperature,
                estimates.mean(),
            ]
            *numbers, alpha, q_value = torch.stack(figures).tolist()
        return Losses(*numbers, extras={"temperature": alpha, "q_value": q_value})

    def actor(self) -> Actor:
        weights = copy_out(dict(self.networks.actor.named_parameters()))
        warming_up = self._steps_paid <= self.config.warmup_steps and self.config.warmup_steps > 0
        return Actor(
            self.config.activation, "squashed_gaussian", "random" if warming_up else "sample", weights
        )

    def state(self) -> State:
        values = {
            "learning_rate": self.learning_rate,
            "received": self._received,
            "steps_paid": self._steps_paid,
            "random": self.random.bit_generator.state,
        }
        return State(
            values, copy_out(named_tensors(self.networks, self.optimisers)), self.replay.freeze().copy
        )

    def load_state(self, state: State) -> None:
        copy_in(named_tensors(self.networks, self.optimisers), state.tensors)
        self.replay.load_state(state.tensors)
        self.learning_rate = state.learning_rate
        self._received = int(state.number("received", high=2.0**62 if len(self.replay) else 0))
        self._steps_paid = state.number("steps_paid")
        self.random.bit_generator.state = state.values["random"]


def _smaller(twins: nn.ModuleList, features: Tensor, actions: Tensor) -> Tensor:
    first, second = (critic.forward(features, actions) for critic in twins)
    return torch.minimum(first, second)


def _rounded_up(steps: float) -> int:
    """Round up, but not for the error that adding fractions such as 1/3 leaves."""
    return math.ceil(steps - 1e-6)
