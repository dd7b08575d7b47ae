"""The policy and value networks of the on-policy algorithms."""

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_core.spaces.specs import Head
from thrust_rl_learner.networks.distributions import log_prob_and_entropy
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.mlp import MLP


class ActorCriticNetworks(nn.Module):
    """A policy network and a value network. With a shared trunk, the critic is one layer on the actor's."""

    def __init__(
        self,
        config: OnPolicyConfig,
        encoder: nn.Module | None,
        width: int,
        heads: list[Head],
        seed: np.random.SeedSequence,
    ) -> None:
        super().__init__()
        trunk, activation = [width, *config.hidden], config.activation
        self.heads = heads
        self.shared = config.shared_trunk
        self.actor = MLP([*trunk, heads[-1].outputs.stop], activation, "orthogonal", child_seed(seed, 0))
        if any(head.distribution == "gaussian" for head in heads):
            self.actor.register_parameter("log_std", nn.Parameter(torch.zeros(heads[-1].elements.stop)))
        widths = [trunk[-1], 1] if self.shared else [*trunk, 1]
        self.critic = MLP(widths, activation, "orthogonal", child_seed(seed, 1), head_gain=1.0)
        self.encoder = encoder

    def values(self, scaled: Tensor) -> Tensor:
        """Return the value [B] of scaled features [B, D]."""
        x = self.encoder(scaled) if self.encoder else scaled
        return self.critic.forward(self.actor.trunk(x) if self.shared else x).squeeze(1)

    def forward(
        self, scaled: Tensor, actions: Tensor, masks: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log-probability of each action, the entropy and the value, each [B]."""
        x = self.encoder(scaled) if self.encoder else scaled
        hidden = self.actor.trunk(x)
        log_std = getattr(self.actor, "log_std", torch.zeros(0))
        log_prob, entropy = log_prob_and_entropy(self.heads, self.actor.head(hidden), log_std, actions, masks)
        return log_prob, entropy, self.critic.forward(hidden if self.shared else x).squeeze(1)
