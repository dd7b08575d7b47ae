"""Value targets and advantages, and the discounted sums that they are made of."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch
from thrust_rl_learner.buffers.step_store import StepStore

Vector: TypeAlias = Any  # [B], in torch or in NumPy

MAX_LOG_RATIO = 20.0


def n_step_sums(
    store: StepStore, rows: Array, names: Sequence[str], gamma: float, steps: int
) -> tuple[list[Array], Array, Array]:
    """Sum some columns over the `steps` steps from each row on, or as many as its episode has.

    Return the discounted sums, the discount of the value that follows them, and the rows of the last steps.
    """
    sums = [np.zeros(len(rows), np.float32) for _ in names]
    discounts, goes_on = np.ones(len(rows), np.float32), np.ones(len(rows), bool)
    for step in range(steps):
        if step:
            following = store.column("next", rows)
            rows = np.where(goes_on := following >= 0, following, rows)
        for total, name in zip(sums, names, strict=True):
            total += goes_on * discounts * store.column(name, rows)
        kept = discounts * np.float32(gamma) * ~store.column("terminated", rows)
        discounts = np.where(goes_on, kept, discounts)
    return sums, discounts, rows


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
    """Return the value targets and advantages of V-trace (Espeholt et al., 2018), for traces end to end.

    `ratios` are the current policy's probabilities of the actions, divided by those of the policy that
    acted. With ratios of 1 this is GAE (Schulman et al., 2016). `next_values` are those of the true next
    observations, and `last` marks each trace's last step.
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


def targets_and_advantages(
    config: OnPolicyConfig, batch: RolloutBatch[Any], ratios: Vector, values: Vector, end_values: Vector
) -> tuple[Vector, Vector]:
    """Return what the config asks for: V-trace or GAE. `end_values` are those of `batch.end_features`."""
    next_values = 1 * values
    next_values[:-1] = values[1:]
    next_values[batch.ends] = end_values
    limits = {"rho_max": config.rho_max, "c_max": config.c_max} if config.vtrace else {}
    steps = (batch.rewards, values, next_values, ratios if config.vtrace else ratios**0)
    targets, advantages = vtrace(
        *steps, batch.terminated, batch.last, gamma=config.gamma, lam=config.gae_lambda, **limits
    )
    return targets, normalized(advantages) if config.normalize_advantages else advantages
