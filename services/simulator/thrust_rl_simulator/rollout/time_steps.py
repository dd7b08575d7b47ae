"""Stepping copies of an environment with actions that are chosen elsewhere."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.rollout.agent_recorder import Key
from thrust_rl_core.rollout.agent_runner import Roles
from thrust_rl_core.rollout.time_step import TimeStep
from thrust_rl_core.spaces.masks import flat_mask
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_simulator.envs.adapters import EnvAdapter, Events, copy_seeds, make_adapter
from thrust_rl_simulator.envs.factory import Env, close
from thrust_rl_simulator.envs.game_state import GameState
from thrust_rl_simulator.envs.vector import Lender, Renew, Vector
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog


class TimeStepSource(ABC):
    """Copies of an environment, which take actions and give time steps."""

    def __init__(self, copies: int) -> None:
        self.ended = set(range(copies))  # those that need a reset
        self.episodes = [0] * copies  # that each has ended

    @abstractmethod
    def reset_ended(self) -> list[TimeStep]:
        """Start a new episode in each copy that needs one."""

    @abstractmethod
    def step(self, actions: Mapping[Key, Array]) -> list[TimeStep]:
        """Take a flat action for each time step that wanted one."""

    def restart(self) -> None:
        """Abandon the episodes in progress."""
        self.ended = set(range(len(self.episodes)))


class VectorSource(TimeStepSource):
    """The copies of an environment with one agent."""

    def __init__(self, vector: Vector, spaces: Spaces) -> None:
        super().__init__(vector.copies)
        self._vector, self._space = vector, spaces.action
        self._actions = np.zeros((vector.copies, spaces.action.size), spaces.action.dtype)

    def reset_ended(self) -> list[TimeStep]:
        observations, ended, self.ended = self._vector.observe(), sorted(self.ended), set()
        return [self._seen(copy, observations)._replace(first=True) for copy in ended]

    def step(self, actions: Mapping[Key, Array]) -> list[TimeStep]:
        for (copy, _), action in actions.items():  # a copy that spends this step on its reset has none
            self._actions[copy] = action
        outcome, steps = self._vector.step(self._space.for_environment(self._actions)), []
        for copy in range(self._vector.copies):
            if copy in outcome.abandoned:
                steps.append(TimeStep(copy, first=True))
                self.ended.add(copy)
                continue
            step = self._seen(copy, outcome.observations)._replace(
                reward=float(outcome.rewards[copy]),
                terminated=bool(outcome.terminated[copy]),
                truncated=bool(outcome.truncated[copy]),
                info=outcome.infos.get(copy),
                first=not outcome.real[copy],
            )
            steps.append(step)
            self.episodes[copy] += step.done
            if step.done and not self._vector.resets_next_step:
                self.ended.add(copy)
        return steps

    def restart(self) -> None:
        super().restart()
        self._vector.restart()

    def _seen(self, copy: int, observations: list[Array]) -> TimeStep:
        return TimeStep(copy, "", [leaf[copy, ...] for leaf in observations], self._vector.masks[copy])


@dataclass
class _Game:
    adapter: EnvAdapter
    seed: int | None
    state: GameState | None


class GameSource(TimeStepSource, Lender):
    """The copies of an environment with several agents."""

    def __init__(self, envs: list[Env], roles: Roles, seed: int, watchdog: Watchdog, renew: Renew) -> None:
        super().__init__(len(envs))
        self._roles, self._watchdog, self._renew = roles, watchdog, renew
        self._random = np.random.default_rng(seed)
        self._games = list(map(self._game, envs, copy_seeds(seed, len(envs))))

    def reset_ended(self) -> list[TimeStep]:
        steps = []
        for copy in sorted(self.ended):
            game = self._games[copy]
            if (env := self._renew(game.adapter.env)) is not game.adapter.env:
                game = self._games[copy] = self._game(env, int(self._random.integers(2**31)))
            self._watchdog.enter(Phase.RESET)
            if game.state:
                game.state.forget()
            self.ended.remove(copy)
            steps += [self._new_episode(copy), *self._time_steps(copy, game.adapter.reset(game.seed))]
            game.seed = None
        return steps

    def step(self, actions: Mapping[Key, Array]) -> list[TimeStep]:
        by_copy: dict[int, dict[str, Any]] = defaultdict(dict)
        for (copy, agent), action in actions.items():
            space = self._roles.spaces_of(agent).action
            by_copy[copy][agent] = space.member(space.for_environment(action[None]), 0)
        steps = []
        for copy, chosen in by_copy.items():
            self._watchdog.enter(Phase.STEP)
            steps += self._time_steps(copy, self._games[copy].adapter.step(chosen))
        return steps

    def idle_copy(self) -> Env | None:
        return self._games[min(self.ended)].adapter.env if self.ended else None

    def take_back(self, env: Env) -> None:
        self._games[min(self.ended)] = self._game(env, int(self._random.integers(2**31)))

    def close(self) -> None:
        for game in self._games:
            self._watchdog.enter(Phase.CLOSE)
            close(game.adapter.env)

    def _game(self, env: Env, seed: int) -> _Game:
        agents = {agent: self._roles.spaces_of(agent) for agent in self._roles.agents}
        has_state = any(spaces.state and not spaces.critic_keys for spaces in agents.values())
        return _Game(make_adapter(env), seed, GameState(env, agents) if has_state else None)

    def _new_episode(self, copy: int) -> TimeStep:
        return TimeStep(copy, self._roles.agents[0], first=True)

    def _time_steps(self, copy: int, events: Events) -> list[TimeStep]:
        if events.abandoned:
            self.ended.add(copy)
            return [self._new_episode(copy)]
        if state := self._games[copy].state:
            state.follow(events)

        def leaves(agent: str, observation: Any) -> list[Array] | None:
            spaces = self._roles.spaces_of(agent)
            return None if observation is None else spaces.split(observation, state.row if state else None)

        steps = []
        for agent in {**events.rewards, **events.endings, **events.turns}:
            step = TimeStep(copy, agent, reward=events.rewards.get(agent, 0.0), info=events.infos.get(agent))
            if agent in events.endings:
                observation, terminated = events.endings[agent]
                last = leaves(agent, observation)
                step = step._replace(observation=last, terminated=terminated, truncated=not terminated)
            elif agent in events.turns:
                observation, mask = events.turns[agent]
                mask = flat_mask(mask, self._roles.spaces_of(agent).action)
                step = step._replace(observation=leaves(agent, observation), mask=mask)
            steps.append(step)
        if not events.turns:
            self.ended.add(copy)
            self.episodes[copy] += 1
        return steps
