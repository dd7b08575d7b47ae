"""On-policy steps, waiting in order of arrival to be formed into batches."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces import Spaces


class Steps(NamedTuple):
    """B steps in a network's terms, as segments laid end to end."""

    features: Array  # [B, D], unscaled
    end_features: Array  # [S, D]: those that follow each step that is `last`
    actions: Array  # [B, A]
    rewards: Array  # [B]
    terminated: Array  # [B]
    last: Array  # [B]: the step after this one is not its successor
    log_probs: Array  # [B]
    masks: Array | None  # [B, choices]


@dataclass
class _Entry:
    fragment: Fragment
    sender: str
    waiting: Array  # the fragment's steps that are still queued, in order
    oldest: int  # no waiting step has an earlier version


class StepQueue:
    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self._entries: deque[_Entry] = deque()
        self._size = 0
        self.mean_version = 0.0  # of the steps that were taken last

    def __len__(self) -> int:
        return self._size

    def add(self, fragment: Fragment, sender: str) -> None:
        oldest = int(fragment.columns["policy_version"].min())
        self._entries.append(_Entry(fragment, sender, np.arange(len(fragment)), oldest))
        self._size += len(fragment)

    def drop_before(self, version: int) -> Counter[str]:
        """Discard the steps of earlier versions, and count them by sender."""
        dropped: Counter[str] = Counter()
        for entry in self._entries:
            if entry.oldest < version:
                fresh = entry.waiting[entry.fragment.columns["policy_version"][entry.waiting] >= version]
                dropped += {entry.sender: len(entry.waiting) - len(fresh)}
                entry.waiting, entry.oldest = fresh, version
        if dropped:
            self._entries = deque(entry for entry in self._entries if len(entry.waiting))
            self._size -= dropped.total()
        return dropped

    def take(self, count: int) -> Steps:
        """Remove the `count` steps that have waited longest."""
        parts, versions, size = [], 0, count
        self._size -= count
        while count:
            entry = self._entries[0]
            chosen, entry.waiting = entry.waiting[:count], entry.waiting[count:]
            parts.append(self._select(entry.fragment, chosen))
            versions += int(entry.fragment.columns["policy_version"][chosen].sum())
            count -= len(chosen)
            if not len(entry.waiting):
                self._entries.popleft()
        self.mean_version = versions / size
        if len(parts) == 1:
            return parts[0]
        masks = None
        if any(part.masks is not None for part in parts):
            width = sum(self._spaces.action.choices)
            masks = np.concatenate(
                [
                    np.ones((len(part.last), width), bool) if part.masks is None else part.masks
                    for part in parts
                ]
            )
        columns: list[Array] = [
            np.concatenate(each) for each in zip(*(part[:-1] for part in parts), strict=True)
        ]
        return Steps._make([*columns, masks])

    def _select(self, fragment: Fragment, chosen: Array) -> Steps:
        observation, action = self._spaces.observation, self._spaces.action
        rows, columns = fragment.rows[chosen], fragment.columns
        # Rows skip where a segment ends, and where steps were dropped.
        last = np.ones(len(rows), bool)
        last[:-1] = rows[1:] != rows[:-1] + 1
        log_probs = columns["log_prob"][chosen]
        return Steps(
            observation.features([leaf[rows] for leaf in fragment.observations], compact=True),
            observation.features([leaf[rows[last] + 1] for leaf in fragment.observations], compact=True),
            action.to_unit(columns["action"][chosen]),
            columns["reward"][chosen],
            columns["terminated"][chosen],
            last,
            log_probs + action.log_scale if action.continuous else log_probs,
            columns["action_mask"][chosen] if "action_mask" in columns else None,
        )
