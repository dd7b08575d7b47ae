"""The causes of not learning that can be seen in the steps themselves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Episode, Fragment
from thrust_rl_core.policy.normalization import CLIP, Scaling
from thrust_rl_core.spaces.masks import KEY, SWITCHES
from thrust_rl_core.spaces.specs import Spaces

WINDOW = 2500  # the steps that are judged together
PERIOD = 25_000  # one window is looked at in this many steps, which keeps a fast run fast
SEARCH = 100_000  # the steps that the search for a far goal may take
MOST_VALUES = 1 << 16  # of a fragment's observations that are looked at
NEARLY_ALWAYS = 0.98


class Cause(NamedTuple):
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem[0].upper()}{self.problem[1:]}. {self.remedy}"


class Diagnosis:
    """Watches one policy's steps. `causes` says, by kind, what would keep it from learning."""

    def __init__(self, spaces: Spaces, is_new: bool = True) -> None:
        """A policy that is not new may play perfectly, and so get the same return every time."""
        self._spaces = spaces
        self.causes: dict[str, Cause] = {}
        self._steps = self._longest = 0
        self._rewards, self._returns = set[float](), set[float]()
        self._is_new = is_new
        # The first value of each leaf that has not changed yet. Masks and goals may well stay as they are.
        fixed, leaves = ((KEY,), ("desired_goal",)), spaces.observation.leaves
        watched = (index for index, leaf in enumerate(leaves) if leaf.path[:1] not in fixed)
        self._constant: dict[int, Array | None] = dict.fromkeys(watched)
        self._has_choice = not spaces.action.discrete
        self._in_window: dict[str, Cause | None] = {}
        self._start_window()

    def observe(self, fragment: Fragment, episodes: Sequence[Episode], scaling: Scaling | None) -> None:
        if len(self._rewards) < 2:
            self._rewards |= {*fragment.columns["reward"].tolist()}
        if len(self._returns) < 2:
            self._returns |= {episode.total_reward for episode in episodes}
        if not self._returns:
            self._longest = max(self._longest, *(each.first_step + each.length for each in fragment.segments))
        self._watch_constants(fragment)
        if self._steps % PERIOD < WINDOW or self._counted:
            self._count(fragment, scaling)
        self._steps += len(fragment)
        if self._counted >= WINDOW:
            self._in_window = {"clipped": self._clipped_features(), "bound": self._stuck_actions()}
            self._start_window()
        if self._steps >= WINDOW:
            found = {"rewards": self._flat_rewards(), "constant": self.constant_features()}
            found |= {"choice": self.no_choice(), "endless": self._endless(), **self._in_window}
            self.causes = {kind: cause for kind, cause in found.items() if cause}

    def constant_features(self) -> Cause | None:
        if not self._constant:
            return None
        leaf = self._spaces.observation.leaves[min(self._constant)]
        problem = f"the observation {leaf} never changes, so the policy learns nothing from it"
        return Cause(problem, "Check that the environment fills it in.")

    def no_choice(self) -> Cause | None:
        if self._has_choice:
            return None
        has_switches = any(leaf.kind == "MultiBinary" for leaf in self._spaces.action.leaves)
        remedy = SWITCHES if has_switches else "Set the flag of every action that is allowed."
        return Cause("the action mask never leaves a choice", remedy)

    def _flat_rewards(self) -> Cause | None:
        if len(self._rewards) != 1:
            return None
        (reward,) = self._rewards
        # A constant reward teaches through the lengths of episodes. A cost may be waiting for a far goal.
        if reward and (len(self._returns) > 1 or not self._is_new or (reward < 0 and self._steps < SEARCH)):
            return None
        return Cause(
            f"every reward so far is {reward:g}, and all episodes score alike, so there is nothing to learn",
            "Check the reward, pay for progress, or start from a controller with --data.",
        )

    def _endless(self) -> Cause | None:
        if self._returns or self._longest < WINDOW:
            return None
        return Cause(
            f"no episode has ended within {WINDOW:,} steps, so there is no return and no fresh start",
            "If episodes have no end, add the wrapper TimeLimit with max_episode_steps.",
        )

    def _clipped_features(self) -> Cause | None:
        if not self._scaled or (self._clipped < self._scaled / 2).all():
            return None
        index, space = int(self._clipped.argmax()), self._spaces.observation
        leaves = zip(space.leaves, space.parts, strict=True)
        leaf, part = next((leaf, part) for leaf, part in leaves if index < part.stop)
        return Cause(
            f"element {index - part.start} of the observation {leaf} is mostly too large, and is clipped",
            "Keep it from growing without bound, and give a missing value a flag of its own.",
        )

    def _stuck_actions(self) -> Cause | None:
        if not self._spaces.action.has_bounded_reals or self._at_bound.max() < NEARLY_ALWAYS * self._counted:
            return None
        is_upper, index = np.unravel_index(self._at_bound.argmax(), self._at_bound.shape)
        return Cause(
            f"real element {index} of the action is stuck at its {'upper' if is_upper else 'lower'} bound",
            "If that is not the best action, widen the bounds, check the reward, or lower --lr.",
        )

    def _watch_constants(self, fragment: Fragment) -> None:
        for index, first in list(self._constant.items()):
            values = fragment.observations[index]
            first = self._constant[index] = values[0].copy() if first is None else first
            if (values != first).any():
                del self._constant[index]
        if not self._has_choice:
            masks = fragment.columns.get("action_mask")
            self._has_choice = masks is None or masks.sum() > len(masks) * self._spaces.action.size

    def _start_window(self) -> None:
        self._counted = self._scaled = 0
        self._clipped: Array = np.zeros((), np.int64)
        self._at_bound = np.zeros((2, self._spaces.action.real_size), np.int64)

    def _count(self, fragment: Fragment, scaling: Scaling | None) -> None:
        action, observation = self._spaces.action, self._spaces.observation
        self._counted += len(fragment)
        unit = action.to_unit(fragment.columns["action"])[:, action.reals]
        self._at_bound += np.stack([unit <= -NEARLY_ALWAYS, unit >= NEARLY_ALWAYS]).sum(axis=1)
        if scaling and scaling.count and (rows := MOST_VALUES // observation.width):
            features = observation.features([leaf[:rows] for leaf in fragment.observations])
            own = slice(observation.width)  # a history has more
            is_clipped = abs(features - scaling.mean[own]) / CLIP >= scaling.std[own]
            self._clipped = self._clipped + is_clipped.sum(0)
            self._scaled += len(features)
