"""The sampler of off-policy algorithms, which draws uniformly from the most recent steps."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.buffers.step_store import StepStore

A = TypeVar("A")  # a NumPy array or a torch tensor


class Transitions(NamedTuple, Generic[A]):
    """A batch of B steps, in a network's terms."""

    features: A  # [B, D]
    next_features: A  # [B, D]
    actions: A  # [B, A]: indices from 0, or -1 to 1 between a Box's bounds
    rewards: A  # [B]
    discounts: A  # [B]: the weight of the value of `next_features`, which is 0 after a termination


class Replay:
    """Keeps the newest `capacity` steps in a store, and makes batches of them."""

    def __init__(self, spaces: Spaces, capacity: int, gamma: float) -> None:
        self.store = StepStore(spaces, capacity)
        self.capacity = capacity
        self._spaces = spaces
        self._gamma = np.float32(gamma)

    def __len__(self) -> int:
        return len(self.store)

    def add(self, fragment: Fragment, sender: str) -> None:
        self.keep_newest(max(0, self.capacity - len(fragment)))  # first, so that the store need not grow
        self.store.add(fragment, sender)
        self.keep_newest(self.capacity)

    def keep_newest(self, count: int) -> None:
        self.store.release(self.store.end - count)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """Choose rows of the store uniformly, with replacement."""
        return self.store.start + random.integers(len(self), size=count)

    def transitions(self, rows: Array) -> Transitions[Array]:
        """Return the steps in these rows, with features and rewards not yet scaled."""
        columns, space = self.store.columns(rows), self._spaces.observation
        return Transitions(
            space.features(self.store.observations(rows), compact=True),
            space.features(self.store.next_observations(rows), compact=True),
            self._spaces.action.to_unit(columns["action"]),
            columns["reward"],
            self._gamma * ~columns["terminated"],
        )
