"""The most recent steps, for off-policy algorithms to draw from."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from thrust_rl_core.archive import check_tensor
from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces import Spaces
from thrust_rl_learner.memory import check_replay


class Transitions(NamedTuple):
    features: Array  # [B, D]
    next_features: Array  # [B, D]
    actions: Array  # [B, A], in [-1, 1]
    rewards: Array  # [B]
    terminated: Array  # [B]


class Replay:
    """A ring of raw steps. Observations keep the dtype in which they came."""

    def __init__(self, spaces: Spaces, capacity: int) -> None:
        check_replay(spaces, capacity)
        self._spaces, self._capacity = spaces, capacity
        self._size = self._next = 0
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

    def sample(self, count: int, random: np.random.Generator) -> Transitions:
        """Draw steps uniformly, with replacement."""
        # Counted from the oldest step, so that a draw does not depend on where the ring has turned to.
        chosen = (random.integers(self._size, size=count) + self._next - self._size) % self._capacity
        columns, observation = self._columns, self._spaces.observation
        features, next_features = (
            observation.features(
                [columns[f"{kind}/{index}"][chosen] for index in range(len(observation.leaves))]
            )
            for kind in ("observation", "next_observation")
        )
        actions = self._spaces.action.to_unit(columns["action"][chosen]).clip(-1, 1)
        return Transitions(
            features, next_features, actions, columns["reward"][chosen], columns["terminated"][chosen]
        )

    def state(self) -> dict[str, Array]:
        """Return a copy of the steps, oldest first."""
        return {
            f"replay/{name}": np.concatenate([column[self._next : self._size], column[: self._next]])
            for name, column in self._columns.items()
        }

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
        count = min(len(columns["reward"]), self._capacity)
        places = (self._next + np.arange(count)) % self._capacity
        for name, column in self._columns.items():
            column[places] = columns[name][len(columns[name]) - count :]
        self._next = (self._next + count) % self._capacity
        self._size = min(self._size + count, self._capacity)
