"""The steps that a replay algorithm learns from: its own, their relabelled copies, and prior data."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from thrust_rl_core.archive import under_prefix, with_prefix
from thrust_rl_core.arrays import Array
from thrust_rl_core.config import Config
from thrust_rl_core.errors import UsageError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.buffers.episodes import EpisodeJoiner
from thrust_rl_learner.buffers.hindsight import LONGEST_EPISODE, ComputeReward, Hindsight
from thrust_rl_learner.buffers.normalization import ObservationScaler, ReturnScaler, RewardScaler
from thrust_rl_learner.buffers.samplers import Replay
from thrust_rl_learner.runtime.ram import RamNeeds

logger = logging.getLogger(__name__)

UNFINISHED_STEPS = 100_000  # that may wait for the end of their episodes, to be relabelled


class PriorEpisode(NamedTuple):
    """Consecutive steps from before the run, as one segment."""

    steps: Fragment
    is_demonstration: bool  # whether its actions are worth imitating


class Room(NamedTuple):
    """The size of a replay, and where the memory for it is accounted for."""

    steps: int
    section: str  # of the setting `replay_size`
    ram: RamNeeds


class Experience:
    """Stores steps, and keeps the scalers up to date with them. The members of a population share one.

    Batches are drawn from its `sources`, of which the first is the `replay` of the run's own steps.
    """

    def __init__(
        self,
        spaces: Spaces,
        config: Config,
        room: Room,
        scaler: ObservationScaler,
        compute_reward: ComputeReward | None = None,
    ) -> None:
        self._spaces, self._history, self._room = spaces, config.memory.history_steps, room
        self._hindsight, self._episodes, self._copies = None, EpisodeJoiner(LONGEST_EPISODE), 1
        if config.hindsight.enabled:
            if config.memory.reach:
                raise UsageError("hindsight cannot relabel the steps of a history", "Leave one of them out.")
            self._hindsight = Hindsight(spaces.observation, config.hindsight.goals, compute_reward)
            self._copies += config.hindsight.goals
        evaluated = config.evaluation.share * bool(config.evaluation.episodes)
        most_steps = self._copies * int((1 + evaluated) * (config.steps or room.steps))
        self.sources: list[Replay] = []
        self.replay = self._add_source(room.steps, most_steps)
        self.scaler = scaler
        # Each algorithm has its own, since the size of a return depends on the discount.
        self.reward_scalers: WeakSet[ReturnScaler | RewardScaler] = WeakSet()
        self.received = 0
        self.saves_steps = True  # in a checkpoint; or else the run has them, and gives them to `restore`

    @property
    def stored(self) -> int:
        return len(self.replay)

    @property
    def has_prior(self) -> bool:
        return any(self.sources[1:])

    @property
    def steps_to_restore(self) -> int:
        """How many of the latest steps that it has received would fill its replay as it is now."""
        return min(self.stored, self.stored // self._copies + UNFINISHED_STEPS)

    def receive(self, fragment: Fragment, sender: str, random: np.random.Generator) -> None:
        replay = self.replay
        if "action_mask" in fragment.columns and "action_mask" not in replay.store:
            step_bytes = replay.store.step_bytes + self._spaces.action.mask_width
            RamNeeds().add_replay(self._room.section, step_bytes, replay.most_steps)
        self._store(replay, fragment, sender)
        for relabelled in self._relabelled(fragment, sender, random):
            self._store(replay, relabelled, "hindsight")
        self.received += len(fragment)

    def restore(self, steps: Iterable[tuple[str, Fragment, bool]], size: int) -> None:
        """Fill the replay to this size. Each fragment has its sender, and whether it has been relabelled."""
        random = np.random.default_rng(size)
        for sender, fragment, is_relabelled in steps:
            self.replay.add(fragment, sender)
            for relabelled in () if is_relabelled else self._relabelled(fragment, sender, random):
                self.replay.add(relabelled, "hindsight")
        self.replay.keep_newest(size)

    def add_prior(self, episodes: Iterable[PriorEpisode], steps: int, random: np.random.Generator) -> Replay:
        """Add earlier steps as a source that weighs as much as the replay, as in RLPD (Ball et al., 2023)."""
        capacity = min(steps * self._copies, self._room.steps)
        prior, share = self._add_source(capacity, capacity), capacity / steps
        flags, seen = list[bool](), 0
        for episode, is_demonstration in episodes:
            room = (capacity - len(prior)) // self._copies
            if room and len(prior) <= share * seen:  # so that a sample is spread over all of the data
                kept = episode.steps(0, min(room, len(episode)))
                self._store(prior, kept, "")
                if self._hindsight:
                    self._store(prior, self._hindsight.relabel(kept, random), "hindsight")
                flags += [is_demonstration] * len(kept) + [False] * (self._copies - 1) * len(kept)
            seen += len(episode)
        if share < self._copies:
            logger.warning(
                "using a sample of %s of the data's %s steps. To use more, raise %s.replay_size.",
                *(f"{len(prior) // self._copies:,}", f"{steps:,}", self._room.section),
            )
        prior.is_demonstration = np.array(flags, bool) if any(flags) else None
        return prior

    def forget(self, newest_kept: int) -> None:
        self._episodes.flush()
        self.replay.keep_newest(newest_kept * self._copies)

    def saved_steps(self) -> Callable[[], dict[str, Array]]:
        """Return a function that copies the replay as it is now, for another thread to call."""
        if not self.saves_steps:
            return dict
        frozen = self.replay.store.freeze()
        return lambda: with_prefix("replay/", frozen.copy())

    def load(self, tensors: Mapping[str, Array]) -> None:
        """Take the steps that `saved_steps` gave, unless another member of the population has done so."""
        if (saved := under_prefix("replay/", tensors)) and not self.replay.store.end:
            self.replay.store.load(saved)

    def _add_source(self, capacity: int, most_steps: int) -> Replay:
        """Add an empty source, unless the most steps that it will hold do not fit in memory."""
        source = Replay(self._spaces, capacity, self._history, most_steps)
        self._room.ram.add_replay(self._room.section, source.store.step_bytes, source.most_steps)
        self.sources.append(source)
        return source

    def _store(self, source: Replay, fragment: Fragment, sender: str) -> None:
        source.add(fragment, sender)
        for rewards in self.reward_scalers:
            rewards.observe(fragment, sender)
        if self.scaler.learns:
            rows = np.arange(max(source.store.start, source.store.end - len(fragment)), source.store.end)
            self.scaler.observe(source.inputs.features(rows))

    def _relabelled(self, fragment: Fragment, sender: str, random: np.random.Generator) -> list[Fragment]:
        """Return the copies with other goals, for each episode that this fragment ends."""
        if not self._hindsight:
            return []
        return [self._hindsight.relabel(each, random) for _, each in self._episodes.add(fragment, sender)]
