"""The policy and value networks of the on-policy algorithms."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.snapshot import Activation, Distribution
from thrust_rl_core.spaces import Spaces
from thrust_rl_learner.networks import distributions
from thrust_rl_learner.networks.mlp import MLP, child_seed


class ActorCritic(nn.Module):
    """With a shared trunk, the critic is one layer on top of the actor's hidden ones."""

    def __init__(
        self,
        spaces: Spaces,
        hidden: Sequence[int],
        activation: Activation,
        shared: bool,
        seed: np.random.SeedSequence,
    ) -> None:
        super().__init__()
        action, trunk = spaces.action, [spaces.observation.width, *hidden]
        self.choices, self._shared = action.choices, shared
        self.distribution: Distribution = "gaussian" if action.continuous else "categorical"
        outputs = action.size if action.continuous else sum(action.choices)
        self.actor = MLP([*trunk, outputs], activation, "orthogonal", child_seed(seed, 0))
        if action.continuous:
            self.actor.register_parameter("log_std", nn.Parameter(torch.zeros(action.size)))
        widths = [hidden[-1], 1] if shared else [*trunk, 1]
        self.critic = MLP(widths, activation, "orthogonal", child_seed(seed, 1), head_gain=1.0)

    def values(self, features: Tensor) -> Tensor:
        """Return the value [B] of features [B, D]."""
        return self.critic.forward(self.actor.trunk(features) if self._shared else features).squeeze(1)

    def forward(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log-probability of each action, the entropy and the value, each [B]."""
        hidden = self.actor.trunk(features)
        outputs = self.actor.head(hidden)
        if self.distribution == "gaussian":
            log_prob, entropy = distributions.gaussian(outputs, self.actor.get_parameter("log_std"), actions)
        else:
            log_prob, entropy = distributions.categorical(outputs, self.choices, actions)
        return log_prob, entropy, self.critic.forward(hidden if self._shared else features).squeeze(1)
