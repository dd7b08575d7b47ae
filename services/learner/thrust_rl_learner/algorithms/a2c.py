"""Advantage actor-critic, with V-trace for steps from a slightly older policy."""

from thrust_rl_learner.algorithms.base import Setup
from thrust_rl_learner.algorithms.engine import Progress
from thrust_rl_learner.algorithms.on_policy import OnPolicy
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch


class A2C(OnPolicy):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "a2c")

    def _train(self, steps: RolloutBatch) -> Progress | None:
        return self.engine.a2c(steps, self.learning_rate)
