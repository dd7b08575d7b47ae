"""Soft actor-critic: Haarnoja et al., "Soft Actor-Critic Algorithms and Applications" (2018)."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.arrays import Array
from thrust_rl_core.config.algorithms import SACConfig
from thrust_rl_core.errors import UsageError
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.base import Losses, Setup, State
from thrust_rl_learner.algorithms.common.encoding import encoder_for
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.algorithms.common.torch_off_policy import TorchOffPolicy
from thrust_rl_learner.algorithms.specs import SAC_SPEC
from thrust_rl_learner.buffers.normalization import RewardScaler
from thrust_rl_learner.buffers.replay import Transitions
from thrust_rl_learner.networks.adam import Adam, descend, minimize
from thrust_rl_learner.networks.distributions import squashed_gaussian
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.mlp import MLP
from thrust_rl_learner.networks.q_network import QNetwork, soft_update
from thrust_rl_learner.networks.state_dict import weights_of
from thrust_rl_learner.runtime.cuda import upload_into


class SACNetworks(nn.Module):
    """The actor, the twin critics and their targets. Only the critics train the encoder."""

    def __init__(
        self, setup: Setup, hidden: list[int], encoder: nn.Module | None, width: int, temperature: float
    ) -> None:
        super().__init__()
        config, size, seed = setup.config.sac, setup.spaces.action.size, setup.seed
        self.actor = MLP([width, *hidden, 2 * size], config.activation, config.init, child_seed(seed, 0))
        self.critics = nn.ModuleList(
            QNetwork(width, size, child_seed(seed, twin), hidden, config.activation, config.init)
            for twin in (1, 2)
        )
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))
        self.encoder = encoder or nn.Identity()
        self.target_encoder = copy.deepcopy(self.encoder).requires_grad_(False)


class SAC(TorchOffPolicy):
    """Trains twin Q-networks, a squashed Gaussian policy and the weight of its entropy."""

    spec = SAC_SPEC
    config: SACConfig

    def __init__(self, setup: Setup) -> None:
        if setup.spaces.action.choices:
            raise UsageError("classic SAC takes no action with a discrete part", "Use --set sac.variant=xqc.")
        config, device = setup.config.sac.resolved("classic", setup.spaces.action.size), setup.device
        features, size = setup.history.width, setup.spaces.action.size
        hidden = config.widths(features + size)
        super().__init__(setup, config, [hidden] * 3)
        self.rewards = RewardScaler(config.scale_rewards)
        assert config.temperature and config.target_entropy is not None and config.tau is not None
        self._target_entropy, self._tau = config.target_entropy, config.tau
        encoder, width, export = encoder_for(setup)
        self.networks = networks = SACNetworks(setup, hidden, encoder, width, config.temperature).to(device)
        critics = [
            *networks.critics.named_parameters("critics"),
            *networks.encoder.named_parameters("encoder"),
        ]
        self._optimisers = [
            Adam(networks.actor.named_parameters("actor")),
            Adam(critics, config.critic_lr_ratio),
            Adam([("log_temperature", networks.log_temperature)], config.temperature_lr_ratio),
        ]
        self.model_state = ModelState(
            setup, weights_of(self.networks), self._optimisers, config.activation, "squashed_gaussian", export
        )
        self._noise = torch.zeros(2, self._share.stop - self._share.start, size, device=device)

    def train_on(self, rows: Array) -> Losses | None:
        noise = self.random.standard_normal((2, len(rows), self._spaces.action.size), np.float32)
        upload_into(self._noise, noise[:, self._share])
        stepped, value, q_value, policy, entropy, temperature = self._run_update(rows, self.learning_rate)
        extras = {"temperature": temperature, "q_value": q_value}
        return Losses(policy + value, policy, value, entropy, extras=extras) if stepped else None

    def start_from(self, actor: Actor, state: State | None) -> None:
        super().start_from(actor, state)
        self.networks.target_encoder.load_state_dict(self.networks.encoder.state_dict())

    def _update(self, batch: Transitions[Tensor]) -> Tensor:
        config, networks, size = self.config, self.networks, self.config.batch_size
        actor_adam, critic_adam, temperature_adam = self._optimisers
        (next_noise, noise), rate = self._noise, self._rate

        # The critics regress to the soft Bellman target.
        with torch.no_grad():
            temperature = networks.log_temperature.exp()
            next_features = batch.next_features
            next_outputs = networks.actor(networks.encoder(next_features))
            next_actions, next_log_probs = squashed_gaussian(next_outputs, next_noise)
            next_q = _min_q(networks.targets, networks.target_encoder(next_features), next_actions)
            targets = batch.rewards + batch.discounts * (next_q - temperature * next_log_probs)
        features = networks.encoder(batch.features)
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

        soft_update(networks.targets, networks.critics, 1.0, all_finite * self._target_share)
        soft_update(networks.target_encoder, networks.encoder, 1.0, all_finite * self._target_share)
        return torch.cat([all_finite[None], critic_metrics, actor_metrics, temperature[None]])


def _min_q(twins: nn.ModuleList, features: Tensor, actions: Tensor) -> Tensor:
    first, second = (critic(features, actions) for critic in twins)
    return torch.minimum(first, second)
