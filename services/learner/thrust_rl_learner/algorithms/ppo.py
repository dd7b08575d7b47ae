"""Proximal policy optimisation.

The clip is around the policy as it was when the update began. V-trace corrects for the distance
between that one and those that acted, so lag does not use up the clip's range.
"""

import math

import numpy as np

from thrust_rl_learner.algorithms.base import Setup, State
from thrust_rl_learner.algorithms.engine import Progress
from thrust_rl_learner.algorithms.on_policy import OnPolicy
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch
from thrust_rl_learner.networks.initializers import child_seed


class PPO(OnPolicy):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "ppo")
        self._own = setup.config.ppo
        self.random = np.random.default_rng(child_seed(setup.seed, 3))

    def state(self) -> State:
        state = super().state()
        state.values["random"] = self.random.bit_generator.state
        return state

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.random.bit_generator.state = state.values["random"]

    def _train(self, steps: RolloutBatch) -> Progress | None:
        config = self._own
        count = math.ceil(config.batch_size / config.minibatch_size)
        minibatches = [
            rows
            for _ in range(config.epochs)
            for rows in np.array_split(self.random.permutation(config.batch_size), count)
        ]
        return self.engine.ppo(steps, minibatches, config.clip_range, self.learning_rate)
