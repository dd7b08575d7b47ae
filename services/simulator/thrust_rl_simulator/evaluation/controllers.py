"""A user's controller, such as a rule or a PID loop, as a player."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces.actions import ActionSpace
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import importing
from thrust_rl_simulator.envs.adapters import Turn
from thrust_rl_simulator.evaluation.episodes import Player


class ControllerPlayer(Player):
    """Acts by a function of the raw observation, or by a class with `act` and perhaps `reset`.

    Each agent gets an instance of the class.
    """

    def __init__(self, name: str, seed: int) -> None:
        super().__init__({}, seed)
        self._name = name
        self._source: Any = importing.find(name)
        if isinstance(self._source, type) and not hasattr(self._source, "act"):
            raise UsageError(f"the controller {name} has no act", "Define act(self, observation).")
        self._controllers: dict[str, Any] = {}
        self._started: set[str] = set()  # the agents whose controllers know of this episode

    def reset(self, agent: str | None = None) -> None:
        self._started = set() if agent is None else self._started - {agent}

    def act(self, agent: str, spaces: Spaces, turn: Turn) -> Any:
        if self._at_random:
            return super().act(agent, spaces, turn)
        with importing.user_code(f"the controller {self._name}"):
            action = self._function_of(agent)(copy.deepcopy(turn.observation))
        return self._checked(action, spaces.action)

    def _function_of(self, agent: str) -> Callable[[Any], Any]:
        if not isinstance(self._source, type):
            return self._source  # type: ignore[no-any-return]
        if agent not in self._controllers:
            setting = "that it can be built without arguments"
            built = importing.build(self._name, self._source, arguments={}, setting=setting)
            self._controllers[agent] = built
        controller = self._controllers[agent]
        if agent not in self._started and hasattr(controller, "reset"):
            controller.reset()
        self._started.add(agent)
        return controller.act  # type: ignore[no-any-return]

    def _checked(self, action: Any, space: ActionSpace) -> Any:
        """Return an action as the environment takes it. A continuous one is clipped, as a policy's is."""
        try:
            row = space.rows([np.array([leaf.of(action)], np.float64) for leaf in space.leaves])
        except (LookupError, TypeError, ValueError):
            row = np.full((1, space.size), np.nan)
        bounded = row.clip(space.low, space.high)
        is_choice = (row == row.round()) & (row == bounded)
        if not (np.isfinite(row).all() and is_choice[:, : space.reals.start].all()):
            raise UsageError(
                f"the controller {self._name} returned {action!r:.60}", f"Return one action of {space}."
            )
        self.clipped += not np.allclose(row, bounded)
        return space.member(space.for_environment(row), 0)
