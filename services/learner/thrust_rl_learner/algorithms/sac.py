"""Soft actor-critic."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.config import SACConfig
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.snapshot import Actor, Mode
from thrust_rl_learner.algorithms.base import Algorithm, Losses, Setup, State
from thrust_rl_learner.algorithms.tensors import copy_in, copy_out, named_tensors, take_weights
from thrust_rl_learner.credit import Flow
from thrust_rl_learner.memory import check_training
from thrust_rl_learner.networks.adam import Adam, flat_gradients, step_all
from thrust_rl_learner.networks.distributions import squashed_gaussian
from thrust_rl_learner.networks.front import Front
from thrust_rl_learner.networks.mlp import MLP, child_seed
from thrust_rl_learner.networks.q_network import QNetwork, soft_update
from thrust_rl_learner.replay import Replay
from thrust_rl_learner.scalers import RewardScaler


class SACNetworks(nn.Module):
    """The critics train the encoder, if there is one. The actor only reads it."""

    def __init__(self, config: SACConfig, front: Front, size: int, seed: np.random.SeedSequence) -> None:
        super().__init__()
        self.actor = MLP(
            [front.width, *config.hidden, 2 * size], config.activation, config.init, child_seed(seed, 0)
        )
        self.critics = nn.ModuleList(
            QNetwork(front.width, size, child_seed(seed, twin), config.hidden, config.activation, config.init)
            for twin in (1, 2)
        )
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(config.temperature)))
        self.encoder = front.encoder
        self.target_encoder = front.encoder and copy.deepcopy(front.encoder).requires_grad_(False)

    def move_targets(self, tau: float) -> None:
        soft_update(self.targets, self.critics, tau)
        if self.encoder and self.target_encoder:
            soft_update(self.target_encoder, self.encoder, tau)


class SAC(Algorithm):
    def __init__(self, setup: Setup) -> None:
        self.config, self._device, self._group = setup.config.sac, setup.device, setup.group
        config, spaces, seed = self.config, setup.spaces, setup.seed
        self._space = spaces.observation
        self.learning_rate = config.lr
        self.flow = Flow.off_policy(config.updates_per_step, config.slack_steps)
        self.front = Front(setup.config.observations, spaces, child_seed(seed, 4), setup.device)
        check_training(
            spaces, "sac", [self.front.width, *config.hidden], 3, config.batch_size, self.flow.budget
        )
        self.replay = Replay(spaces, config.replay_size)
        self.rewards = RewardScaler(config.scale_rewards)
        self.target_entropy = -spaces.action.size if config.target_entropy is None else config.target_entropy
        # NumPy's generator, because its state means the same on every device.
        self.random = np.random.default_rng(child_seed(seed, 3))
        self._received = 0
        self._steps_paid = float(config.warmup_steps)  # steps that are owed no further update
        self._warms_up_at_random = config.warmup_steps > 0

        self.networks = networks = SACNetworks(config, self.front, spaces.action.size, seed).to(setup.device)
        named = list(networks.named_parameters())
        actor, critics, temperature = (
            [each for prefix in prefixes for each in named if each[0].startswith(prefix)]
            for prefixes in (["actor."], ["critics.", "encoder."], ["log_temperature"])
        )
        self._actor_optimiser = Adam(actor)
        self._critic_optimiser = Adam(critics, config.critic_lr_ratio)
        self._temperature_optimiser = Adam(temperature, config.temperature_lr_ratio)
        self.optimisers = [self._actor_optimiser, self._critic_optimiser, self._temperature_optimiser]

    def receive(self, fragment: Fragment, sender: str) -> None:
        self.replay.add(fragment)
        self._received += len(fragment)
        self.rewards.observe(fragment.columns["reward"])
        if self.front.scaler.learns:
            self.front.scaler.observe(
                self._space.features([leaf[fragment.rows] for leaf in fragment.observations])
            )

    def steps_wanted(self) -> int:
        return max(0, _rounded_up(self._steps_paid + 1 / self.config.updates_per_step) - self._received)

    def backlog(self) -> int:
        return max(0, self._received - _rounded_up(self._steps_paid)) if not self.steps_wanted() else 0

    def update(self) -> Losses | None:
        config, networks, front = self.config, self.networks, self.front
        self._steps_paid += 1 / config.updates_per_step
        batch = self.replay.sample(config.batch_size, self.random)
        noise = self.random.standard_normal((2, *batch.actions.shape), np.float32)
        # In a group, each learner takes its share of the rows, and divides by the number of all.
        size, rows = config.batch_size, self._group.share(config.batch_size)
        scaled, next_scaled = front.scaled(batch.features[rows]), front.scaled(batch.next_features[rows])
        actions, rewards, terminated, next_noise, own_noise = (
            torch.from_numpy(column[rows]).to(self._device)
            for column in (batch.actions, batch.rewards / self.rewards.scale, batch.terminated, *noise)
        )

        with torch.no_grad():
            temperature = networks.log_temperature.exp()
            next_actions, next_log_probs = squashed_gaussian(
                networks.actor.forward(front.encode(next_scaled)), next_noise
            )
            next_features = networks.target_encoder(next_scaled) if networks.target_encoder else next_scaled
            next_values = (
                _smaller(networks.targets, next_features, next_actions) - temperature * next_log_probs
            )
            targets = rewards + config.gamma * ~terminated * next_values
        features = front.encode(scaled)
        estimates = torch.stack([critic.forward(features, actions) for critic in networks.critics])
        value_loss = (estimates - targets).square().sum() / (2 * size)
        if not (
            of_critics := self._descend(self._critic_optimiser, value_loss, estimates.sum() / (2 * size))
        ):
            return None

        features = features.detach()
        new_actions, log_probs = squashed_gaussian(networks.actor.forward(features), own_noise)
        policy_loss = (
            temperature * log_probs - _smaller(networks.critics, features, new_actions)
        ).sum() / size
        if not (of_actor := self._descend(self._actor_optimiser, policy_loss, -log_probs.sum() / size)):
            return None

        (value, q_value), (policy, entropy) = of_critics, of_actor
        if config.learn_temperature:  # its loss is log α · (entropy − target)
            slope = temperature.new_tensor([entropy - self.target_entropy])
            step_all([self._temperature_optimiser], [slope], self.learning_rate)
        networks.move_targets(config.tau)
        return Losses(
            policy + value,
            policy,
            value,
            entropy,
            extras={"temperature": temperature.item(), "q_value": q_value},
        )

    def _descend(self, optimiser: Adam, loss: Tensor, figure: Tensor) -> list[float] | None:
        """Take a step down `loss`, and return it and `figure`, unless something is not finite."""
        figures, gradient = self._group.add_up(
            torch.stack([loss, figure]), *flat_gradients(loss, [optimiser])
        )
        numbers: list[float] = figures.tolist()
        return (
            numbers
            if math.isfinite(sum(numbers)) and step_all([optimiser], [gradient], self.learning_rate)
            else None
        )

    def actor(self) -> Actor:
        warming_up = self._warms_up_at_random and self._steps_paid <= self.config.warmup_steps
        mode: Mode = "random" if warming_up else "sample"
        return self.front.actor(self.networks.actor, "squashed_gaussian", mode, self.rewards.scale)

    def state(self) -> State:
        values = {
            "learning_rate": self.learning_rate,
            "received": self._received,
            "steps_paid": self._steps_paid,
            "random": self.random.bit_generator.state,
            "warms_up_at_random": self._warms_up_at_random,
        }
        tensors = copy_out(named_tensors(self.networks, self.optimisers))
        return State(
            values, tensors | self.front.scaler.tensors() | self.rewards.tensors(), self.replay.freeze().copy
        )

    def load_state(self, state: State) -> None:
        copy_in(named_tensors(self.networks, self.optimisers), state.tensors)
        self.replay.load_state(state.tensors)
        self.front.scaler.load(state.tensors)
        self.rewards.load(state.tensors)
        self.learning_rate = state.learning_rate
        self._received = int(state.number("received", high=2.0**62 if len(self.replay) else 0))
        self._steps_paid = state.number("steps_paid")
        self._warms_up_at_random &= bool(state.values.get("warms_up_at_random", True))
        self.random.bit_generator.state = state.values["random"]

    def start_from(self, actor: Actor, state: State | None) -> None:
        self.front.start_from(self.networks.actor, "squashed_gaussian", actor)
        self._warms_up_at_random = False
        if state and take_weights(self.networks, state.tensors):
            self.rewards.load(state.tensors)
        else:
            self.networks.move_targets(1)


def _smaller(twins: nn.ModuleList, features: Tensor, actions: Tensor) -> Tensor:
    first, second = (critic.forward(features, actions) for critic in twins)
    return torch.minimum(first, second)


def _rounded_up(steps: float) -> int:
    """Round up, but not for the error that adding fractions such as 1/3 leaves."""
    return math.ceil(steps - 1e-6)
