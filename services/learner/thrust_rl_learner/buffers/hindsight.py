"""Relabelled goals: Andrychowicz et al., "Hindsight Experience Replay" (2017), with its `future` strategy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from thrust_rl_core.errors import UsageError
from thrust_rl_core.fragment import Fragment, Segment
from thrust_rl_core.spaces.columns import checked_reward
from thrust_rl_core.spaces.specs import ObservationSpace
from thrust_rl_core.user_code.importing import user_code

ComputeReward = Callable[[Any, Any, dict[str, Any]], Any]  # of an achieved goal, a desired goal and an info

LONGEST_EPISODE = 1000  # a longer one is relabelled in parts, so that an endless one is too


def missing_compute_reward() -> UsageError:
    return UsageError(
        "hindsight needs compute_reward, and this learner cannot build an environment that has it",
        "Name the function, as in: --set hindsight.reward=my_envs.py:compute_reward",
    )


class Hindsight:
    """Copies an episode's steps, each with goals that were achieved later in place of the desired one."""

    def __init__(self, space: ObservationSpace, goals: int, compute_reward: ComputeReward | None) -> None:
        if space.goal_leaves is None:
            raise UsageError(
                "hindsight needs a Dict observation with an achieved_goal and a desired_goal of one shape",
                "Add them, or leave hindsight.enabled out.",
            )
        if compute_reward is None:
            raise missing_compute_reward()
        self._achieved, self._desired = space.goal_leaves
        self._goals, self._compute_reward = goals, compute_reward
        self._ends_at_goal = True  # until an episode is seen to go on from its own

    def relabel(self, episode: Fragment, random: np.random.Generator) -> Fragment:
        """Return the copies. Each is a segment of its own, since the next action sought another goal."""
        achieved = episode.observations[self._achieved]
        steps = np.arange(len(episode)).repeat(self._goals)
        goals = achieved[random.integers(steps, len(episode)) + 1]
        with user_code("compute_reward"):
            pairs = zip(achieved[steps + 1], goals, strict=True)
            rewards = [checked_reward(self._compute_reward(*pair, {}), "compute_reward") for pair in pairs]
        rows = np.stack([steps, steps + 1], axis=1).ravel()
        observations = [leaf[rows] for leaf in episode.observations]
        observations[self._desired][:] = goals.repeat(2, axis=0)
        columns = {name: column[steps] for name, column in episode.columns.items()}
        columns["reward"] = np.array(rewards, np.float32)
        if len(np.unique(columns["reward"])) <= 2:  # a sparse reward says whether a goal is met
            on_success = columns["reward"][-1]  # the last step's goal is the one that it achieved
            goes_on = (episode.columns["reward"] == on_success) & ~episode.columns["terminated"]
            self._ends_at_goal &= not goes_on.any()
            columns["terminated"] |= self._ends_at_goal & (columns["reward"] == on_success)
        columns["truncated"] = ~columns["terminated"]
        return Fragment([Segment(0, 0, 0, 1)] * len(steps), observations, columns)
