"""When a replay algorithm updates, and at what rates."""

import logging
import math
from collections.abc import Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

from thrust_rl_core.archive import number
from thrust_rl_core.config.algorithms import OffPolicyConfig
from thrust_rl_learner.algorithms.base import Flow

logger = logging.getLogger(__name__)

FEWEST_PRETRAINING_UPDATES, MOST_PRETRAINING_UPDATES = 1000, 10_000
N = TypeVar("N")  # a float, or a tensor that holds one


class Stock(Protocol):
    """The counts of steps that a schedule goes by."""

    received: int

    @property
    def stored(self) -> int: ...
    @property
    def has_prior(self) -> bool: ...


class Pace(NamedTuple):
    """How an algorithm's rates go over a run."""

    tau: float = 0.02
    policy_tau: float = 1.0
    first_ratio: float = 1.0  # of the learning rate to its setting
    slowing_steps: float = math.inf  # the rate falls as 1 / √(1 + steps / this), which needs no known end
    slowest: float = 0.1  # as a share of the first rate


class Rates(NamedTuple, Generic[N]):
    """The numbers that change from one update to the next."""

    lr: N
    tau: N  # how far the target networks move
    policy_tau: N  # how far the running mean of the weights moves
    imitation: N  # the weight of the imitation loss


class Schedule:
    """Counts the updates that the steps so far are owed, and those that an idle learner may add."""

    def __init__(self, config: OffPolicyConfig, pace: Pace, stock: Stock) -> None:
        self._config, self._pace, self._stock = config, pace, stock
        self._least_ratio, most_ratio = config.update_ratios
        self._optional_ratio = most_ratio - self._least_ratio
        self.flow = Flow.off_policy(self._least_ratio, config.slack_steps)
        self.learning_rate = config.lr
        self._warmup_steps = config.warmup_steps
        self._steps_paid = float(config.warmup_steps)  # steps that are owed no further update
        self._pretraining_updates = self._pretrained = 0  # those that are due in all, and those made
        self._optional_spent = 0.0  # made, or lapsed
        self.starts_at_random = config.warmup_steps > 0

    @property
    def steps_trained(self) -> float:
        """The steps after the warm-up whose updates have been made."""
        return max(0, self._steps_paid - self._warmup_steps)

    @property
    def is_warming_up(self) -> bool:
        return self.starts_at_random and not self.steps_trained

    @property
    def is_pretraining(self) -> bool:
        """Whether updates on prior steps, or on a teacher's warm-up, are still due."""
        return self._pretrained < self._pretraining_updates

    @property
    def rate_ratio(self) -> float:
        """The rate of the latest update, as a multiple of `learning_rate`."""
        slowing = math.sqrt(1 + (self._pretrained + self.steps_trained) / self._pace.slowing_steps)
        return self._pace.first_ratio * max(1 / slowing, self._pace.slowest)

    def steps_wanted(self) -> int:
        if self.is_pretraining:
            return 0 if self._stock.has_prior else max(0, max(1, self._warmup_steps) - self._stock.stored)
        return max(0, _rounded_up(self._steps_paid + 1 / self._least_ratio) - self._stock.received)

    def backlog(self) -> int:
        return 0 if self.steps_wanted() else max(0, self._stock.received - _rounded_up(self._steps_paid))

    def has_optional_update(self) -> bool:
        is_stocked = self._stock.stored >= max(1, self._warmup_steps)
        return self._optional_left() >= 1 and self.steps_trained > 0 and is_stocked

    def updates_due(self, most: int) -> int:
        """Return how many updates to make in a row: those that are owed, or else the optional ones."""
        if self.is_pretraining:
            due: float = self._pretraining_updates - self._pretrained
        else:
            owed = (self._stock.received - self._steps_paid) * self._least_ratio
            due = self._optional_left() if self.steps_wanted() else owed
        return max(1, min(most, int(due)))

    def advance(self) -> None:
        """Count one update."""
        if self.is_pretraining:
            if not self._pretrained:
                logger.info("pretraining for %s updates", f"{self._pretraining_updates:,}")
            self._pretrained += 1
        elif self.steps_wanted() and self.has_optional_update():
            self._optional_spent = self._optional_earned() - self._optional_left() + 1
        else:
            self._steps_paid += 1 / self._least_ratio

    def rates(self) -> Rates[float]:
        """Return the rates of the update that was counted last."""
        pace, config = self._pace, self._config
        updates = self._pretrained + self.steps_trained * self._least_ratio
        return Rates(
            self.learning_rate * self.rate_ratio,
            pace.tau,
            max(pace.policy_tau, 1 / max(1, updates)),  # at first, the plain mean of all weights so far
            config.imitation_weight * math.pow(0.5, self.steps_trained / config.imitation_half_life),
        )

    def pretrain_on_prior(self, steps: int) -> None:
        """Begin with updates on so many prior steps, in place of a warm-up."""
        self._warmup_steps, self._steps_paid = 0, 0.0
        self.pretrain(steps)

    def pretrain(self, steps: int | None = None) -> None:
        """Add updates on so many steps, or on those of the warm-up, which a teacher then takes."""
        updates = self._config.pretraining_updates
        if updates is None:
            steps = steps or self._warmup_steps
            updates = min(max(steps, FEWEST_PRETRAINING_UPDATES), MOST_PRETRAINING_UPDATES)
        self._pretraining_updates, self.starts_at_random = max(self._pretraining_updates, updates), False

    def warm_up_again(self, steps_kept: int) -> None:
        """Owe no update until the replay, which has only so many steps left, holds a warm-up's worth."""
        self._steps_paid = max(self._steps_paid, self._stock.received - steps_kept + self._warmup_steps)
        self._optional_spent = self._optional_earned()

    def values(self) -> dict[str, float]:
        return {
            "learning_rate": self.learning_rate,
            "received": self._stock.received,
            "steps_paid": self._steps_paid,
            "warms_up_at_random": self.starts_at_random,
            "pretrained": self._pretrained,
        }

    def load(self, values: Mapping[str, float]) -> None:
        counts = (number(values[name], name) for name in ("received", "pretrained"))
        self._stock.received, self._pretrained = map(int, counts)
        self._steps_paid = number(values["steps_paid"], "steps_paid")
        self._optional_spent = self._optional_earned()
        self.starts_at_random &= bool(values["warms_up_at_random"])
        if self._stock.received and not self._stock.stored:
            self.warm_up_again(0)

    def _optional_earned(self) -> float:
        return self._optional_ratio * max(0, self._stock.received - self._warmup_steps)

    def _optional_left(self) -> float:
        """Those that a busy learner leaves unused lapse, so that they do not all come in a burst later."""
        return min(self._optional_earned() - self._optional_spent, self._optional_ratio * self.flow.budget)


def _rounded_up(steps: float) -> int:
    """Round up, but not for the error that adding fractions such as 1/3 leaves."""
    return math.ceil(steps - 1e-6)
