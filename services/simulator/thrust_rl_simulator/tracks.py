"""From single agents' actions to fragments. A step is whole when its agent next acts, or is done."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Episode, Fragment, Haul, Segment, concatenate

Key = tuple[int, str]  # a copy, and an agent


class Choice(NamedTuple):
    """An action, and what it was chosen on."""

    observation: list[Array]
    mask: Array | None
    action: Array
    log_prob: float
    version: int


@dataclass
class _Track:
    policy: str
    episode: int
    choices: list[Choice] = field(default_factory=list)  # since the last cut
    rewards: list[float] = field(default_factory=list)  # one for each; the last may still grow
    first_step: int = 0
    total_reward: float = 0.0
    following: list[Array] | None = None  # the observation after the last choice, if it came before the next


class Tracks:
    def __init__(self) -> None:
        self._tracks: dict[Key, _Track] = {}
        self._ended: list[tuple[Fragment, Episode]] = []
        self._episodes = 0

    def act(self, key: Key, policy: str, choice: Choice) -> None:
        track = self._tracks.get(key) or self._open(key, policy)
        track.choices.append(choice)
        track.rewards.append(0.0)
        track.following = None

    def observe(self, key: Key, observation: list[Array]) -> None:
        """Make the agent's latest step whole, before its next action is chosen."""
        if track := self._tracks.get(key):
            track.following = observation

    def reward(self, key: Key, policy: str, amount: float) -> None:
        """Add to the reward of the agent's latest action. Before its first, only the return counts it."""
        track = self._tracks.get(key) or self._open(key, policy)
        track.total_reward += amount
        if track.rewards:
            track.rewards[-1] += amount

    def has_acted(self, key: Key) -> bool:
        """Return whether the agent has taken a step in its current episode."""
        track = self._tracks.get(key)
        return bool(track and (track.first_step or track.choices))

    def end(
        self, key: Key, observation: list[Array] | None, terminated: bool, info: Mapping[str, float]
    ) -> None:
        """End an agent's episode. Without a last observation, the one before stands in."""
        track = self._tracks.pop(key, None)
        if track and track.choices:
            steps = len(track.choices)
            fragment = _fragment(key, track, steps, observation or track.choices[-1].observation)
            fragment.columns["terminated" if terminated else "truncated"][-1] = True
            self._ended.append((fragment, Episode(track.total_reward, track.first_step + steps, *key, info)))

    def abandon(self, copy: int) -> None:
        """Discard the unsent steps of a copy's unfinished episodes."""
        self._tracks = {key: track for key, track in self._tracks.items() if key[0] != copy}

    def forget_steps(self) -> None:
        """Discard all unsent steps, and let the episodes go on."""
        self._ended = []
        for track in self._tracks.values():
            track.first_step += len(track.choices)
            track.choices, track.rewards = [], []

    def cut(self) -> list[Haul]:
        """Return the whole steps, in a fragment for each policy."""
        parts: dict[str, tuple[list[Fragment], list[Episode]]] = {}
        for fragment, episode in self._ended:
            fragments, episodes = parts.setdefault(fragment.policy_id, ([], []))
            fragments.append(fragment)
            episodes.append(episode)
        self._ended = []
        for key, track in self._tracks.items():
            if (steps := len(track.choices) - (track.following is None)) > 0:
                following = track.following or track.choices[-1].observation
                parts.setdefault(track.policy, ([], []))[0].append(_fragment(key, track, steps, following))
                track.first_step += steps
                del track.choices[:steps], track.rewards[:steps]
        return [Haul(concatenate(fragments), episodes) for fragments, episodes in parts.values()]

    def _open(self, key: Key, policy: str) -> _Track:
        # One count serves all agents, so that an agent that comes back is in another episode.
        track = self._tracks[key] = _Track(policy, self._episodes)
        self._episodes += 1
        return track


def _fragment(key: Key, track: _Track, steps: int, following: list[Array]) -> Fragment:
    observations, masks, actions, log_probs, versions = zip(*track.choices[:steps], strict=True)
    columns = {
        "action": np.array(actions),
        "reward": np.array(track.rewards[:steps], np.float32),
        "terminated": np.zeros(steps, bool),
        "truncated": np.zeros(steps, bool),
        "log_prob": np.array(log_probs, np.float32),
        "policy_version": np.array(versions, np.int64),
    }
    if given := [mask for mask in masks if mask is not None]:
        columns["action_mask"] = np.array(
            [np.ones_like(given[0]) if mask is None else mask for mask in masks]
        )
    leaves = [np.array(leaf) for leaf in zip(*observations, following, strict=True)]
    segment = Segment(key[0], track.episode, track.first_step, steps, agent_id=key[1])
    return Fragment([segment], leaves, columns, track.policy)
