"""One member's turn at acting, and the score that it earns."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from thrust_rl_core.fragment import Fragment
from thrust_rl_core.limits import EVALUATION_COPY

PATIENCE = 10  # a turn waits for its episodes until each copy has taken this many times its steps


class Score(NamedTuple):
    mean_return: float | None  # None if no whole episode was played
    reward_per_step: float


def comparable(scores: Sequence[Score | None]) -> list[float]:
    """Return the mean returns if all scores have one, and else the rewards per step."""
    has_returns = all(each.mean_return is not None for each in scores if each)
    return [
        -math.inf if not each else (each.mean_return or 0.0) if has_returns else each.reward_per_step
        for each in scores
    ]


class Turn:
    """Scores the episodes that begin in its first `steps`, and lasts until they have ended.

    Taking the first episodes to end would favour short ones.
    """

    def __init__(self, first_version: int, steps: int) -> None:
        self._first_version, self._steps = first_version, steps
        self._taken, self._reward = 0, 0.0
        self._copies: set[tuple[str, int, str]] = set()
        self._heard_at: dict[str, int] = {}  # the steps that had been taken, at each sender's latest
        self._open: dict[tuple[str, int, str], float] = {}  # the return so far, by copy
        self._returns: list[float] = []

    def observe(self, fragment: Fragment, sender: str) -> None:
        for piece in fragment.split():
            (segment,), reward = piece.segments, float(piece.columns["reward"].sum(dtype=float))
            if segment.copy == EVALUATION_COPY:
                continue
            is_ours = piece.columns["policy_version"] >= self._first_version
            copy = (sender, segment.copy, segment.agent_id)
            if segment.first_step == 0:
                self._open.pop(copy, None)  # a simulator has abandoned it
                if is_ours[0] and (self._taken < self._steps or not (self._open or self._returns)):
                    self._open[copy] = 0.0
            if copy in self._open:
                self._open[copy] += reward
                if piece.ends_episode:
                    self._returns.append(self._open.pop(copy))
            self._copies.add(copy)
            self._heard_at[sender] = self._taken
            self._taken += int(is_ours.sum())
            self._reward += float(piece.columns["reward"][is_ours].sum(dtype=float))

    def score(self) -> Score | None:
        """Return the score, or None while the turn lasts."""
        # A sender that has been silent for a whole turn's steps has crashed, and its episodes will not end.
        self._open = {
            copy: each
            for copy, each in self._open.items()
            if self._taken - self._heard_at[copy[0]] <= self._steps
        }
        is_whole = self._taken >= self._steps and self._returns and not self._open
        if not (is_whole or self._taken >= PATIENCE * self._steps * len(self._copies) > 0):
            return None
        return Score(fmean(self._returns) if self._returns else None, self._reward / self._taken)
