"""SAC's update."""

import copy
import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.arrays import Array
from thrust_rl_core.config import SACConfig
from thrust_rl_learner.algorithms.base import Losses, Setup
from thrust_rl_learner.algorithms.engine import SACEngine
from thrust_rl_learner.buffers.device_replay import batches_for
from thrust_rl_learner.buffers.replay import Replay
from thrust_rl_learner.networks import onnx_graph
from thrust_rl_learner.networks.adam import Adam, descend, flat_gradients
from thrust_rl_learner.networks.distributions import squashed_gaussian
from thrust_rl_learner.networks.encoders import build_encoder
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.mlp import MLP
from thrust_rl_learner.networks.q_network import QNetwork, soft_update
from thrust_rl_learner.networks.state_dict import weights_of
from thrust_rl_learner.runtime.cuda import Captured, DeviceScaling, upload_into


class SACNetworks(nn.Module):
    """The critics train the encoder, if there is one. The actor only reads it."""

    def __init__(
        self,
        config: SACConfig,
        hidden: list[int],
        encoder: nn.Module | None,
        width: int,
        size: int,
        seed: np.random.SeedSequence,
    ) -> None:
        super().__init__()
        self.actor = MLP([width, *hidden, 2 * size], config.activation, config.init, child_seed(seed, 0))
        self.critics = nn.ModuleList(
            QNetwork(width, size, child_seed(seed, twin), hidden, config.activation, config.init)
            for twin in (1, 2)
        )
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(config.temperature)))
        self.encoder = encoder or nn.Identity()
        self.target_encoder = copy.deepcopy(self.encoder).requires_grad_(False)


class AutogradSAC(SACEngine):
    """In a group, each learner takes its share of the rows, and divides by the number of all."""

    optimisers: list[Adam]

    def __init__(self, setup: Setup, replay: Replay) -> None:
        super().__init__(setup)
        torch.set_num_threads(setup.config.threads)
        config, spaces, device = self._config, setup.spaces, setup.device
        self.device, self._group, self._features = device, setup.group, spaces.observation.width
        self._encoder, width = build_encoder(setup.config.observations, spaces, child_seed(setup.seed, 4))
        self.networks = SACNetworks(
            config, self._hidden, self._encoder, width, spaces.action.size, setup.seed
        ).to(device)
        named = list(self.networks.named_parameters())
        groups = (
            (["actor."], 1.0),
            (["critics.", "encoder."], config.critic_lr_ratio),
            (["log_temperature"], config.temperature_lr_ratio),
        )
        self.optimisers = [
            Adam([each for prefix in prefixes for each in named if each[0].startswith(prefix)], ratio)
            for prefixes, ratio in groups
        ]
        self.weights = weights_of(self.networks)

        # Whatever differs between two updates is in a tensor that stays where it is.
        self._rows = setup.group.share(config.batch_size)
        rows = self._rows.stop - self._rows.start
        self.batches, self._scaled = batches_for(replay, rows, device), DeviceScaling(self._features, device)
        self._noise, self._numbers = (
            torch.zeros(2, rows, spaces.action.size, device=device),
            torch.zeros(2, device=device),
        )
        self.run = Captured(
            self._update, device != "cpu" and setup.group.size == 1 and setup.config.fast_paths
        )

    @cached_property
    def graph(self) -> bytes | None:
        return onnx_graph.export(self._encoder, self._features) if self._encoder else None

    def update(self, indices: Array, noise: Array, reward_scale: float, rate: float) -> Losses | None:
        self.batches.choose(indices[self._rows])
        self._scaled.follow(self.scaler.scaling)
        upload_into(self._noise, noise[:, self._rows])
        upload_into(self._numbers, np.array([reward_scale, rate], np.float32))
        stepped, value, q_value, policy, entropy, temperature = self.run().tolist()
        losses = Losses(
            policy + value, policy, value, entropy, extras={"temperature": temperature, "q_value": q_value}
        )
        return losses if stepped else None

    def _update(self) -> Tensor:
        config, networks, size = self._config, self.networks, self._config.batch_size
        features, next_features, actions, rewards, terminated = self.batches.batch()
        features, next_features = self._scaled(features), self._scaled(next_features)
        (next_noise, own_noise), (reward_scale, rate) = self._noise, self._numbers
        of_actor, of_critics, of_temperature = self.optimisers

        with torch.no_grad():
            temperature = networks.log_temperature.exp()
            next_actions, next_log_probs = squashed_gaussian(
                networks.actor(networks.encoder(next_features)), next_noise
            )
            next_values = _smaller(networks.targets, networks.target_encoder(next_features), next_actions)
            targets = rewards / reward_scale + config.gamma * ~terminated * (
                next_values - temperature * next_log_probs
            )
        features = networks.encoder(features)
        estimates = torch.stack([critic(features, actions) for critic in networks.critics])
        value_loss = (estimates - targets).square().sum() / (2 * size)
        critic_figures, all_finite = self._step(
            of_critics, value_loss, estimates.sum() / (2 * size), rate, rate.isfinite()
        )

        features = features.detach()
        own_actions, log_probs = squashed_gaussian(networks.actor(features), own_noise)
        policy_loss = (
            temperature * log_probs - _smaller(networks.critics, features, own_actions)
        ).sum() / size
        actor_figures, all_finite = self._step(
            of_actor, policy_loss, -log_probs.sum() / size, rate, all_finite
        )

        if config.learn_temperature:  # its loss is log α · (entropy − target)
            descend([of_temperature], [actor_figures[1:] - self.target_entropy], rate, math.inf, all_finite)
        soft_update(networks.targets, networks.critics, config.tau, all_finite)
        soft_update(networks.target_encoder, networks.encoder, config.tau, all_finite)
        return torch.cat([all_finite[None], critic_figures, actor_figures, temperature[None]])

    def _step(
        self, optimiser: Adam, loss: Tensor, figure: Tensor, rate: Tensor, all_finite: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Step down `loss`. Return it beside `figure`, and a flag for whether all has been finite."""
        figures, gradient = self._group.add_up(
            torch.stack([loss, figure]).detach(), *flat_gradients(loss, [optimiser])
        )
        return figures, descend(
            [optimiser], [gradient], rate, math.inf, all_finite & figures.isfinite().all()
        )


def _smaller(twins: nn.ModuleList, features: Tensor, actions: Tensor) -> Tensor:
    first, second = (critic(features, actions) for critic in twins)
    return torch.minimum(first, second)
