"""What a policy remembers of its episode: a history of steps, or the state of a GRU.

Either is a row of float32 for each agent, which is all zeros at the start of an episode.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.spaces.specs import Spaces

GRU_WEIGHTS = tuple(f"memory.{name}_l0" for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh"))


class Memory(NamedTuple):
    kind: Literal["history", "gru"]
    size: int  # the steps of a history, or the units of a GRU

    def __str__(self) -> str:
        return f"a GRU of {self.size} units" if self.kind == "gru" else f"a history of {self.size} steps"


class History:
    """Widens an observation's features with the observations and actions of the `steps` before it.

    The wide row has `steps` + 1 observations and then `steps` actions, each the newest first. Before an
    episode's start, its first observation repeats and the actions are zeros. The state is a 1, followed by
    the wide row without the current observation.
    """

    def __init__(self, spaces: Spaces, steps: int = 0) -> None:
        self.steps = steps
        self.observation_width, self.action_width = spaces.observation.width, spaces.action.width
        self.first_action = (steps + 1) * self.observation_width
        self.width = self.first_action + steps * self.action_width
        self.state_width = 1 + self.width - self.observation_width if steps else 0

    def features(self, current: Array, state: Array) -> Array:
        """Return wide rows [N, width] for the current features [N, D]."""
        wide = np.concatenate([current, state[:, 1:]], axis=1)
        begins = state[:, 0] == 0
        wide[begins, : self.first_action] = np.tile(current[begins], self.steps + 1)
        return wide

    def widened(self, values: Array, for_actions: float) -> Array:
        """Spread a value for each feature of an observation over a wide row."""
        actions = np.full(self.width - self.first_action, for_actions, values.dtype)
        return np.concatenate([np.tile(values, self.steps + 1), actions])

    def state(self, observations: Array, actions: Array) -> Array:
        """Return the state that holds past observations and actions, each as features [N, steps × _]."""
        return np.concatenate([np.ones((len(actions), 1), np.float32), observations, actions], axis=1)

    def next_state(self, wide: Array, action: Array) -> Array:
        """Return the state after a step, given its wide row and the features of its action."""
        actions = np.concatenate([action, wide[:, self.first_action : -self.action_width]], axis=1)
        return self.state(wide[:, : self.steps * self.observation_width], actions)


class GRU:
    """A gated recurrent unit (Cho et al., 2014), as torch has it, on an observation and the action before it.

    The state is the units' values, followed by the features of the last action.
    """

    def __init__(self, weights: Mapping[str, Array], size: int, input_width: int, action_width: int) -> None:
        self.size, self.state_width = size, size + action_width
        gates = 3 * size
        shapes = [(gates, input_width + action_width), (gates,), (gates, size), (gates,)]
        if [np.shape(weights.get(name, ())) for name in GRU_WEIGHTS] != shapes:
            raise FormatError("the snapshot's GRU does not fit its input")
        self.weights = [weights[name] for name in GRU_WEIGHTS]

    def __call__(self, x: Array, state: Array) -> Array:
        """Return the units' next values [N, size]."""
        input_weight, input_bias, hidden_weight, hidden_bias = self.weights
        hidden, size = state[:, : self.size], self.size
        new = np.concatenate([x, state[:, size:]], axis=1).dot(input_weight.T) + input_bias
        old = hidden.dot(hidden_weight.T) + hidden_bias
        gates = 0.5 + 0.5 * np.tanh(0.5 * (new[:, :-size] + old[:, :-size]))  # a sigmoid that cannot overflow
        reset, update = gates[:, :size], gates[:, size:]
        candidate = np.tanh(new[:, -size:] + reset * old[:, -size:])
        following: Array = candidate + update * (hidden - candidate)
        return following
