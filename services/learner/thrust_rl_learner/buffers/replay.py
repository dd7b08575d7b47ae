"""The sampler of off-policy algorithms, which draws uniformly from the most recent steps."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.buffers.memories import StoredHistory
from thrust_rl_learner.buffers.step_store import StepStore

A = TypeVar("A")  # a NumPy array or a torch tensor


class Transitions(NamedTuple, Generic[A]):
    """A batch of B steps, in a network's terms."""

    features: A  # [B, D]
    next_features: A  # [B, D]
    actions: A  # [B, A]: indices from 0, or -1 to 1 between a Box's bounds
    rewards: A  # [B]: the discounted sum over the steps up to `next_features`
    discounts: A  # [B]: the weight of the value of `next_features`, which is 0 after a termination
    next_masks: A  # [B, choices]: which of them are allowed
    masks: A  # [B, choices]: the same for `features`


class Replay:
    """Keeps the newest `capacity` steps in a store, and makes batches of them."""

    def __init__(
        self, spaces: Spaces, capacity: int, gamma: float, n_steps: int = 1, history: int = 0
    ) -> None:
        """A transition spans `n_steps` steps, or fewer where its episode has no more.

        Its features include the `history` steps before.
        """
        self.store = StepStore(spaces, capacity, share_frames=True, links_back=history > 0)
        self.inputs = StoredHistory(self.store, spaces, history)
        self.has_history = history > 0
        self.capacity = capacity
        self._spaces = spaces
        self.n_steps = n_steps
        self._gamma = np.float32(gamma)
        self.prior: Replay | None = None  # of steps from before the run; its row r is ~r here

    def __len__(self) -> int:
        return len(self.store)

    def add(self, fragment: Fragment, sender: str) -> None:
        self.keep_newest(max(0, self.capacity - len(fragment)))  # first, so that the store need not grow
        self.store.add(fragment, sender)
        self.keep_newest(self.capacity)

    def keep_newest(self, count: int) -> None:
        self.store.release(self.store.end - count)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """Choose rows uniformly. The second half are prior steps, as in RLPD (Ball et al., 2023)."""
        if not self.prior:
            return self.store.start + random.integers(len(self), size=count)
        own = self.store.start + random.integers(len(self), size=count - count // 2 if len(self) else 0)
        return np.concatenate([own, ~self.prior.draw(count - len(own), random)])

    def transitions(self, rows: Array) -> Transitions[Array]:
        """Return the transitions that begin at drawn rows, with features and rewards not yet scaled."""
        if not self.prior:
            return self._own_transitions(rows)
        own, prior = self._own_transitions(rows[rows >= 0]), self.prior.transitions(~rows[rows < 0])
        return Transitions(*map(np.concatenate, zip(own, prior, strict=True)))

    def _own_transitions(self, rows: Array) -> Transitions[Array]:
        store = self.store
        first = last = store.columns(rows)
        last_rows = rows
        rewards = first["reward"]
        discounts = self._gamma * ~first["terminated"]
        for _ in range(self.n_steps - 1):
            goes_on = last["next"] >= 0
            last_rows = np.where(goes_on, last["next"], last_rows)
            last = store.columns(last_rows)
            rewards = rewards + goes_on * discounts * last["reward"]
            discounts = np.where(goes_on, discounts * self._gamma * ~last["terminated"], discounts)
        next_masks = masks = np.ones((len(rows), self._spaces.action.mask_width), bool)
        if "action_mask" in last:  # a final observation has no mask, so the one before it stands in
            next_masks = store.column("action_mask", np.where(last["next"] >= 0, last["next"], last_rows))
            masks = first["action_mask"]
        features, next_features = self.inputs.features(rows), self.inputs.features(last_rows, following=True)
        actions = self._spaces.action.to_unit(first["action"])
        return Transitions(features, next_features, actions, rewards, discounts, next_masks, masks)
