"""A replay whose steps are in the run's files, so that a checkpoint need only say where they end."""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from thrust_rl_core.archive import number
from thrust_rl_core.config import Config
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment, check_steps
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.transport.codec import decode_episode, decode_fragment
from thrust_rl_core.v1 import experience_pb2 as pb
from thrust_rl_learner.buffers.experience import Experience
from thrust_rl_learner.messages.inbox import Arrival
from thrust_rl_learner.storage.checkpoints import SavedPolicy
from thrust_rl_learner.storage.steps.kept_steps import Position
from thrust_rl_learner.storage.steps.step_keeper import StepKeeper

logger = logging.getLogger(__name__)

KEPT_REPLAYS = 2  # so many replays' worth of steps outlast the size limit, for the earlier checkpoints


class KeptReplay:
    """Fills a policy's replay from the run's files, and describes it for a checkpoint."""

    def __init__(
        self, experience: Experience, name: str, spaces: Spaces, config: Config, info_keys: Collection[str]
    ) -> None:
        self._experience, self._name, self._spaces = experience, name, spaces
        self._clip, self._info_keys = config.clip_rewards, info_keys
        self._saved: SavedPolicy | None = None
        self._files: StepKeeper | None = None

    def restore(self, saved: SavedPolicy) -> None:
        """Fill the replay. Call this before `load_state`, which does so for a checkpoint that holds it."""
        self._saved, self._experience.saves_steps = saved, saved.history is None
        if saved.history is None:
            return
        size = int(number(saved.counts["replay"]["size"], "replay"))
        used = (record for record in saved.history.before if record.use != pb.STEP_USE_DROPPED)
        steps = (
            (record.sender, fragment.with_clipped_rewards(self._clip), record.use == pb.STEP_USE_REPLAY)
            for record in used
            if (fragment := self._read(record))
        )
        self._experience.restore(steps, size)
        replay = self._experience.replay
        if (found := len(replay)) < min(size, replay.capacity, saved.counts["replay"]["steps"]):
            logger.warning(
                "the run's folder of steps has only %s of the %s in this checkpoint's replay.",
                *(f"{found:,}", f"{size:,}"),
            )

    def later_steps(self, generation: int) -> Iterator[tuple[Arrival, pb.StepUse]]:
        """Yield what had arrived after the checkpoint."""
        for record in self._saved.history.after if self._saved and self._saved.history else ():
            if record.use != pb.STEP_USE_REPLAY and (fragment := self._read(record)):
                episodes = [*map(decode_episode, record.episodes)]
                is_greedy = record.use == pb.STEP_USE_EVALUATION
                facts: dict[str, Any] = {"own": False, "is_greedy": is_greedy, "sequence": record.sequence}
                yield Arrival(record.sender, generation, fragment, episodes, **facts), record.use

    def begin(self, files: StepKeeper, goes_back: bool) -> None:
        """Have the files go on from this replay. One that came inside its checkpoint is written to them."""
        self._files, saved, self._saved = files, self._saved, None
        history, replay = saved and saved.history, self._experience.replay
        position = history.end if history else Position()
        files.begin(self._name, self._spaces, position, KEPT_REPLAYS * replay.capacity, at_once=goes_back)
        longest = max(1, FULL_FRAGMENT_BYTES // (2 * self._spaces.byte_size))
        for fragment in () if history else replay.store.trajectories(longest):
            files.add(Arrival("replay", 0, replace(fragment, policy_id=self._name), ()), pb.STEP_USE_REPLAY)

    def counts(self) -> dict[str, Any]:
        """Return what a checkpoint says of the replay. If the files lack steps, it holds them itself."""
        position = self._files and self._files.position(self._name)
        self._experience.saves_steps = not (self._files and self._files.is_whole)
        if self._experience.saves_steps:
            return {}
        sizes = {"size": len(self._experience.replay), "steps": self._experience.steps_to_restore}
        return {"replay": {"position": position, **sizes}}

    def _read(self, record: pb.KeptSteps) -> Fragment | None:
        with suppress(FormatError):  # a damaged record costs its own steps alone
            fragment = decode_fragment(record.fragment).without_info(self._info_keys)
            check_steps(fragment, self._spaces)
            return replace(fragment, policy_id=self._name)
        return None
