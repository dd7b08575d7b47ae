"""One interface to Gymnasium's environments and to both kinds of PettingZoo's."""

import copy
import math
import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces.from_gymnasium import spaces_from
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import findings
from thrust_rl_core.user_code.importing import refused_arguments
from thrust_rl_simulator.envs.factory import Env, layers_of
from thrust_rl_simulator.envs.mask_finder import MaskFinder
from thrust_rl_simulator.envs.spaces import has_agents

ABANDON = "abandon_episode"  # the key of `info` by which an environment force-stops its episode


class Result(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def copy_seeds(seed: int, count: int) -> list[int]:
    """Derive seeds that do not overlap those of a neighbouring seed, and fit a signed 32-bit integer."""
    return [int(word) >> 1 for word in np.random.SeedSequence(seed).generate_state(count)]


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators, which many environments draw from, and then put the caller's back."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def seeded_reset(env: Env, seed: int | None) -> Any:
    """Reset with the seed, if there is one and the environment takes any."""
    if seed is not None:
        try:
            return env.reset(seed=seed)
        except TypeError as error:
            if not refused_arguments(error, env.reset, (), {"seed": seed}):
                raise
    return env.reset()


def reset_env(env: Env, seed: int | None) -> tuple[Any, dict[str, Any]]:
    """Start an episode, and return its first observation and info."""
    result = seeded_reset(env, seed)
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise UsageError(
            "the environment's reset does not follow Gymnasium's",
            "Return (observation, info), where info may be {}.",
        )
    return result[0], result[1] or {}


def step_env(env: Env, action: Any) -> Result:
    observation, reward, terminated, truncated, info = _five_values(env.step(action))
    info = info if isinstance(info, dict) else {}
    if info.get(ABANDON):  # the rest of what it returned may be anything
        return Result(None, 0.0, False, False, info)
    return Result(observation, as_reward(reward), bool(terminated), bool(truncated), info)


def _five_values(result: Any) -> Sequence[Any]:
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise UsageError(
            "the environment's step does not return five values, as Gymnasium's does",
            "Return (observation, reward, terminated, truncated, info): the old `done` is now two flags.",
        )
    return result


def as_reward(reward: Any) -> float:
    if type(reward) is float:
        return reward
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError) as error:
        raise UsageError(f"a reward is {reward!r:.60}", "Return one number.") from error


class Turn(NamedTuple):
    """What an agent sees when it is to act."""

    observation: Any
    mask: Any


class Ending(NamedTuple):
    """How an agent's episode has ended."""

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
        return any(isinstance(info, Mapping) and info.get(ABANDON) for info in self.infos.values())


class EnvAdapter(ABC):
    """Resets and steps an environment with any number of agents."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self._mask = MaskFinder(env)

    def spaces_of(self, agent: str, known: dict[str, Spaces]) -> Spaces:
        """Return an agent's spaces. Those of one that has appeared in mid-episode are added to `known`."""
        if agent not in known:
            name = next(each for each in self.env.agents if str(each) == agent)
            known[agent] = spaces_from(self.env.observation_space(name), self.env.action_space(name))
        return known[agent]

    @abstractmethod
    def reset(self, seed: int | None) -> Events: ...

    @abstractmethod
    def step(self, actions: Mapping[str, Any]) -> Events:
        """Take an action for each agent whose turn it was."""

    def _turn(self, observation: Any, info: Any, agent: Any = None) -> Turn:
        return Turn(observation, self._mask(observation, info, agent))


def make_adapter(env: Env) -> EnvAdapter:
    if not has_agents(env):
        return _SingleAgentAdapter(env)
    return _TurnBasedAdapter(env) if hasattr(env, "agent_iter") else _ParallelAdapter(env)


class _SingleAgentAdapter(EnvAdapter):
    def reset(self, seed: int | None) -> Events:
        observation, info = reset_env(self.env, seed)
        return Events({"": self._turn(observation, info)}, {}, {}, {})

    def step(self, actions: Mapping[str, Any]) -> Events:
        observation, reward, terminated, truncated, info = step_env(self.env, actions[""])
        if terminated or truncated or info.get(ABANDON):
            return Events({}, {"": reward}, {"": Ending(observation, terminated)}, {"": info})
        return Events({"": self._turn(observation, info)}, {"": reward}, {}, {"": info})


class _ParallelAdapter(EnvAdapter):
    _acting: dict[str, Any]  # the environment's own name for each, which need not be text
    _ended: set[str]  # in this episode
    _done: set[Any]  # those that are done, and still in `agents`

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        conversion = "turn_based_aec_to_parallel_wrapper"
        games = (each.aec_env for each in layers_of(env) if type(each).__name__ == conversion)
        self._converted = next(games, None)  # the turn-based game inside, if there is one

    def reset(self, seed: int | None) -> Events:
        self._acting, self._done, self._ended = {}, set(), set()
        observations, infos = reset_env(self.env, seed)
        return self._events(observations, {}, {}, {}, infos)

    def step(self, actions: Mapping[str, Any]) -> Events:
        named = {self._acting[name]: action for name, action in actions.items()}
        for agent in (each for each in self._acting.values() if each not in named):
            named[agent] = self.env.action_space(agent).sample()  # it is not active, so this is ignored
        return self._events(*_five_values(self.env.step(named)))

    def _events(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> Events:
        infos = infos if isinstance(infos, Mapping) else {}
        named = {str(agent): info for agent, info in infos.items()}
        if (stopped := Events({}, {}, {}, named)).abandoned:
            return stopped
        done = {agent for flags in (terminations, truncations) for agent, flag in flags.items() if flag}
        self._done = done = (done | self._done) & set(self.env.agents)
        before = self._acting
        self._acting = {str(agent): agent for agent in self.env.agents if agent not in done}
        if missing := [name for name, agent in self._acting.items() if agent not in observations]:
            raise UsageError(f"the agent {missing[0]} has no observation", "Return one for each of `agents`.")
        paid = {str(agent): as_reward(reward) for agent, reward in rewards.items()}
        self._ended -= self._acting.keys()
        if any(map(paid.get, self._ended)):
            problem = "an agent is paid after its episode has ended, and that reward is lost"
            findings.warn(problem, "Pay it in its last step, or keep it in `agents` until then.")
        self._ended |= before.keys() - self._acting.keys()
        active = self._active(infos)
        turns = {str(agent): self._turn(observations[agent], infos.get(agent), agent) for agent in active}
        endings = {
            # One that leaves with neither flag has no future either.
            name: Ending(observations.get(agent), bool(terminations.get(agent) or not truncations.get(agent)))
            for name, agent in before.items()
            if name not in self._acting
        }
        return Events(turns, paid, endings, named)

    def _active(self, infos: Mapping[Any, Any]) -> list[Any]:
        """Return the agents whose actions count. A turn-based game in parallel form names one."""
        agents = list(self._acting.values())
        named = [info.get("active_agent") for info in map(infos.get, agents) if isinstance(info, Mapping)]
        if self._converted is not None:  # PettingZoo's conversion names none after a reset
            named = [self._converted.agent_selection]
        return [agent for agent in agents if agent in named] or agents


class _TurnBasedAdapter(EnvAdapter):
    _owed: defaultdict[Any, float]  # the sum of `rewards` since each agent's last turn

    def reset(self, seed: int | None) -> Events:
        seeded_reset(self.env, seed)
        self._owed = defaultdict(float)
        return self._events()

    def step(self, actions: Mapping[str, Any]) -> Events:
        self.env.step(*actions.values())
        for agent, reward in getattr(self.env, "rewards", {}).items():
            self._owed[agent] += as_reward(reward)
        return self._events()

    def _events(self) -> Events:
        """Step the agents that are done, up to the next that can act. Each gets its reward at its turn."""
        env, events = self.env, Events({}, {}, {}, {})
        while env.agents and not events.turns:
            name = str(env.agent_selection)
            observation, reward, terminated, truncated, events.infos[name] = env.last()
            if events.abandoned:
                break
            events.rewards[name] = as_reward(reward)
            owed = self._owed.pop(env.agent_selection, 0.0)
            if owed and not math.isclose(owed, events.rewards[name], rel_tol=1e-3, abs_tol=1e-5):
                findings.warn(
                    "last() does not give the sum of `rewards` since the agent's turn, so rewards are lost "
                    "or counted twice",
                    "In step, zero the acting agent's _cumulative_rewards, and call _accumulate_rewards().",
                )
            if not (terminated or truncated):
                events.turns[name] = self._turn(observation, events.infos[name], env.agent_selection)
            elif name in events.endings:
                raise UsageError(
                    f"the agent {name} is done, but stays in `agents`", "Remove it when it steps with None."
                )
            else:
                # The next call may change what this one has returned.
                events.endings[name] = Ending(copy.deepcopy(observation), bool(terminated))
                events.infos[name] = copy.copy(events.infos[name])
                env.step(None)
        return events
