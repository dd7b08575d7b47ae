"""What A2C's and PPO's losses share, whichever way their gradient is computed."""

from typing import NamedTuple

from torch import Tensor

from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_learner.algorithms.base import Losses
from thrust_rl_learner.algorithms.returns import Vector, next_values_of, normalized, vtrace

MAX_LOG_RATIO = 20.0


class Slope(NamedTuple):
    gradients: list[Tensor]  # a flat one for each optimiser
    losses: Losses


class Estimates(NamedTuple):
    """What the networks, as they were before the update, make of a batch. Each is [B]."""

    log_probs: Vector
    targets: Vector
    advantages: Vector
    kl_divergence: float  # from the policies that acted
    target_square: float  # the mean square of the targets


def estimate(
    config: OnPolicyConfig,
    ratios: Vector,
    values: Vector,
    end_values: Vector,
    rewards: Vector,
    terminated: Vector,
    last: Vector,
) -> tuple[Vector, Vector]:
    """Return the value targets and the advantages that the config asks for."""
    targets, advantages = vtrace(
        rewards,
        values,
        next_values_of(values, end_values, last),
        ratios if config.vtrace else ratios**0,
        terminated,
        last,
        gamma=config.gamma,
        lam=config.gae_lambda,
        rho_max=config.rho_max if config.vtrace else 1.0,
        c_max=config.c_max if config.vtrace else 1.0,
    )
    return targets, normalized(advantages) if config.normalize_advantages else advantages
