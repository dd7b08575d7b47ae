"""The recording of each agent's steps. A step is whole when its agent next acts, or is done."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Chunk, Episode, Fragment, Segment, concatenate
from thrust_rl_core.spaces.columns import info_columns, make_columns, stack_optional

Key = tuple[int, str]  # a copy, and an agent


class Choice(NamedTuple):
    """An action, and what it was chosen on."""

    observation: list[Array]
    mask: Array | None
    action: Array
    log_prob: float
    version: int
    memory: Array | None = None  # [1, width]


@dataclass
class _Trajectory:
    policy: str
    episode: int
    choices: list[Choice] = field(default_factory=list)  # since the last cut
    rewards: list[float] = field(default_factory=list)  # one for each; the last may still grow
    infos: list[dict[str, float]] = field(default_factory=list)  # likewise
    first_step: int = 0
    total_reward: float = 0.0
    following: list[Array] | None = None  # the observation after the last choice, if it came before the next


class AgentRecorder:
    """Collects the steps of agents that act at different times, and cuts them into fragments."""

    def __init__(self, episode_numbers: Iterator[int] | None = None) -> None:
        self._trajectories: dict[Key, _Trajectory] = {}
        self._ended: list[tuple[Fragment, Episode]] = []
        # One count serves all agents, so that an agent that comes back is in another episode.
        self._episode_numbers = episode_numbers or itertools.count()

    def act(self, key: Key, policy: str, choice: Choice) -> None:
        trajectory = self._trajectory(key, policy)
        trajectory.choices.append(choice)
        trajectory.rewards.append(0.0)
        trajectory.infos.append({})
        trajectory.following = None

    def observe(self, key: Key, observation: list[Array]) -> None:
        """Make the agent's latest step whole, before its next action is chosen."""
        if trajectory := self._trajectories.get(key):
            trajectory.following = observation

    def reward(self, key: Key, policy: str, amount: float, info: Mapping[str, float] | None = None) -> None:
        """Add to the reward of the agent's latest action. Before its first, only the return counts it."""
        trajectory = self._trajectory(key, policy)
        trajectory.total_reward += amount
        if trajectory.rewards:
            trajectory.rewards[-1] += amount
            trajectory.infos[-1].update(info or {})

    def has_acted(self, key: Key) -> bool:
        """Return whether the agent has taken a step in its current episode."""
        trajectory = self._trajectories.get(key)
        return bool(trajectory and (trajectory.first_step or trajectory.choices))

    def end(
        self, key: Key, observation: list[Array] | None, terminated: bool, info: Mapping[str, float]
    ) -> None:
        """End an agent's episode. Without a last observation, the one before stands in."""
        trajectory = self._trajectories.pop(key, None)
        if trajectory and trajectory.choices:
            steps = len(trajectory.choices)
            fragment = _fragment(key, trajectory, steps, observation or trajectory.choices[-1].observation)
            fragment.columns["terminated" if terminated else "truncated"][-1] = True
            episode = Episode(trajectory.total_reward, trajectory.first_step + steps, *key, info)
            self._ended.append((fragment, episode))

    def abandon(self, copy: int) -> bool:
        """Discard the unsent steps of a copy's unfinished episodes. Return whether any had begun."""
        had_begun = any(self.has_acted(key) for key in self._trajectories if key[0] == copy)
        self._trajectories = {key: each for key, each in self._trajectories.items() if key[0] != copy}
        return had_begun

    def forget_steps(self) -> int:
        """Discard all unsent steps, and let the episodes go on. Return how many of theirs that was."""
        self._ended, count = [], sum(len(each.choices) for each in self._trajectories.values())
        for trajectory in self._trajectories.values():
            trajectory.first_step += len(trajectory.choices)
            trajectory.choices, trajectory.rewards, trajectory.infos = [], [], []
        return count

    def cut(self) -> list[Chunk]:
        """Return the whole steps, in a fragment for each policy."""
        fragments, episodes = defaultdict[str, list[Fragment]](list), defaultdict[str, list[Episode]](list)
        for fragment, episode in self._ended:
            fragments[fragment.policy_id].append(fragment)
            episodes[fragment.policy_id].append(episode)
        self._ended = []
        for key, trajectory in self._trajectories.items():
            if (steps := len(trajectory.choices) - (trajectory.following is None)) > 0:
                following = trajectory.following or trajectory.choices[-1].observation
                fragments[trajectory.policy].append(_fragment(key, trajectory, steps, following))
                trajectory.first_step += steps
                del trajectory.choices[:steps], trajectory.rewards[:steps], trajectory.infos[:steps]
        return [Chunk(concatenate(parts), episodes[policy]) for policy, parts in fragments.items()]

    def _trajectory(self, key: Key, policy: str) -> _Trajectory:
        if key not in self._trajectories:
            self._trajectories[key] = _Trajectory(policy, next(self._episode_numbers))
        return self._trajectories[key]


def _fragment(key: Key, trajectory: _Trajectory, steps: int, following: list[Array]) -> Fragment:
    observations, masks, actions, log_probs, versions, memories = zip(
        *trajectory.choices[:steps], strict=True
    )
    columns = make_columns(
        action=actions,
        reward=trajectory.rewards[:steps],
        terminated=[False] * steps,
        truncated=[False] * steps,
        log_prob=log_probs,
        policy_version=versions,
        action_mask=stack_optional("action_mask", masks),
        memory=None if memories[0] is None else np.concatenate(memories),
    )
    columns |= info_columns(trajectory.infos[:steps])
    leaves = [np.array(leaf) for leaf in zip(*observations, following, strict=True)]
    segment = Segment(key[0], trajectory.episode, trajectory.first_step, steps, agent_id=key[1])
    return Fragment([segment], leaves, columns, trajectory.policy)
