"""Advantage actor-critic, with V-trace for steps from a slightly older policy."""

from thrust_rl_learner.algorithms.base import Losses, Setup
from thrust_rl_learner.algorithms.objectives import Estimates
from thrust_rl_learner.algorithms.on_policy import OnPolicy
from thrust_rl_learner.step_queue import Steps


class A2C(OnPolicy):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "a2c")

    def _train(self, steps: Steps) -> tuple[Estimates, Losses | None]:
        estimates, slope = self.loss.a2c(steps)
        return estimates, slope.losses if self._descend(estimates, slope) else None
