"""From vector steps to fragments."""

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Episode, Fragment, Haul, Segment
from thrust_rl_simulator.vector import Outcome


class Recorder:
    """Collects the steps of N copies, and follows their episodes from one fragment to the next."""

    def __init__(self, copies: int) -> None:
        self._steps: list[tuple[list[Array], Array, Array, int, Outcome]] = []
        self._episodes = [0] * copies
        self._lengths = [0] * copies
        self._returns = [0.0] * copies

    def __len__(self) -> int:
        """Return the number of vector steps recorded since the last cut."""
        return len(self._steps)

    def record(
        self, observations: list[Array], actions: Array, log_probs: Array, version: int, outcome: Outcome
    ) -> None:
        self._steps.append((observations, actions, log_probs, version, outcome))

    def abandon_episodes(self) -> None:
        """Forget the episodes in progress. They report no return."""
        self._steps = []
        for copy in range(len(self._episodes)):
            self._next_episode(copy)

    def cut(self) -> Haul | None:
        """Return the recorded steps, copy by copy, and the episodes that ended in them, in order of time."""
        if not self._steps:
            return None
        observations, actions, log_probs, versions, outcomes = zip(*self._steps, strict=True)
        following, rewards, terminated, truncated, real = zip(*outcomes, strict=True)
        self._steps = []
        copies, times = np.nonzero(np.array(real).T)
        if not len(times):
            return None

        exact_rewards = np.array(rewards)[times, copies]
        columns = {
            "action": np.array(actions)[times, copies],
            "reward": exact_rewards.astype(np.float32),
            "terminated": np.array(terminated)[times, copies],
            "truncated": np.array(truncated)[times, copies],
            "log_prob": np.array(log_probs, np.float32)[times, copies],
            "policy_version": np.array(versions, np.int64)[times],
        }
        done = columns["terminated"] | columns["truncated"]
        ends = np.flatnonzero(done | np.append(copies[1:] != copies[:-1], True))
        starts = np.append(0, ends[:-1] + 1)

        leaves = []
        for index in range(len(observations[0])):
            acted_on = np.array([step[index] for step in observations])[times, copies]
            finals = [
                following[time][index][copy] for time, copy in zip(times[ends], copies[ends], strict=True)
            ]
            leaves.append(np.insert(acted_on, ends + 1, np.array(finals), axis=0))

        segments, episodes = [], []
        facts = (
            copies[ends],
            ends - starts + 1,
            np.add.reduceat(exact_rewards, starts),
            done[ends],
            times[ends],
        )
        for copy, length, reward, ended, time in zip(*(fact.tolist() for fact in facts), strict=True):
            segments.append(Segment(copy, self._episodes[copy], self._lengths[copy], length))
            self._lengths[copy] += length
            self._returns[copy] += reward
            if ended:
                episodes.append((time, Episode(self._returns[copy], self._lengths[copy], copy)))
                self._next_episode(copy)
        episodes.sort(key=lambda timed: timed[0])
        return Haul(Fragment(segments, leaves, columns), [episode for _, episode in episodes])

    def _next_episode(self, copy: int) -> None:
        self._episodes[copy] += 1
        self._lengths[copy], self._returns[copy] = 0, 0.0
