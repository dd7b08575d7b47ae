"""The actions that a replay algorithm is drawn toward at first: those of demonstrations, or of a teacher."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Actor, Snapshot
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.buffers.samplers import Columns, Replay, Sampler

_TEACHER = "teacher"


class Imitation:
    """Labels rows of a replay: a demonstration with its own action, and any other with the teacher's.

    A teacher is an earlier policy that came without critics, or whose network is of another kind.
    """

    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self.teacher: Policy | None = None

    def follow(self, actor: Actor) -> None:
        self.teacher = Policy(Snapshot(0, actor, self._spaces.to_json()), self._spaces)

    def columns(self, sampler: Sampler, drawn: Array) -> Columns:
        """Return `labels` [B, A] in a network's terms and `is_label` [B], or nothing if none can be one."""
        if not self.teacher and all(source.is_demonstration is None for source in sampler.sources):
            return {}
        return sampler.columns(drawn, partial(self._labels, sampler.sources[0]))

    def _labels(self, own: Replay, source: Replay, rows: Array) -> Columns:
        store, is_label = source.store, np.full(len(rows), source is own and bool(self.teacher))
        actions = store.column("action", rows)
        if source.is_demonstration is not None:
            is_label = source.is_demonstration[rows]
        elif source is own and self.teacher:
            masks = store.column("action_mask", rows) if "action_mask" in store else None
            memory = source.inputs.states(rows) if self.teacher.snapshot.actor.memory else None
            actions[:], _ = self.teacher.decide(store.observations(rows), "greedy", masks, memory)
        return {"labels": self._spaces.action.to_unit(actions), "is_label": is_label}

    def tensors(self) -> dict[str, Array]:
        return {_TEACHER: np.frombuffer(self.teacher.snapshot.data, np.uint8)} if self.teacher else {}

    def load(self, tensors: Mapping[str, Array]) -> None:
        if _TEACHER in tensors:
            self.follow(Snapshot.parse(tensors[_TEACHER].tobytes()).actor)
