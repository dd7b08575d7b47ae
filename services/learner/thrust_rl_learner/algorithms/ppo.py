"""Proximal policy optimisation.

The clip is around the policy as it was when the update began. V-trace corrects for the distance
between that one and those that acted, so lag does not use up the clip's range.
"""

import math
from statistics import fmean

import numpy as np

from thrust_rl_learner.algorithms.base import Losses, Setup, State
from thrust_rl_learner.algorithms.objectives import Estimates
from thrust_rl_learner.algorithms.on_policy import OnPolicy
from thrust_rl_learner.networks.mlp import child_seed
from thrust_rl_learner.step_queue import Steps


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

    def _train(self, steps: Steps) -> tuple[Estimates, Losses | None]:
        config = self._own
        count = math.ceil(config.batch_size / config.minibatch_size)
        minibatches = [
            rows
            for _ in range(config.epochs)
            for rows in np.array_split(self.random.permutation(config.batch_size), count)
        ]
        estimates, slopes = self.loss.ppo(steps, minibatches, config.clip_range)
        figures = []
        for slope in slopes:
            if not self._descend(estimates, slope):
                return estimates, None
            figures.append(slope.losses.figures())
        means = {name: fmean(each[name] for each in figures) for name in figures[0]}
        extras = {"clip_fraction": means.pop("clip_fraction")}
        return estimates, Losses(**means, extras=extras)
