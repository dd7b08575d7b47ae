"""Telling the steps of the present task from those that are still being taken of an earlier one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from thrust_rl_core.fragment import concatenate
from thrust_rl_core.limits import MAX_COPIES
from thrust_rl_learner.messages.inbox import Arrival

MOST_EPISODES = 64 * MAX_COPIES  # that are remembered


class OldTasks:
    """An episode is of the task that was in force when the policy of its first step was published."""

    def __init__(self) -> None:
        self._first_versions: Mapping[str, int] = {}  # of the present task, by policy
        self._present: dict[tuple[str, int, str], int] = {}  # each copy's latest episode that is of it

    def note_change(self, versions: Mapping[str, int]) -> None:
        self._first_versions, self._present = versions, {}

    def sort(self, arrival: Arrival) -> Iterator[tuple[Arrival, bool]]:
        """Yield the parts of an arrival, each with whether it is of an earlier task."""
        fragment, first_version = arrival.fragment, self._first_versions.get(arrival.fragment.policy_id)
        if first_version is None:
            yield arrival, False
            return
        are_old, ends = [], fragment.lengths.cumsum()
        for segment, version in zip(
            fragment.segments, fragment.columns["policy_version"][ends - fragment.lengths], strict=True
        ):
            key = (arrival.sender, segment.copy, segment.agent_id)
            if segment.first_step == 0 and version >= first_version:
                self._present.pop(key, None)
                self._present[key] = segment.episode
            are_old.append(self._present.get(key) != segment.episode)
        while len(self._present) > MOST_EPISODES:
            del self._present[next(iter(self._present))]
        if not any(are_old):
            yield arrival, False
            return
        pieces_are_old = (
            is_old
            for each, is_old in zip(fragment.segments, are_old, strict=True)
            if each.overlap < each.length
        )
        pieces, results = list(zip(fragment.split(), pieces_are_old, strict=True)), list(arrival.episodes)
        for kind in (True, False):  # in each copy, the old episodes have ended first
            own, episodes = [piece for piece, is_old in pieces if is_old == kind], []
            for (segment,) in (piece.segments for piece in own if piece.ends_episode):
                fitting = [
                    each for each in results if (each.copy, each.agent_id) == (segment.copy, segment.agent_id)
                ]
                episodes += [results.pop(results.index(each)) for each in fitting[:1]]
            if own:
                yield replace(arrival, fragment=concatenate(own), episodes=episodes, info={}), kind
