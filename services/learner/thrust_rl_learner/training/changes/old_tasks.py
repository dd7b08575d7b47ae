"""Telling the steps of the present task from those that are still being taken of an earlier one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress

from thrust_rl_core.fragment import concatenate
from thrust_rl_core.rollout.episode_notes import EpisodeNotes
from thrust_rl_learner.messages.inbox import Arrival


class OldTasks:
    """An episode is of the task that was in force when the policy of its first step was published."""

    def __init__(self) -> None:
        self._first_versions: Mapping[str, int] = {}  # of the present task, by policy
        self._is_present = EpisodeNotes[bool]()

    def note_change(self, versions: Mapping[str, int]) -> None:
        self._first_versions, self._is_present = versions, EpisodeNotes()

    def sort(self, arrival: Arrival) -> Iterator[tuple[Arrival, bool]]:
        """Yield the parts of an arrival, each with whether it is of an earlier task."""
        fragment, first_version = arrival.fragment, self._first_versions.get(arrival.fragment.policy_id)
        if first_version is None:
            yield arrival, False
            return
        are_old, firsts = [], fragment.lengths.cumsum() - fragment.lengths
        versions = fragment.columns["policy_version"][firsts]
        for segment, version in zip(fragment.segments, versions, strict=True):
            is_present = self._is_present.take(arrival.sender, segment, False)
            is_present |= segment.first_step == 0 and version >= first_version
            self._is_present.put(arrival.sender, segment, is_present)
            are_old.append(not is_present)
        if not any(are_old):
            yield arrival, False
            return
        pieces_are_old = compress(are_old, (each.overlap < each.length for each in fragment.segments))
        pieces, results = list(zip(fragment.split(), pieces_are_old, strict=True)), list(arrival.episodes)
        for kind in (True, False):  # in each copy, the old episodes have ended first
            own, episodes = [piece for piece, is_old in pieces if is_old == kind], []
            for (segment,) in (piece.segments for piece in own if piece.ends_episode):
                actor = segment.copy, segment.agent_id
                fitting = [each for each in results if (each.copy, each.agent_id) == actor]
                episodes += [results.pop(results.index(each)) for each in fitting[:1]]
            if own:
                yield replace(arrival, fragment=concatenate(own), episodes=episodes, info={}), kind
