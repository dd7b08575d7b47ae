"""The actions that a replay algorithm is drawn toward at first: those of demonstrations, or of a teacher."""

from collections.abc import Mapping

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Actor, Snapshot
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.buffers.replay import Replay

_TEACHER = "teacher"


class Imitation:
    """Labels rows of a replay: a demonstration with its own action, and any other with the teacher's.

    A teacher is an earlier policy that came without critics, or whose network is of another kind.
    """

    def __init__(self, spaces: Spaces, replay: Replay) -> None:
        self._spaces, self._replay = spaces, replay
        self.teacher: Policy | None = None
        self.is_demonstration = np.zeros(0, bool)  # for each prior step

    @property
    def has_labels(self) -> bool:
        return self.teacher is not None or bool(self.is_demonstration.any())

    def follow(self, actor: Actor) -> None:
        self.teacher = Policy(Snapshot(0, actor, self._spaces.to_json()), self._spaces)

    def labels(self, rows: Array) -> tuple[Array, Array]:
        """Return an action [B, A] for each row, in a network's terms, and whether it is a label [B]."""
        space, replay = self._spaces.action, self._replay
        actions = space.from_unit(np.zeros((len(rows), space.size), space.dtype))
        is_label = np.zeros(len(rows), bool)
        if self.teacher and (own := rows >= 0).any():
            masks = replay.store.columns(rows[own]).get("action_mask")
            memory = replay.inputs.states(rows[own]) if self.teacher.snapshot.actor.memory else None
            actions[own], _ = self.teacher.decide(
                replay.store.observations(rows[own]), "greedy", masks, memory
            )
            is_label[own] = True
        if replay.prior:
            prior = rows < 0
            actions[prior] = replay.prior.store.columns(~rows[prior])["action"]
            is_label[prior] = self.is_demonstration[~rows[prior]]
        return space.to_unit(actions), is_label

    def tensors(self) -> dict[str, Array]:
        return {_TEACHER: np.frombuffer(self.teacher.snapshot.data, np.uint8)} if self.teacher else {}

    def load(self, tensors: Mapping[str, Array]) -> None:
        if _TEACHER in tensors:
            self.follow(Snapshot.parse(tensors[_TEACHER].tobytes()).actor)
