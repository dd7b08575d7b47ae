"""Copies of an environment that step together."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces import Spaces
from thrust_rl_simulator.loading import Env
from thrust_rl_simulator.pulse import Phase, Pulse


class Outcome(NamedTuple):
    """What one step of N copies gave. Every array is [N, ...]."""

    observations: list[Array]  # the true next ones, never those after a reset
    rewards: Array  # float64
    terminated: Array
    truncated: Array
    real: Array  # False where a copy spent the step on its reset


class Vector(ABC):
    copies: int

    @abstractmethod
    def observe(self) -> list[Array]:
        """Reset the copies that need it, and return the observations to act on."""

    @abstractmethod
    def step(self, actions: Array) -> Outcome:
        """Step every copy. `actions` are members of the action space."""

    @abstractmethod
    def restart(self) -> None:
        """Abandon the episodes in progress."""

    @abstractmethod
    def close(self) -> None: ...


class NativeVector(Vector):
    """Gymnasium's own vector form, in which the step after an episode's end is the reset."""

    _observations: list[Array]
    _real: Array

    def __init__(
        self, envs: gym.vector.VectorEnv[Any, Any, Any], spaces: Spaces, seed: int, pulse: Pulse
    ) -> None:
        self.copies, self._envs, self._spaces, self._pulse = envs.num_envs, envs, spaces, pulse
        self._seed: int | None = copy_seeds(seed, 1)[0]
        self.restart()

    def observe(self) -> list[Array]:
        if not self._observations:
            self._pulse.enter(Phase.RESET)
            self._observations = self._split(self._envs.reset(seed=self._seed)[0])
            self._seed = None
        return self._observations

    def step(self, actions: Array) -> Outcome:
        self._pulse.enter(Phase.STEP)
        observation, rewards, terminated, truncated, _ = self._envs.step(actions)
        self._observations = self._split(observation)
        real = self._real
        terminated, truncated = np.logical_and(terminated, real), np.logical_and(truncated, real)
        self._real = ~(terminated | truncated)
        return Outcome(self._observations, np.array(rewards, np.float64), terminated, truncated, real)

    def restart(self) -> None:
        self._observations = []
        self._real = np.ones(self.copies, bool)

    def close(self) -> None:
        self._pulse.enter(Phase.CLOSE)
        self._envs.close()

    def _split(self, observation: Any) -> list[Array]:
        return self._spaces.observation.split(observation, (self.copies,))


class SerialVector(Vector):
    """Ordinary environments, one after another.

    Unlike Gymnasium's `SyncVectorEnv`, it resets in a call of its own, so that a slow reset is not
    taken for slow stepping, and an episode's end can be sent before the reset begins.
    """

    _ended: list[int]

    def __init__(self, envs: list[Env], spaces: Spaces, seed: int, pulse: Pulse) -> None:
        self.copies, self._envs, self._spaces, self._pulse = len(envs), envs, spaces, pulse
        self._seeds: list[int | None] = [*copy_seeds(seed, len(envs))]
        self._observations = self._empty()
        self._all_real = np.ones(self.copies, bool)
        self.restart()

    def observe(self) -> list[Array]:
        if self._ended:
            self._observations = [leaf.copy() for leaf in self._observations]  # the old ones are recorded
            for index in self._ended:
                self._pulse.enter(Phase.RESET)
                self._store(self._observations, index, reset(self._envs[index], self._seeds[index]))
                self._seeds[index] = None
            self._ended = []
        return self._observations

    def step(self, actions: Array) -> Outcome:
        observations, rewards = self._empty(), np.empty(self.copies)
        terminated, truncated = np.empty(self.copies, bool), np.empty(self.copies, bool)
        discrete = self._spaces.action.leaf.kind == "Discrete"
        for index, env in enumerate(self._envs):
            action = int(actions[index]) if discrete else actions[index, ...]
            self._pulse.enter(Phase.STEP)
            observation, rewards[index], terminated[index], truncated[index] = step(env, action)
            self._store(observations, index, observation)
        self._observations = observations
        self._ended = np.flatnonzero(terminated | truncated).tolist()
        return Outcome(observations, rewards, terminated, truncated, self._all_real)

    def restart(self) -> None:
        self._ended = list(range(self.copies))

    def close(self) -> None:
        for env in self._envs:
            self._pulse.enter(Phase.CLOSE)
            close(env)

    def _empty(self) -> list[Array]:
        return [
            np.empty((self.copies, *leaf.shape), leaf.wire_dtype) for leaf in self._spaces.observation.leaves
        ]

    def _store(self, observations: list[Array], index: int, observation: Any) -> None:
        for leaf, value in zip(observations, self._spaces.observation.split(observation), strict=True):
            leaf[index] = value


def copy_seeds(seed: int, count: int) -> list[int]:
    """Derive seeds that do not overlap those of a neighbouring seed, and fit a signed 32-bit integer."""
    return [int(word) >> 1 for word in np.random.SeedSequence(seed).generate_state(count)]


def reset(env: Env, seed: int | None) -> Any:
    """Start an episode, and return its first observation."""
    result: Any = env.reset() if seed is None else env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise UsageError("the environment's reset must return (observation, info), as Gymnasium's does.")
    return result[0]


def step(env: Env, action: Any) -> tuple[Any, float, bool, bool]:
    """Return the observation, the reward, and whether the episode was terminated or truncated."""
    result: Any = env.step(action)
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise UsageError(
            "the environment's step must return (observation, reward, terminated, truncated, info), "
            "as Gymnasium's does."
        )
    observation, reward, terminated, truncated, _ = result
    return observation, float(np.asarray(reward).item()), bool(terminated), bool(truncated)


def close(env: Env) -> None:
    if hasattr(env, "close"):
        env.close()
