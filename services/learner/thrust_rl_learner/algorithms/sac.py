"""Soft actor-critic: Haarnoja et al., "Soft Actor-Critic Algorithms and Applications" (2018)."""

import copy
import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.arrays import Array
from thrust_rl_core.config import SACConfig
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.base import Losses, Setup, State
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.algorithms.common.off_policy import OffPolicy
from thrust_rl_learner.algorithms.specs import SAC_SPEC
from thrust_rl_learner.buffers.device_replay import DeviceReplay
from thrust_rl_learner.buffers.normalization import RewardScaler
from thrust_rl_learner.networks.adam import Adam, descend, minimize
from thrust_rl_learner.networks.distributions import squashed_gaussian
from thrust_rl_learner.networks.encoders import build_encoder
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.mlp import MLP
from thrust_rl_learner.networks.onnx_graph import export_encoder
from thrust_rl_learner.networks.q_network import QNetwork, soft_update
from thrust_rl_learner.networks.state_dict import weights_of
from thrust_rl_learner.runtime.cuda import Captured, DeviceScaling, upload_into


class SACNetworks(nn.Module):
    """The actor, the twin critics and their targets. Only the critics train the encoder."""

    def __init__(self, setup: Setup, hidden: list[int], encoder: nn.Module | None, width: int) -> None:
        super().__init__()
        config, size, seed = setup.config.sac, setup.spaces.action.size, setup.seed
        self.actor = MLP([width, *hidden, 2 * size], config.activation, config.init, child_seed(seed, 0))
        self.critics = nn.ModuleList(
            QNetwork(width, size, child_seed(seed, twin), hidden, config.activation, config.init)
            for twin in (1, 2)
        )
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(config.temperature)))
        self.encoder = encoder or nn.Identity()
        self.target_encoder = copy.deepcopy(self.encoder).requires_grad_(False)


class SAC(OffPolicy):
    """Trains twin Q-networks, a squashed Gaussian policy and the weight of its entropy.

    In a group, each learner computes the losses of its share of the rows, and divides by the number of all.
    """

    spec = SAC_SPEC
    config: SACConfig

    def __init__(self, setup: Setup) -> None:
        config, device = setup.config.sac, setup.device
        features, size = setup.spaces.observation.width, setup.spaces.action.size
        hidden = config.widths(features + size)
        super().__init__(setup, config, [hidden] * 3)
        self.rewards = RewardScaler(config.scale_rewards)
        self.device = device
        self._group = setup.group
        self._target_entropy = -size if config.target_entropy is None else config.target_entropy
        encoder, width = build_encoder(setup.config.observations, setup.spaces, child_seed(setup.seed, 4))
        self.networks = networks = SACNetworks(setup, hidden, encoder, width).to(device)
        critics = [
            *networks.critics.named_parameters("critics"),
            *networks.encoder.named_parameters("encoder"),
        ]
        self._optimisers = [
            Adam(networks.actor.named_parameters("actor")),
            Adam(critics, config.critic_lr_ratio),
            Adam([("log_temperature", networks.log_temperature)], config.temperature_lr_ratio),
        ]
        export = partial(export_encoder, encoder, features)
        self.model_state = ModelState(
            setup, weights_of(self.networks), self._optimisers, config.activation, "squashed_gaussian", export
        )

        # Whatever differs between two updates is in a tensor that stays where it is, as a CUDA graph needs.
        self._share = setup.group.share(config.batch_size)
        rows = self._share.stop - self._share.start
        self._batches = DeviceReplay(self.replay, rows, device)
        self._scaled = DeviceScaling(features, device)
        self._noise = torch.zeros(2, rows, size, device=device)
        self._numbers = torch.zeros(2, device=device)
        use_graph = device != "cpu" and setup.group.size == 1 and setup.config.fast_paths
        self._run = Captured(self._update, use_graph)

    def train_on(self, rows: Array) -> Losses | None:
        noise = self.random.standard_normal((2, len(rows), self._spaces.action.size), np.float32)
        self._batches.select(rows[self._share])
        self._scaled.follow(self.model_state.scaler.scaling)
        upload_into(self._noise, noise[:, self._share])
        upload_into(self._numbers, np.array([self.rewards.scale, self.learning_rate], np.float32))
        stepped, value, q_value, policy, entropy, temperature = self._run().tolist()
        extras = {"temperature": temperature, "q_value": q_value}
        return Losses(policy + value, policy, value, entropy, extras=extras) if stepped else None

    def start_from(self, actor: Actor, state: State | None) -> None:
        super().start_from(actor, state)
        self.networks.target_encoder.load_state_dict(self.networks.encoder.state_dict())

    def _update(self) -> Tensor:
        config, networks, size = self.config, self.networks, self.config.batch_size
        actor_adam, critic_adam, temperature_adam = self._optimisers
        next_noise, noise = self._noise
        reward_scale, rate = self._numbers
        batch = self._batches.batch()

        # The critics regress to the soft Bellman target.
        with torch.no_grad():
            temperature = networks.log_temperature.exp()
            next_features = self._scaled(batch.next_features)
            next_outputs = networks.actor(networks.encoder(next_features))
            next_actions, next_log_probs = squashed_gaussian(next_outputs, next_noise)
            next_q = _min_q(networks.targets, networks.target_encoder(next_features), next_actions)
            targets = batch.rewards / reward_scale + batch.discounts * (next_q - temperature * next_log_probs)
        features = networks.encoder(self._scaled(batch.features))
        q = torch.stack([critic(features, batch.actions.clamp(-1, 1)) for critic in networks.critics])
        value_loss = (q - targets).square().sum() / (2 * size)
        critic_metrics, all_finite = minimize(
            value_loss, [q.sum() / (2 * size)], [critic_adam], rate, rate.isfinite(), self._group
        )

        # The actor maximises the critics' value plus the weighted entropy.
        features = features.detach()
        actions, log_probs = squashed_gaussian(networks.actor(features), noise)
        policy_loss = (temperature * log_probs - _min_q(networks.critics, features, actions)).sum() / size
        actor_metrics, all_finite = minimize(
            policy_loss, [-log_probs.sum() / size], [actor_adam], rate, all_finite, self._group
        )

        # The temperature's loss is log α · (entropy − target entropy), so the difference is its gradient.
        if config.learn_temperature:
            gradient = actor_metrics[1:] - self._target_entropy
            descend([temperature_adam], [gradient], rate, math.inf, all_finite)

        soft_update(networks.targets, networks.critics, config.tau, all_finite)
        soft_update(networks.target_encoder, networks.encoder, config.tau, all_finite)
        return torch.cat([all_finite[None], critic_metrics, actor_metrics, temperature[None]])


def _min_q(twins: nn.ModuleList, features: Tensor, actions: Tensor) -> Tensor:
    first, second = (critic(features, actions) for critic in twins)
    return torch.minimum(first, second)
