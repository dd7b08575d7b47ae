"""What a policy with memory saw at stored steps: their histories, or the sequences that lead up to them."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.memory import History
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.buffers.step_store import StepStore

A = TypeVar("A")  # a NumPy array or a torch tensor


class StoredHistory:
    """Rebuilds the input of a network from the links between stored steps, so that each is stored once."""

    def __init__(self, store: StepStore, spaces: Spaces, steps: int) -> None:
        self._store, self._spaces, self._history = store, spaces, History(spaces, steps)

    def features(self, rows: Array, following: bool = False) -> Array:
        """Return the unscaled input [N, width] at these steps, or at the observations `following` them."""
        leaves = self._store.next_observations(rows) if following else self._store.observations(rows)
        current = self._spaces.observation.features(leaves, compact=True)
        history = self._history
        return history.features(current, self.states(rows, following)) if history.steps else current

    def states(self, rows: Array, following: bool = False) -> Array:
        """Return the history's state [N, state_width] at these steps, or after them."""
        history, store, spaces = self._history, self._store, self._spaces
        past, exists = store.earlier(rows, history.steps - following)
        if following:
            past, exists = np.column_stack([rows, past]), np.column_stack([rows == rows, exists])
        observations = spaces.observation.features(store.observations(past.ravel()))
        actions = spaces.action.features(store.column("action", past.ravel())) * exists.reshape(-1, 1)
        by_row = (each.reshape(len(rows), history.steps * each.shape[1]) for each in (observations, actions))
        return history.state(*by_row)


class Sequences(NamedTuple, Generic[A]):
    """A batch's B steps and the ends of its S traces, as Q sequences that are padded to one length T."""

    features: A  # [Q, T, D], unscaled
    previous_actions: A  # [Q, T, width]: the features of the action before each step
    first_states: A  # [Q, H]: the units of the GRU, as the simulator had them
    sequence: A  # [B + S]: which of them each step, and then each end, is in
    time: A  # [B + S]: and where


def cut_into_sequences(
    store: StepStore, spaces: Spaces, rows: Array, last: Array, length: int
) -> Sequences[Array]:
    """Cut traces into pieces of up to `length` steps, each led by as many earlier steps as burn-in."""
    trace_starts = np.flatnonzero(np.append(True, last[:-1]))
    in_piece = (np.arange(len(rows)) - trace_starts[np.cumsum(last) - last]) % length
    sequence = np.cumsum(in_piece == 0) - 1
    earlier, exists = store.earlier(rows[in_piece == 0], length)
    burn_in = exists.sum(axis=1)
    time = burn_in[sequence] + in_piece

    grid = earlier[:, -1:].repeat(time.max() + 2, axis=1)  # the row of each place; padding is never read
    which, back = np.nonzero(exists)
    grid[which, burn_in[which] - 1 - back] = earlier[which, back]
    grid[sequence, time] = rows
    features = spaces.observation.features(store.observations(grid.ravel()), compact=True)
    features = features.reshape(*grid.shape, -1)
    states, previous_actions = np.split(store.column("memory", grid), [-spaces.action.width], axis=2)

    ends = sequence[last], time[last] + 1
    features[ends] = spaces.observation.features(store.next_observations(rows[last]), compact=True)
    previous_actions[ends] = spaces.action.features(store.column("action", rows[last]))
    return Sequences(
        features, previous_actions, states[:, 0], np.append(sequence, ends[0]), np.append(time, ends[1])
    )
