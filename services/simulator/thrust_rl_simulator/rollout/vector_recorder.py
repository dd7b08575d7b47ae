"""The recording of a vectorised environment's steps as fragments."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Chunk, Episode, Fragment, Segment
from thrust_rl_core.spaces.columns import info_columns, make_columns, stack_optional
from thrust_rl_simulator.envs.vector import Outcome


class Step(NamedTuple):
    """One step of N copies."""

    observations: list[Array]
    masks: Array | None
    actions: Array
    log_probs: Array
    version: int
    outcome: Outcome
    memories: Array | None = None


class VectorRecorder:
    """Collects the steps of N copies, and follows their episodes from one fragment to the next."""

    def __init__(self, copies: int) -> None:
        self._steps: list[Step] = []
        self._episodes = [0] * copies
        self._lengths = [0] * copies
        self._returns = [0.0] * copies

    def record(self, step: Step) -> None:
        self._steps.append(step)

    def abandon(self, copies: Iterable[int]) -> Chunk | None:
        """Cut, without the steps of these copies' unfinished episodes, which report no return."""
        copies = list(copies)
        unfinished = np.isin(np.arange(len(self._episodes)), copies)
        for index, step in reversed(list(enumerate(self._steps))):
            unfinished &= ~(step.outcome.terminated | step.outcome.truncated)
            outcome = step.outcome._replace(real=step.outcome.real & ~unfinished)
            self._steps[index] = step._replace(outcome=outcome)
        chunk = self.cut()
        for copy in copies:
            self._next_episode(copy)
        return chunk

    def cut(self) -> Chunk | None:
        """Return the recorded steps, copy by copy, and the episodes that ended in them, in order of time."""
        if not self._steps:
            return None
        observations, masks, actions, log_probs, versions, outcomes, memories = zip(*self._steps, strict=True)
        following, rewards, terminated, truncated, real, infos, _ = zip(*outcomes, strict=True)
        self._steps = []
        copies, times = np.nonzero(np.array(real).T)
        if not len(times):
            return None

        indices = times * len(self._episodes) + copies

        def gather(steps: Sequence[Array] | Array) -> Array:
            return np.concatenate(steps).take(indices, axis=0)

        exact_rewards = gather(rewards)
        stacked_masks = stack_optional("action_mask", masks)
        columns = make_columns(
            action=gather(actions),
            reward=exact_rewards,
            terminated=gather(terminated),
            truncated=gather(truncated),
            log_prob=gather(log_probs),
            policy_version=np.array(versions)[times],
            action_mask=None if stacked_masks is None else gather(stacked_masks),
            memory=None if memories[0] is None else gather(memories),
        )
        if any(infos):
            steps = zip(times.tolist(), copies.tolist(), strict=True)
            columns |= info_columns([infos[time].get(copy, {}) for time, copy in steps])
        done = columns["terminated"] | columns["truncated"]
        last = done | np.append(copies[1:] != copies[:-1], True)
        ends = np.flatnonzero(last)
        starts = np.append(0, ends[:-1] + 1)

        # A segment's last step gives a second row, from among the observations that followed.
        rows = np.repeat(indices, 1 + last)
        rows[ends + np.arange(1, len(ends) + 1)] += len(observations) * len(self._episodes)
        by_leaf = zip(*observations, *following, strict=True)
        leaves = [np.concatenate(leaf).take(rows, axis=0) for leaf in by_leaf]

        segments, episodes = [], []
        totals = np.add.reduceat(exact_rewards, starts)
        facts = (copies[ends], ends - starts + 1, totals, done[ends], times[ends])
        for copy, length, reward, ended, time in zip(*(fact.tolist() for fact in facts), strict=True):
            segments.append(Segment(copy, self._episodes[copy], self._lengths[copy], length))
            self._lengths[copy] += length
            self._returns[copy] += reward
            if ended:
                info = infos[time].get(copy, {})
                episodes.append((time, Episode(self._returns[copy], self._lengths[copy], copy, info=info)))
                self._next_episode(copy)
        episodes.sort(key=lambda timed: timed[0])
        return Chunk(Fragment(segments, leaves, columns), [episode for _, episode in episodes])

    def _next_episode(self, copy: int) -> None:
        self._episodes[copy] += 1
        self._lengths[copy], self._returns[copy] = 0, 0.0
