"""Playing a series of episodes in a pool, and summing them up. A failure costs only its own episode."""

import logging
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from thrust_rl_core.errors import EnvironmentFailure, ThrustError
from thrust_rl_simulator.envs.adapters import copy_seeds
from thrust_rl_simulator.evaluation.episodes import Played
from thrust_rl_simulator.evaluation.pool import Pool
from thrust_rl_simulator.evaluation.workbench import Task

logger = logging.getLogger(__name__)

T = TypeVar("T")

FAILURES_AT_FIRST = 2  # in a row, after which an environment that has yet to end an episode is given up
# The 97.5% point of Student's t, as a series in 1 / degrees of freedom. The last term makes it exact for 1.
_T_SERIES = (1.96, 2.3723, 2.8225, 2.5558, 1.5895, 1.4061)


class Series:
    """The episodes of one seed. It gives up after `max_failures` in a row, and raises if none has ended."""

    def __init__(self, pool: Pool, seed: int, max_failures: int, has_seats: bool = False) -> None:
        self._pool, self._seed, self._max_failures, self._has_seats = pool, seed, max_failures, has_seats
        self.failures: list[dict[str, Any]] = []

    def play(
        self, tasks: Mapping[int, Task[T]], has_worked: bool = False
    ) -> Generator[tuple[int, T], None, None]:
        """Yield the index and the result of each episode that ends."""
        indices, in_a_row, first = list(tasks), 0, None
        with closing(self._pool.outcomes(tasks.values())) as outcomes:
            for place, outcome in outcomes:
                if not isinstance(outcome, ThrustError):
                    in_a_row, has_worked = 0, True
                    yield indices[place], outcome
                    continue
                if not (has_worked or isinstance(outcome, EnvironmentFailure)):
                    raise outcome
                in_a_row, first = in_a_row + 1, first or outcome
                self._note(indices[place], outcome)
                if in_a_row >= (self._max_failures if has_worked else FAILURES_AT_FIRST):
                    break
        if first and not has_worked:
            raise first
        for each in self.failures:
            seed = "" if self._has_seats else f" (reset with seed {each['seed']})"
            logger.warning("episode %s%s failed, and is left out: %s", each["episode"], seed, each["error"])

    def _note(self, index: int, error: ThrustError) -> None:
        seed = None if self._has_seats else copy_seeds(self._seed, index + 1)[index]
        facts = {"episode": index + 1, "seed": seed, "error": str(error)}
        self.failures.append(facts | {"traceback": getattr(error, "trace", "")})


def summary(played: Sequence[Played]) -> dict[str, Any]:
    returns, values = [each.total_reward for each in played], defaultdict[str, list[float]](list)
    seats = defaultdict[str, Counter[str]](lambda: Counter(wins=0, draws=0, losses=0))
    for episode in played:
        for key, value in episode.info.items():
            values[key].append(value)
        if episode.outcome:
            seats[episode.seat][episode.outcome] += 1
    successes = [each.success for each in played if each.success is not None]
    report: dict[str, Any] = {
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
        "interval": interval(returns),
        "episodes": len(played),
        "mean_length": statistics.fmean(each.length for each in played),
        "capped_episodes": sum(each.capped for each in played),
        "clipped_actions": sum(each.clipped for each in played),
        "returns": returns,
        "success_rate": sum(successes) / len(played) if successes else None,
        "info": {key: statistics.fmean(each) for key, each in values.items()},
    }
    if seats:
        report |= {kind: sum(each[kind] for each in seats.values()) for kind in ("wins", "draws", "losses")}
        report["seats"] = {seat: dict(each) for seat, each in seats.items()}
    return report


def warn_of_clipping(name: str, played: Sequence[Played]) -> None:
    if clipped := sum(each.clipped for each in played):
        logger.warning(
            "%s of the %s actions of %s were outside the action space, and were clipped.",
            *(f"{clipped:,}", f"{sum(each.length for each in played):,}", name),
        )


def interval(values: Sequence[float]) -> list[float] | None:
    """Return the 95% confidence interval of the mean, by Student's t. One value has none."""
    if len(values) < 2:
        return None
    t = sum(term / (len(values) - 1) ** power for power, term in enumerate(_T_SERIES))
    mean, half = float(np.mean(values)), t * float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return [mean - half, mean + half]
