"""Value targets and advantages, as pure functions."""

import torch
from torch import Tensor


def vtrace(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    ratios: Tensor,
    terminated: Tensor,
    last: Tensor,
    *,
    gamma: float,
    lam: float,
    rho_max: float = 1.0,
    c_max: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Return value targets [B] and advantages [B] for segments laid end to end.

    Every argument is [B]. `next_values` are those of the true next observations, `ratios` are
    π/μ, and `last` marks each segment's last step. With ratios of 1 this is GAE.
    """
    assert rewards.ndim == 1
    assert (
        rewards.shape == values.shape == next_values.shape == ratios.shape == terminated.shape == last.shape
    )
    discounts = gamma * ~terminated
    carry = lam * discounts * ~last
    rho = ratios.clamp(max=rho_max)
    errors = rewards + discounts * next_values - values
    corrections = discounted_sums(rho * errors, carry * ratios.clamp(max=c_max))
    # The roll wraps around only at the final step, whose carry is 0.
    return values + corrections, rho * (errors + carry * corrections.roll(-1))


def discounted_sums(terms: Tensor, factors: Tensor) -> Tensor:
    """Solve x[t] = terms[t] + factors[t] · x[t + 1], with x = 0 beyond the end.

    Each pass doubles how far every element sees, so B steps take log₂ B passes instead of B.
    """
    size = len(terms)
    sums, reach = torch.cat([terms, torch.zeros_like(terms)]), torch.cat([factors, torch.zeros_like(factors)])
    own_sums, own_reach = sums[:size], reach[:size]
    span = 1
    while span < size:
        own_sums += own_reach * sums[span : span + size]
        own_reach.copy_(own_reach * reach[span : span + size])
        span *= 2
    return own_sums


def normalized(advantages: Tensor) -> Tensor:
    return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
