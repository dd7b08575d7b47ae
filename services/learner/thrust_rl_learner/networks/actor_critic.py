"""The policy and value networks of the on-policy algorithms."""

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_core.snapshot import Distribution
from thrust_rl_core.spaces import ActionSpace
from thrust_rl_learner.networks import distributions
from thrust_rl_learner.networks.front import Front
from thrust_rl_learner.networks.mlp import MLP, child_seed


class ActorCritic(nn.Module):
    """With a shared trunk, the critic is one layer on top of the actor's hidden ones."""

    def __init__(
        self, config: OnPolicyConfig, front: Front, action: ActionSpace, seed: np.random.SeedSequence
    ) -> None:
        super().__init__()
        trunk, activation = [front.width, *config.hidden], config.activation
        self.front, self.choices, self.shared = front, action.choices, config.shared_trunk
        self.distribution: Distribution = "gaussian" if action.continuous else "categorical"
        outputs = action.size if action.continuous else sum(action.choices)
        self.actor = MLP([*trunk, outputs], activation, "orthogonal", child_seed(seed, 0))
        if action.continuous:
            self.actor.register_parameter("log_std", nn.Parameter(torch.zeros(action.size)))
        widths = [trunk[-1], 1] if self.shared else [*trunk, 1]
        self.critic = MLP(widths, activation, "orthogonal", child_seed(seed, 1), head_gain=1.0)
        self.encoder = front.encoder

    def values(self, scaled: Tensor) -> Tensor:
        """Return the value [B] of scaled features [B, D]."""
        x = self.front.encode(scaled)
        return self.critic.forward(self.actor.trunk(x) if self.shared else x).squeeze(1)

    def forward(
        self, scaled: Tensor, actions: Tensor, masks: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log-probability of each action, the entropy and the value, each [B]."""
        x = self.front.encode(scaled)
        hidden = self.actor.trunk(x)
        outputs = self.actor.head(hidden)
        if self.distribution == "gaussian":
            log_prob, entropy = distributions.gaussian(outputs, self.actor.get_parameter("log_std"), actions)
        else:
            log_prob, entropy = distributions.categorical(outputs, self.choices, actions, masks)
        return log_prob, entropy, self.critic.forward(hidden if self.shared else x).squeeze(1)
