"""SAC's Q-network, and the Polyak update of target networks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.policy.snapshot import Activation
from thrust_rl_learner.networks.initializers import Init
from thrust_rl_learner.networks.mlp import MLP


class QNetwork(nn.Module):
    """Maps an observation and an action to one number."""

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        seed: np.random.SeedSequence,
        hidden: Sequence[int] = (256, 256),
        activation: Activation = "relu",
        init: Init = "kaiming",
    ) -> None:
        super().__init__()
        if len(hidden) not in (2, 3):
            raise ValueError(f"a Q-network has two or three hidden layers, not {len(hidden)}")
        self.mlp = MLP([observation_size + action_size, *hidden, 1], activation, init, seed)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        """Return Q [B] for features [B, D] and actions [B, A]."""
        return self.mlp.forward(torch.cat([features, actions], dim=1)).squeeze(1)


@torch.no_grad()
def soft_update(
    target: nn.Module, online: nn.Module, tau: float | Tensor, all_finite: Tensor | None = None
) -> None:
    """Move `target` a fraction `tau` of the way to `online`, unless the flag `all_finite` is false."""
    if not isinstance(tau, Tensor) and not 0 <= tau <= 1:
        raise ValueError(f"tau must be between 0 and 1, not {tau}")
    share = tau if all_finite is None else tau * all_finite
    for target_parameter, parameter in zip(target.parameters(), online.parameters(), strict=True):
        target_parameter.lerp_(parameter, share)
