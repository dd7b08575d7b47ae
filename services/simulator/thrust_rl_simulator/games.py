"""Gymnasium's environments and both kinds of PettingZoo's, as one kind of game."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from thrust_rl_core.errors import UsageError
from thrust_rl_core.masks import mask_in
from thrust_rl_simulator import calls
from thrust_rl_simulator.gym_spaces import has_agents
from thrust_rl_simulator.loading import Env


class Turn(NamedTuple):
    """An agent is to act."""

    observation: Any
    mask: Any


class Ending(NamedTuple):
    """An agent is done."""

    observation: Any  # None if the environment gave none
    terminated: bool


class Events(NamedTuple):
    """What a reset or a step gave, by agent. With no turns, the episode is over."""

    turns: dict[str, Turn]
    rewards: dict[str, float]
    endings: dict[str, Ending]
    infos: dict[str, Any]

    @property
    def abandoned(self) -> bool:
        return any(isinstance(info, Mapping) and info.get(calls.ABANDON) for info in self.infos.values())


class Game(ABC):
    def __init__(self, env: Env) -> None:
        self.env = env

    @abstractmethod
    def reset(self, seed: int | None) -> Events: ...

    @abstractmethod
    def step(self, actions: Mapping[str, Any]) -> Events:
        """Take an action for each agent whose turn it was."""


def game_of(env: Env) -> Game:
    if not has_agents(env):
        return _Solo(env)
    return _TurnBased(env) if hasattr(env, "agent_iter") else _Parallel(env)


class _Solo(Game):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._mask = calls.MaskFinder(env)

    def reset(self, seed: int | None) -> Events:
        observation, info = calls.reset(self.env, seed)
        return Events({"": Turn(observation, self._mask(observation, info))}, {}, {}, {})

    def step(self, actions: Mapping[str, Any]) -> Events:
        observation, reward, terminated, truncated, info = calls.step(self.env, actions[""])
        if terminated or truncated or info.get(calls.ABANDON):
            return Events({}, {"": reward}, {"": Ending(observation, terminated)}, {"": info})
        return Events({"": Turn(observation, self._mask(observation, info))}, {"": reward}, {}, {"": info})


class _Parallel(Game):
    _acting: dict[str, Any]  # the environment's own name for each, which need not be text
    _done: set[Any]  # those that are done, and still in `agents`

    def reset(self, seed: int | None) -> Events:
        self._acting, self._done = {}, set()
        observations, infos = calls.reset(self.env, seed)
        return self._events(observations, {}, {}, {}, infos)

    def step(self, actions: Mapping[str, Any]) -> Events:
        result = self.env.step({self._acting[name]: action for name, action in actions.items()})
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise UsageError(calls.OLD_STEP)
        return self._events(*result)

    def _events(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> Events:
        infos = infos if isinstance(infos, Mapping) else {}
        named = {str(agent): info for agent, info in infos.items()}
        if (stopped := Events({}, {}, {}, named)).abandoned:
            return stopped
        done = {agent for flags in (terminations, truncations) for agent, flag in flags.items() if flag}
        self._done = done = (done | self._done) & set(self.env.agents)
        before, self._acting = (
            self._acting,
            {str(agent): agent for agent in self.env.agents if agent not in done},
        )
        if missing := [name for name, agent in self._acting.items() if agent not in observations]:
            raise UsageError(f"the agent {missing[0]} has no observation. Return one for each of `agents`.")
        return Events(
            {
                name: Turn(observations[agent], mask_in(infos.get(agent), observations[agent]))
                for name, agent in self._acting.items()
            },
            {str(agent): calls.as_reward(reward) for agent, reward in rewards.items()},
            {
                # One that leaves with neither flag has no future either.
                name: Ending(
                    observations.get(agent), bool(terminations.get(agent) or not truncations.get(agent))
                )
                for name, agent in before.items()
                if name not in self._acting
            },
            named,
        )


class _TurnBased(Game):
    def reset(self, seed: int | None) -> Events:
        calls.seeded_reset(self.env, seed)
        return self._events()

    def step(self, actions: Mapping[str, Any]) -> Events:
        self.env.step(*actions.values())
        return self._events()

    def _events(self) -> Events:
        """See off the agents that are done, up to the next that can act. Each is paid when its turn comes."""
        env, events = self.env, Events({}, {}, {}, {})
        while env.agents and not events.turns:
            name = str(env.agent_selection)
            observation, reward, terminated, truncated, events.infos[name] = env.last()
            if events.abandoned:
                break
            events.rewards[name] = calls.as_reward(reward)
            if not (terminated or truncated):
                events.turns[name] = Turn(observation, mask_in(events.infos[name], observation))
            elif name in events.endings:
                raise UsageError(
                    f"the agent {name} is done, but stays in `agents`. Remove it when it steps with None."
                )
            else:
                # The next call may change what this one has returned.
                events.endings[name] = Ending(copy.deepcopy(observation), bool(terminated))
                events.infos[name] = copy.copy(events.infos[name])
                env.step(None)
        return events
