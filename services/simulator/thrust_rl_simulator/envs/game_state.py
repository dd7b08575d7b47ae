"""The state of a game with several agents, which a central critic sees."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces.critic_view import CriticView
from thrust_rl_core.spaces.from_gymnasium import encode
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_simulator.envs.adapters import Events, make_adapter
from thrust_rl_simulator.envs.factory import Env


class GameState:
    """Follows one copy of a game, and gives its state as a flat row.

    That is PettingZoo's `state()`. Without one, it is the features of each agent's latest observation, each
    with a flag for whether the agent is in the game.
    """

    def __init__(self, env: Env, agents: Mapping[str, Spaces]) -> None:
        self._env, self._agents = env, agents
        self._has_method = callable(getattr(env, "state", None))
        self._latest: dict[str, Array] = {}
        self.row: Array = np.zeros(0, np.float32)

    def follow(self, events: Events) -> None:
        """Bring `row` up to date after a reset or a step."""
        is_over = not events.turns and all(ending.terminated for ending in events.endings.values())
        if not is_over:  # a final state has no value, and some games have none to give
            self.row = self._read(events)
        self._latest = {name: each for name, each in self._latest.items() if name not in events.endings}

    def forget(self) -> None:
        self._latest = {}

    def _read(self, events: Events) -> Array:
        if self._has_method:
            try:
                return self._flat(self._env.state())
            except (NotImplementedError, AttributeError) as error:
                # PettingZoo's base classes raise the first, or fail to word it if the game has no metadata.
                if getattr(error, "name", "metadata") != "metadata":
                    raise
                self._has_method = False
        for name, (observation, _) in (events.turns | events.endings).items():
            if name in self._agents and observation is not None:
                space = self._agents[name].observation
                self._latest[name] = np.append(space.features(space.split(observation, (1,))), 1)
        agents = sorted(self._agents.items())
        parts = (self._latest.get(name, np.zeros(each.observation.width + 1)) for name, each in agents)
        return np.concatenate(list(parts), dtype=np.float32)

    def _flat(self, state: Any) -> Array:
        space = getattr(self._env, "state_space", None)
        try:
            return np.array(state if space is None else gym.spaces.flatten(space, state), np.float32).ravel()
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"the game's state() is {state!r:.60}", "Return an array, or a member of its state_space."
            ) from error


def with_states(
    agents: Mapping[str, Spaces], critic: CriticView, env: Env | None = None
) -> dict[str, Spaces]:
    """Return the agents' spaces with what the critic sees. A game is reset, to measure its state."""
    if critic.keys:
        return {name: spaces.with_critic_keys(critic.keys) for name, spaces in agents.items()}
    if not critic.is_central:
        return dict(agents)
    if "" in agents:
        raise UsageError(
            "a central critic has nothing more to see, since there is one agent",
            "Name the keys of the observation that only it sees in critic_keys.",
        )
    state = GameState(env, agents)
    state.follow(make_adapter(env).reset(0))
    box = encode(gym.spaces.Box(-np.inf, np.inf, state.row.shape))
    return {name: spaces.with_state(box) for name, spaces in agents.items()}
