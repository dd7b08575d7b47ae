"""The policy and value networks of the on-policy algorithms."""

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_core.config.schema import MemoryConfig
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.networks.distributions import log_prob_and_entropy
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.mlp import MLP, seeded_torch


class ActorCriticNetworks(nn.Module):
    """A policy network and a value network. With a shared trunk, the critic is one layer on the actor's.

    Both take the encoded observation, and the output of a GRU if there is one. A central critic also takes
    the state.
    """

    def __init__(
        self,
        config: OnPolicyConfig,
        memory: MemoryConfig,
        encoder: nn.Module | None,
        width: int,
        spaces: Spaces,
        seed: np.random.SeedSequence,
    ) -> None:
        super().__init__()
        action, hidden, activation = spaces.action, config.hidden, config.activation
        inputs, state_width = width + memory.gru_size, spaces.state.width if spaces.state else 0
        self.heads = action.heads("gaussian")
        self.shared = config.shared_trunk
        self.actor = MLP([inputs, *hidden, action.width], activation, "orthogonal", child_seed(seed, 0))
        if action.real_size:
            self.actor.register_parameter("log_std", nn.Parameter(torch.zeros(action.real_size)))
        widths = [hidden[-1], 1] if self.shared else [inputs + state_width, *hidden, 1]
        self.critic = MLP(widths, activation, "orthogonal", child_seed(seed, 1), head_gain=1.0)
        self.encoder = encoder
        self.memory = _gru(width + action.width, memory, child_seed(seed, 5)) if memory.gru_size else None

    def encode(self, scaled: Tensor) -> Tensor:
        """Return the input [B, F] of the MLPs for scaled features [B, D], if there is no GRU."""
        encoded: Tensor = self.encoder(scaled) if self.encoder else scaled
        return encoded

    def unroll(self, scaled: Tensor, previous_actions: Tensor, first_states: Tensor) -> Tensor:
        """Return the input [Q, T, F + H] of the MLPs for sequences [Q, T, D], from the GRU's first states."""
        assert self.memory
        encoded = torch.unflatten(self.encode(scaled.flatten(0, 1)), 0, scaled.shape[:2])
        outputs, _ = self.memory(torch.cat([encoded, previous_actions], dim=2), first_states[None])
        return torch.cat([encoded, outputs], dim=2)

    def values(self, x: Tensor, states: Tensor | None = None) -> Tensor:
        """Return the value [B] of inputs [B, F], and of a central critic's scaled states."""
        if states is not None:
            x = torch.cat([x, states], dim=1)
        return self.critic.forward(self.actor.trunk(x) if self.shared else x).squeeze(1)

    def forward(
        self, x: Tensor, actions: Tensor, masks: Tensor | None = None, states: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log-probability of each action, the entropy and the value, each [B]."""
        hidden = self.actor.trunk(x)
        log_std = getattr(self.actor, "log_std", torch.zeros(0))
        log_prob, entropy = log_prob_and_entropy(self.heads, self.actor.head(hidden), log_std, actions, masks)
        values = self.critic.forward(hidden).squeeze(1) if self.shared else self.values(x, states)
        return log_prob, entropy, values


@torch.no_grad()
def _gru(inputs: int, config: MemoryConfig, seed: np.random.SeedSequence) -> nn.GRU:
    """Build a GRU whose units start by keeping values for 1 to `reach` steps (Tallec and Ollivier, 2018)."""
    size = config.gru_size
    with seeded_torch(seed):
        gru = nn.GRU(inputs, size, batch_first=True)
        input_weight, hidden_weight, input_bias, hidden_bias = gru.parameters()
        for gate in (*input_weight.chunk(3), *hidden_weight.chunk(3)):
            nn.init.orthogonal_(gate)
    input_bias.zero_()
    hidden_bias.zero_()
    input_bias[size : 2 * size] = torch.linspace(0, np.log(config.reach), size)
    return gru
