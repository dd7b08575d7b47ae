"""The policy and value networks of the on-policy algorithms."""

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_core.spaces.specs import ActionSpace
from thrust_rl_learner.networks import distributions
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.mlp import MLP


class ActorCritic(nn.Module):
    """With a shared trunk, the critic is one layer on top of the actor's hidden ones."""

    def __init__(
        self,
        config: OnPolicyConfig,
        encoder: nn.Module | None,
        width: int,
        action: ActionSpace,
        seed: np.random.SeedSequence,
    ) -> None:
        super().__init__()
        trunk, activation = [width, *config.hidden], config.activation
        self.choices, self.shared = action.choices, config.shared_trunk
        outputs = action.size if action.continuous else sum(action.choices)
        self.actor = MLP([*trunk, outputs], activation, "orthogonal", child_seed(seed, 0))
        if action.continuous:
            self.actor.register_parameter("log_std", nn.Parameter(torch.zeros(action.size)))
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
        outputs = self.actor.head(hidden)
        if not self.choices:
            log_prob, entropy = distributions.gaussian(outputs, self.actor.get_parameter("log_std"), actions)
        else:
            log_prob, entropy = distributions.categorical(outputs, self.choices, actions, masks)
        return log_prob, entropy, self.critic.forward(hidden if self.shared else x).squeeze(1)
