"""A2C's loss and its gradient by autograd. This is the definition that the fast path must equal."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from thrust_rl_core.config import A2CConfig
from thrust_rl_learner.algorithms.base import Losses
from thrust_rl_learner.algorithms.returns import Vector, normalized, vtrace
from thrust_rl_learner.networks.actor_critic import ActorCritic
from thrust_rl_learner.networks.adam import Adam, flat_gradients
from thrust_rl_learner.step_queue import Steps

MAX_LOG_RATIO = 20.0


class Slope(NamedTuple):
    gradients: list[Tensor]  # a flat one for each optimiser
    losses: Losses
    target_square: float  # the mean square of the value targets


def estimate(
    config: A2CConfig,
    rewards: Vector,
    values: Vector,
    next_values: Vector,
    ratios: Vector,
    terminated: Vector,
    last: Vector,
) -> tuple[Vector, Vector]:
    """Return the value targets and the advantages that the config asks for."""
    targets, advantages = vtrace(
        rewards,
        values,
        next_values,
        ratios if config.vtrace else ratios**0,
        terminated,
        last,
        gamma=config.gamma,
        lam=config.gae_lambda,
        rho_max=config.rho_max if config.vtrace else 1.0,
        c_max=config.c_max if config.vtrace else 1.0,
    )
    return targets, normalized(advantages) if config.normalize_advantages else advantages


class AutogradLoss:
    def __init__(self, config: A2CConfig, networks: ActorCritic, optimisers: Sequence[Adam]) -> None:
        self._config, self._networks, self._optimisers = config, networks, optimisers
        self._device = next(networks.parameters()).device

    def __call__(self, steps: Steps) -> Slope:
        config = self._config
        features, next_features, actions, rewards, terminated, last, acting_log_probs = (
            torch.from_numpy(column).to(self._device) for column in steps
        )
        log_probs, entropies, values = self._networks.forward(features, actions)
        with torch.no_grad():
            log_ratios = log_probs - acting_log_probs
            ratios = log_ratios.clamp(max=MAX_LOG_RATIO).exp()
            kl_divergence = (ratios - 1 - log_ratios).mean()
            next_values = self._networks.values(next_features)
            targets, advantages = estimate(config, rewards, values, next_values, ratios, terminated, last)

        policy_loss = -(log_probs * advantages).mean()
        value_loss = (values - targets).square().mean()
        entropy = entropies.mean()
        total = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy

        figures = [total, policy_loss, value_loss, entropy, kl_divergence, targets.square().mean()]
        *numbers, target_square = torch.stack(figures).tolist()
        return Slope(flat_gradients(total, self._optimisers), Losses(*numbers), target_square)
