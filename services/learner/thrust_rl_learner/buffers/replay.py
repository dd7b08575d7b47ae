"""The most recent steps, for off-policy algorithms to draw from."""

from collections.abc import Callable, Mapping
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from thrust_rl_core.archive import check_tensor
from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.runtime.memory import check_replays


class Transitions(NamedTuple):
    features: Array  # [B, D], unscaled
    next_features: Array  # [B, D]
    actions: Array  # [B, A], in [-1, 1]
    rewards: Array  # [B]
    terminated: Array  # [B]


class Frozen:
    """A replay as it once was. The replay goes on, and leaves here each row that it overwrites."""

    def __init__(self, columns: Mapping[str, Array], size: int, oldest: int) -> None:
        self._columns, self._size, self._oldest = columns, size, oldest
        self._overwritten: list[tuple[Array, dict[str, Array]]] = []

    def keep(self, indices: Array) -> None:
        """Save these rows, which are about to change."""
        if len(held := indices[indices < self._size]):
            rows = {name: column[held] for name, column in self._columns.items()}
            self._overwritten.append(((held - self._oldest) % self._size, rows))

    def copy(self) -> dict[str, Array]:
        """Return the steps, oldest first."""
        copied = {
            name: np.concatenate([column[self._oldest : self._size], column[: self._oldest]])
            for name, column in self._columns.items()
        }
        # Only now, so that rows which changed during the copy are among them. The earliest value wins.
        for indices, rows in self._overwritten[::-1]:
            for name, column in copied.items():
                column[indices] = rows[name]
        return {f"replay/{name}": column for name, column in copied.items()}


class Replay:
    """A ring of raw steps. Observations keep the dtype in which they came."""

    def __init__(self, spaces: Spaces, capacity: int) -> None:
        check_replays([spaces], capacity)
        self._spaces, self.capacity = spaces, capacity
        self.on_write: Callable[[Array], None] = lambda indices: None
        self._size = self._next = 0
        self._frozen: WeakSet[Frozen] = WeakSet()
        self._columns: dict[str, Array] = {
            f"{kind}/{index}": np.zeros((capacity, *leaf.shape), leaf.wire_dtype)
            for kind in ("observation", "next_observation")
            for index, leaf in enumerate(spaces.observation.leaves)
        }
        self._columns["action"] = np.zeros((capacity, spaces.action.size), spaces.action.dtype)
        self._columns["reward"] = np.zeros(capacity, np.float32)
        self._columns["terminated"] = np.zeros(capacity, bool)

    def __len__(self) -> int:
        return self._size

    def add(self, fragment: Fragment) -> None:
        columns = dict(fragment.columns)
        for index, leaf in enumerate(fragment.observations):
            columns[f"observation/{index}"] = leaf[fragment.rows]
            columns[f"next_observation/{index}"] = leaf[fragment.rows + 1]
        self._append(columns)

    def keep_newest(self, count: int) -> None:
        if count < self._size:
            indices = (self._next - count + np.arange(count)) % self.capacity
            kept = {name: column[indices] for name, column in self._columns.items()}
            self._size = self._next = 0
            self._append(kept)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """Choose places uniformly, with replacement."""
        # Counted from the oldest step, so that a draw does not depend on where the ring has turned to.
        return (random.integers(self._size, size=count) + self._next - self._size) % self.capacity

    def at(self, indices: Array) -> Transitions:
        columns, observation = self._columns, self._spaces.observation
        features, next_features = (
            observation.features(
                [columns[f"{kind}/{index}"][indices] for index in range(len(observation.leaves))],
                compact=True,
            )
            for kind in ("observation", "next_observation")
        )
        actions = self._spaces.action.to_unit(columns["action"][indices]).clip(-1, 1)
        return Transitions(
            features, next_features, actions, columns["reward"][indices], columns["terminated"][indices]
        )

    def freeze(self) -> Frozen:
        """Mark the steps as they are now, at no cost, for another thread to copy."""
        frozen = Frozen(self._columns, self._size, self._next)
        self._frozen.add(frozen)
        return frozen

    def load_state(self, tensors: Mapping[str, Array]) -> None:
        columns = {name: tensors[f"replay/{name}"] for name in self._columns}
        for name, column in columns.items():
            if column.shape != (len(columns["reward"]), *self._columns[name].shape[1:]):
                raise FormatError(
                    f"its replay's {name} has the shape {column.shape}, which does not fit this run"
                )
            check_tensor(column, self._columns[name].dtype, f"replay's {name}")
        self._append(columns)

    def _append(self, columns: Mapping[str, Array]) -> None:
        count = min(len(columns["reward"]), self.capacity)
        indices = (self._next + np.arange(count)) % self.capacity
        for frozen in self._frozen:
            frozen.keep(indices)
        for name, column in self._columns.items():
            column[indices] = columns[name][len(columns[name]) - count :]
        self._next = (self._next + count) % self.capacity
        self._size = min(self._size + count, self.capacity)
        self.on_write(indices)
