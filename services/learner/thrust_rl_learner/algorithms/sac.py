"""Soft actor-critic: Haarnoja et al., "Soft Actor-Critic Algorithms and Applications" (2018)."""

import copy
import math

import torch
from torch import Tensor, nn

from thrust_rl_core.config.algorithms import SACConfig
from thrust_rl_core.errors import UsageError
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.base import Setup, State
from thrust_rl_learner.algorithms.common.device_update import Batch, replayable
from thrust_rl_learner.algorithms.common.encoding import encoder_for
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.algorithms.common.off_policy import OffPolicy
from thrust_rl_learner.algorithms.common.schedule import Pace, Rates
from thrust_rl_learner.algorithms.specs import SAC_SPEC
from thrust_rl_learner.buffers.normalization import RewardScaler
from thrust_rl_learner.networks.adam import Adam
from thrust_rl_learner.networks.distributions import squashed_gaussian
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.mlp import MLP
from thrust_rl_learner.networks.q_network import QNetwork, soft_update
from thrust_rl_learner.networks.state_dict import weights_of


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


class SAC(OffPolicy):
    """Trains twin Q-networks, a squashed Gaussian policy and the weight of its entropy."""

    spec = SAC_SPEC
    config: SACConfig

    def __init__(self, setup: Setup) -> None:
        if setup.spaces.action.choices:
            raise UsageError("classic SAC takes no action with a discrete part", "Use --set sac.variant=xqc.")
        config, device = setup.config.sac.resolved("classic", setup.spaces.action.size), setup.device
        features, size = setup.history.width, setup.spaces.action.size
        hidden = config.widths(features + size)
        assert config.temperature and config.target_entropy is not None and config.tau is not None
        super().__init__(setup, config, [hidden] * 3, Pace(config.tau), RewardScaler(config.scale_rewards))
        self._target_entropy = config.target_entropy
        encoder, width, export = encoder_for(setup)
        self.networks = networks = SACNetworks(setup, hidden, encoder, width, config.temperature).to(device)
        critics = nn.ModuleDict({"critics": networks.critics, "encoder": networks.encoder})
        self._optimisers = [
            Adam(networks.actor.named_parameters("actor")),
            Adam(critics.named_parameters(), config.critic_lr_ratio),
            Adam([("log_temperature", networks.log_temperature)], config.temperature_lr_ratio),
        ]
        weights, kind = weights_of(networks), setup.spaces.action.heads("squashed_gaussian")[0].distribution
        self.model_state = ModelState(setup, weights, self._optimisers, config.activation, kind, export)

    def start_from(self, actor: Actor, state: State | None) -> None:
        super().start_from(actor, state)
        self.networks.target_encoder.load_state_dict(self.networks.encoder.state_dict())

    @replayable
    def step(self, batch: Batch, rates: Rates[Tensor]) -> dict[str, Tensor]:
        networks, (next_noise, noise) = self.networks, batch.noise.unbind(1)
        actor_adam, critic_adam, temperature_adam = self._optimisers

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
        value_loss = (q - targets).square().mean()
        self.minimize(value_loss, critic_adam)

        # The actor maximises the critics' value plus the weighted entropy.
        features = features.detach()
        actions, log_probs = squashed_gaussian(networks.actor(features), noise)
        policy_loss = (temperature * log_probs - _min_q(networks.critics, features, actions)).mean()
        stepped = self.minimize(policy_loss, actor_adam)

        # The temperature rises while the entropy is below its target.
        entropy = -log_probs.detach().mean()
        if self.config.learn_temperature:
            self.minimize(networks.log_temperature * (entropy - self._target_entropy), temperature_adam)

        soft_update(networks.targets, networks.critics, rates.tau, stepped)
        soft_update(networks.target_encoder, networks.encoder, rates.tau, stepped)
        losses = {"value_loss": value_loss, "policy_loss": policy_loss}
        return losses | {"entropy": entropy, "q_value": q.mean(), "temperature": temperature}


def _min_q(twins: nn.ModuleList, features: Tensor, actions: Tensor) -> Tensor:
    first, second = (critic(features, actions) for critic in twins)
    return torch.minimum(first, second)
