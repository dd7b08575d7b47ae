"""Replays, and the drawing of batches from a weighted mixture of them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces.columns import INFO
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.buffers.memories import StoredHistory
from thrust_rl_learner.buffers.returns import n_step_sums
from thrust_rl_learner.buffers.step_store import StepStore

Columns = dict[str, Array]


class Replay:
    """A source of steps, which keeps the newest `capacity` of them."""

    weight = 1.0  # its share of a batch is in proportion to this
    is_demonstration: Array | None = None  # for each row, if any is

    def __init__(self, spaces: Spaces, capacity: int, history: int = 0, most_steps: int = 0) -> None:
        """A step's features include the `history` steps before. `most_steps` are all that are expected."""
        self.store = StepStore(spaces, capacity, share_frames=True, links_back=history > 0)
        self.inputs = StoredHistory(self.store, spaces, history)
        self.capacity, self.most_steps = capacity, min(capacity, most_steps or capacity)

    def __len__(self) -> int:
        return len(self.store)

    def add(self, fragment: Fragment, sender: str) -> None:
        self.keep_newest(max(0, self.capacity - len(fragment)))  # first, so that the store need not grow
        self.store.add(fragment, sender)
        self.keep_newest(self.capacity)

    def keep_newest(self, count: int) -> None:
        self.store.release(self.store.end - count)


class Sampler:
    """Draws transitions of up to `n_steps` steps, uniformly within each source.

    A draw is an array [B, 2], which gives each transition's source and the row of its first step.
    """

    def __init__(
        self,
        sources: Sequence[Replay],
        spaces: Spaces,
        gamma: float,
        n_steps: int = 1,
        info_keys: Sequence[str] = (),
    ) -> None:
        """The values of `info` under `info_keys` become columns, and are summed as the rewards are."""
        self.sources, self._action, self._gamma, self._n_steps = sources, spaces.action, gamma, n_steps
        self._info = [INFO + key for key in info_keys]

    def draw(self, count: int, random: np.random.Generator) -> Array:
        drawn, start, weight = np.empty((count, 2), np.int64), 0, 0.0
        total = sum(source.weight for source in self.sources if source)
        for index, source in enumerate(self.sources):
            if source:
                weight += source.weight
                end = math.ceil(count * (weight / total))
                drawn[start:end, 0] = index
                drawn[start:end, 1] = source.store.start + random.integers(len(source), size=end - start)
                start = end
        return drawn

    def columns(self, drawn: Array, read: Callable[[Replay, Array], Columns] | None = None) -> Columns:
        """Return the `transitions` of a draw, or what else `read` makes of a source and its rows."""
        merged, read = Columns(), read or self.transitions
        for index, source in enumerate(self.sources):
            if (mask := drawn[:, 0] == index).all():
                return read(source, drawn[:, 1])
            for name, column in read(source, drawn[mask, 1]).items() if mask.any() else ():
                if name not in merged:
                    merged[name] = np.empty((len(drawn), *column.shape[1:]), column.dtype)
                merged[name][mask] = column
        return merged

    def transitions(self, source: Replay, rows: Array) -> Columns:
        """Return the transitions that begin at these rows, with features and rewards not yet scaled."""
        store = source.store
        sent = [name for name in self._info if name in store]
        (rewards, *sums), discounts, last = n_step_sums(
            store, rows, ["reward", *sent], self._gamma, self._n_steps
        )
        next_masks = masks = np.ones((len(rows), self._action.mask_width), bool)
        if "action_mask" in store:  # a final observation has no mask, so the one before it stands in
            following, masks = store.column("next", last), store.column("action_mask", rows)
            next_masks = store.column("action_mask", np.where(following >= 0, following, last))
        return {
            "features": source.inputs.features(rows),
            "next_features": source.inputs.features(last, following=True),
            "actions": self._action.to_unit(store.column("action", rows)),
            "rewards": rewards,
            "discounts": discounts,
            "next_masks": next_masks,
            "masks": masks,
            **dict.fromkeys(self._info, np.zeros_like(rewards)),
            **dict(zip(sent, sums, strict=True)),
        }

    def may_grow(self, source: Replay, rows: Array) -> Array:
        """Return which of these transitions end at the latest step of an episode that may go on."""
        *_, last = n_step_sums(source.store, rows, (), self._gamma, self._n_steps)
        return np.isin(last, source.store.unfinished())
