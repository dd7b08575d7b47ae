"""Value targets and advantages, as pure functions of either torch tensors or NumPy arrays."""

from typing import Any, TypeAlias

from thrust_rl_core.config import OnPolicyConfig

Vector: TypeAlias = Any  # [B]

MAX_LOG_RATIO = 20.0


def vtrace(
    rewards: Vector,
    values: Vector,
    next_values: Vector,
    ratios: Vector,
    terminated: Vector,
    last: Vector,
    *,
    gamma: float,
    lam: float,
    rho_max: float = 1.0,
    c_max: float = 1.0,
) -> tuple[Vector, Vector]:
    """Return value targets and advantages for segments laid end to end.

    `next_values` are those of the true next observations, `ratios` are π/μ, and `last` marks each
    segment's last step. With ratios of 1 this is GAE.
    """
    assert rewards.ndim == 1
    assert len({each.shape for each in (rewards, values, next_values, ratios, terminated, last)}) == 1
    discounts = gamma * ~terminated
    carry = lam * discounts * ~last
    rho = ratios.clip(max=rho_max)
    errors = rewards + discounts * next_values - values
    corrections = discounted_sums(rho * errors, carry * ratios.clip(max=c_max))
    errors[:-1] += carry[:-1] * corrections[1:]
    return values + corrections, rho * errors


def discounted_sums(terms: Vector, factors: Vector) -> Vector:
    """Solve x[t] = terms[t] + factors[t] · x[t + 1], with x = 0 beyond the end.

    Each pass doubles how far every element sees, so B steps take log₂ B passes instead of B.
    """
    sums, reach, span = 1 * terms, factors[:-1], 1
    while span < len(sums):
        sums[:-span] += reach * sums[span:]
        reach = reach[:-span] * reach[span:]
        span *= 2
    return sums


def normalized(advantages: Vector) -> Vector:
    centered = advantages - advantages.mean()
    return centered / ((centered * centered).mean() ** 0.5 + 1e-8)


def estimate(
    config: OnPolicyConfig,
    ratios: Vector,
    values: Vector,
    ends: Vector,
    end_values: Vector,
    rewards: Vector,
    terminated: Vector,
    last: Vector,
) -> tuple[Vector, Vector]:
    """Return the value targets and the advantages that the config asks for.

    `ends` are the places of the steps that are `last`, and `end_values` the values that follow them.
    """
    next_values = 1 * values
    next_values[:-1] = values[1:]
    next_values[ends] = end_values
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
