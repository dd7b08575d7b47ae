"""The settings that members start with, and how a copy comes to differ from its parent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thrust_rl_core.config.algorithms import OffPolicyConfig, OnPolicyConfig
from thrust_rl_core.config.search import Range
from thrust_rl_core.config.section import Scope
from thrust_rl_core.errors import UsageError
from thrust_rl_learner.algorithms.base import Algorithm

LOG_FACTOR = 2.0
LINEAR_SHARE = 0.2  # of a range's width


def check_can_vary(ranges: Sequence[Range], algorithm: Algorithm) -> None:
    if not algorithm.shares_steps:
        raise UsageError("this algorithm cannot form a population", "Use tune without --population.")
    shared = (OffPolicyConfig if algorithm.flow.reuses_steps else OnPolicyConfig).scoped(Scope.STREAM)
    for key in (each.key for each in ranges):
        section, _, name = key.partition(".")
        if section not in ("lr", algorithm.spec.section) or name in shared:
            raise UsageError(f"the members of a population share {key}", "Search it without --population.")


def first_settings(ranges: Sequence[Range], size: int, random: np.random.Generator) -> list[dict[str, Any]]:
    """Draw a Latin hypercube: each member starts in another part of every range."""
    places = {each.key: (random.permutation(size) + random.random(size)) / size for each in ranges}
    return [{each.key: _at(each, places[each.key][member]) for each in ranges} for member in range(size)]


def perturbed(
    ranges: Sequence[Range], settings: dict[str, Any], random: np.random.Generator
) -> dict[str, Any]:
    """Move each number up or down, even beyond its range. Choices stay, since they may shape a network."""
    moved = dict(settings)
    for each in (each for each in ranges if not each.choices):
        sign, value = int(random.choice([-1, 1])), settings[each.key]
        step = max(LINEAR_SHARE * (each.high - each.low), each.is_whole)
        moved[each.key] = _typed(each, value * LOG_FACTOR**sign if each.log else value + sign * step)
    return moved


def _at(values: Range, place: float) -> Any:
    """Return the value at a place between 0 and 1."""
    low, high = values.low, values.high
    if values.choices:
        return values.choices[int(place * len(values.choices))]
    return _typed(values, low * (high / low) ** place if values.log else low + (high - low) * place)


def _typed(values: Range, number: float) -> float:
    return round(number) if values.is_whole else float(number)
