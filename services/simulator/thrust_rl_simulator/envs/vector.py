"""Copies of an environment that step together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.rollout.info_metrics import InfoMetrics
from thrust_rl_core.spaces.masks import flat_mask, mask_in
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_simulator.envs.adapters import ABANDON, copy_seeds, reset_env, step_env
from thrust_rl_simulator.envs.factory import Env, close
from thrust_rl_simulator.envs.mask_finder import MaskFinder
from thrust_rl_simulator.envs.vectorized import VectorEnv, info_of_copy, masks_of, mode_of
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog

# Returns a copy with the latest arguments, which may be the one that it is given.
Renew = Callable[[Env], Env]


class Outcome(NamedTuple):
    """What one step of N copies gave. Every array is [N, ...]."""

    observations: list[Array]  # the true next ones, never those after a reset
    rewards: Array  # float64
    terminated: Array
    truncated: Array
    real: Array  # False where a copy spent the step on its reset
    infos: Mapping[int, Mapping[str, float]]  # the chosen values, by copy
    abandoned: Sequence[int] = ()  # the copies that have force-stopped their episodes


class Lender(Protocol):
    """Copies of an environment, of which one may play something else between two episodes."""

    def idle_copy(self) -> Env | None:
        """Return a copy that waits for its reset, if there is one."""

    def take_back(self, env: Env) -> None:
        """Put this in the place of the idle copy, and seed it afresh, since it has played known seeds."""

    def close(self) -> None: ...


class Vector(Lender, ABC):
    """A vectorised environment that resets in a call of its own, and reports true final observations."""

    resets_next_step = False  # whether a copy spends the step after an episode's end on its reset

    def __init__(self, copies: int, spaces: Spaces, seed: int, watchdog: Watchdog) -> None:
        self.renew: Renew = lambda env: env
        self.copies, self._spaces, self._watchdog = copies, spaces, watchdog
        self.info_metrics = InfoMetrics()
        self.masks: list[Array | None] = [None] * copies  # that go with the observations
        self._random = np.random.default_rng(seed)
        self.restart()

    @abstractmethod
    def observe(self) -> list[Array]:
        """Reset the copies that need it, and return the observations to act on."""

    @abstractmethod
    def step(self, actions: Array) -> Outcome:
        """Step every copy. `actions` are members of the action space."""

    @abstractmethod
    def restart(self) -> None:
        """Abandon the episodes in progress."""

    def _set_mask(self, index: int, mask: Any) -> None:
        self.masks[index] = flat_mask(mask, self._spaces.action)


class NativeVector(Vector):
    """An environment that comes vectorised, and resets a copy in its last step or in the one after."""

    _observations: list[Array]
    _real: Array

    def __init__(self, envs: VectorEnv, spaces: Spaces, seed: int, watchdog: Watchdog) -> None:
        super().__init__(envs.num_envs, spaces, seed, watchdog)
        self._envs = envs
        self.resets_next_step = mode_of(envs) == gym.vector.AutoresetMode.NEXT_STEP
        self._seed: int | None = copy_seeds(seed, 1)[0]

    def observe(self) -> list[Array]:
        if not self._observations:
            if (envs := self.renew(self._envs)) is not self._envs:
                self.take_back(envs)
            self._watchdog.enter(Phase.RESET)
            self._store(*self._envs.reset(seed=self._seed))
            self._seed = None
        return self._observations

    def step(self, actions: Array) -> Outcome:
        self._watchdog.enter(Phase.STEP)
        observation, rewards, terminated, truncated, info = self._envs.step(actions)
        self._store(observation, info)
        real = self._real
        terminated, truncated = np.logical_and(terminated, real), np.logical_and(truncated, real)
        if self.resets_next_step:
            self._real = ~(terminated | truncated)
        following = self._observations
        if "final_obs" in info:
            following = [leaf.copy() for leaf in following]
        infos = {}
        for index in np.flatnonzero(real).tolist() if info else ():
            own = info_of_copy(info, index)
            infos[index] = self.info_metrics.read(own.get("final_info", own))
            if own.get("final_obs") is not None:
                for leaf, final in zip(following, self._spaces.split(own["final_obs"]), strict=True):
                    leaf[index] = final
        rewards = np.array(rewards, np.float64).reshape(self.copies)
        return Outcome(following, rewards, terminated, truncated, real, infos)

    def restart(self) -> None:
        self._observations = []
        self._real = np.ones(self.copies, bool)

    def idle_copy(self) -> VectorEnv | None:
        return None if self._observations else self._envs

    def take_back(self, env: VectorEnv) -> None:
        self._envs, self._seed = env, int(self._random.integers(2**31))

    def close(self) -> None:
        self._watchdog.enter(Phase.CLOSE)
        self._envs.close()

    def _store(self, observation: Any, info: dict[str, Any]) -> None:
        self._observations = self._spaces.split(observation, batch=(self.copies,))
        self.masks = [None] * self.copies
        if mask_in(info, observation) is not None:
            for index, mask in enumerate(masks_of(self._envs, observation, info)):
                self._set_mask(index, mask)


class SerialVector(Vector):
    """A vector of ordinary environments, which are stepped one after another.

    Unlike Gymnasium's `SyncVectorEnv`, it resets in a call of its own, so that a slow reset is not taken
    for slow stepping, and an episode's end can be sent before the reset begins.
    """

    _ended: list[int]

    def __init__(self, envs: list[Env], spaces: Spaces, seed: int, watchdog: Watchdog) -> None:
        super().__init__(len(envs), spaces, seed, watchdog)
        self._envs, self._finders = envs, [MaskFinder(env) for env in envs]
        self._seeds: list[int | None] = [*copy_seeds(seed, len(envs))]
        self._observations = self._empty()
        self._all_real = np.ones(self.copies, bool)

    def observe(self) -> list[Array]:
        if self._ended:
            self._observations = [leaf.copy() for leaf in self._observations]  # the old ones are recorded
            for index in self._ended:
                if (env := self.renew(self._envs[index])) is not self._envs[index]:
                    self._replace(index, env)
                self._watchdog.enter(Phase.RESET)
                observation, info = reset_env(self._envs[index], self._seeds[index])
                self._store(index, observation)
                self._set_mask(index, self._finders[index](observation, info))
                self._seeds[index] = None
            self._ended = []
        return self._observations

    def step(self, actions: Array) -> Outcome:
        self._observations, rewards = self._empty(), np.zeros(self.copies)
        terminated, truncated = np.zeros(self.copies, bool), np.zeros(self.copies, bool)
        infos, abandoned = {}, []
        for index, env in enumerate(self._envs):
            self._watchdog.enter(Phase.STEP)
            result = step_env(env, self._spaces.action.member(actions, index))
            if result.info.get(ABANDON):
                abandoned.append(index)
                continue
            self._store(index, result.observation)
            rewards[index], terminated[index], truncated[index] = result[1:4]
            if values := self.info_metrics.read(result.info):
                infos[index] = values
            if not (result.terminated or result.truncated):
                self._set_mask(index, self._finders[index](result.observation, result.info))
        self._ended = np.flatnonzero(terminated | truncated).tolist() + abandoned
        return Outcome(self._observations, rewards, terminated, truncated, self._all_real, infos, abandoned)

    def restart(self) -> None:
        self._ended = list(range(self.copies))

    def idle_copy(self) -> Env | None:
        return self._envs[self._ended[0]] if self._ended else None

    def take_back(self, env: Env) -> None:
        self._replace(self._ended[0], env)

    def close(self) -> None:
        for env in self._envs:
            self._watchdog.enter(Phase.CLOSE)
            close(env)

    def _replace(self, index: int, env: Env) -> None:
        self._envs[index], self._finders[index] = env, MaskFinder(env)
        self._seeds[index] = int(self._random.integers(2**31))

    def _empty(self) -> list[Array]:
        return [np.empty((self.copies, *leaf.shape), leaf.wire_dtype) for leaf in self._spaces.leaves]

    def _store(self, index: int, observation: Any) -> None:
        for leaf, value in zip(self._observations, self._spaces.split(observation), strict=True):
            leaf[index] = value
