"""Small plants whose right results are known."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Guess(gym.Env):
    """Shows one of two signs, and pays 1 for the action that `shift` maps it to, and `bonus` at each step.

    Each step adds a byte to the file `log`. A copy holds the file `licence` for as long as it is open.
    """

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=10, shift=0, bonus=0, step=0, log=None, licence=None, api_key=None, **faults):
        if api_key not in (None, "open-sesame"):
            raise ValueError(f"the key {api_key} is wrong")
        if unknown := faults.keys() - {"hang_after", "crash_after", "fail_in", "fail_at_seed", "build"}:
            raise ValueError(f"unknown: {unknown}")
        time.sleep(faults.get("build", 0))
        self.length, self.shift, self.bonus, self.seconds, self.log = length, shift, bonus, step, log
        self.faults, self.steps, self.episodes = faults, 0, 0
        self.licence = licence and Path(licence)
        if licence:
            self.licence.touch(exist_ok=False)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed == self.faults.get("fail_at_seed", -1):
            raise ArithmeticError("the solver diverged")
        self.time, self.episodes = 0, self.episodes + 1
        return self._show(), {}

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        if self.steps > self.faults.get("hang_after", np.inf):
            time.sleep(3600)
        if self.steps > self.faults.get("crash_after", np.inf):
            os._exit(1)
        if self.episodes == self.faults.get("fail_in"):
            raise ArithmeticError("the solver diverged")
        time.sleep(self.seconds)
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(".")
        is_right = int(action) == (self.sign + self.shift) % 2
        return (
            self._show(),
            float(is_right + self.bonus),
            False,
            self.time >= self.length,
            {"right": is_right},
        )

    def close(self):
        if self.licence:
            self.licence.unlink()
            self.licence = None

    def _show(self):
        self.sign = int(self.np_random.integers(2))
        return np.array([2 * self.sign - 1], np.float32)


def knows(observation):
    return int(observation[0] > 0)


class Luck(Guess):
    """Pays noise, whatever is done."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.np_random.normal()), *rest


class Wide(Guess):
    """Has many features or many actions, of which a mask may allow half."""

    def __init__(self, width=1, actions=2, masked=False):
        super().__init__()
        self.observation_space, self.action_space = (
            gym.spaces.Box(-1, 1, (width,)),
            gym.spaces.Discrete(actions),
        )
        self.info = {"action_mask": np.arange(actions) % 2 == 0} if masked else {}

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.info

    def step(self, action):
        return *super().step(action)[:4], self.info

    def _show(self):
        self.sign = 0
        return self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)


class Tank(gym.Env):
    """A level to hold at 5 with a valve of 0 to 10. It may report its limit of 20 steps as a termination."""

    observation_space, action_space = gym.spaces.Box(0, 10, (1,)), gym.spaces.Box(0, 10, (1,))

    def __init__(self, terminate=False):
        self.terminate = terminate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = self.np_random.uniform(4, 6, 1).astype(np.float32), 0
        return self.level, {}

    def step(self, action):
        self.level, self.time = (self.level + action) / 2, self.time + 1
        is_up, reward = self.time == 20, -abs(float(self.level[0]) - 5)
        return self.level, reward, is_up and self.terminate, is_up and not self.terminate, {}


def hold(level):
    return 10 - level


class Nudge(gym.ActionWrapper):
    """Lets a policy move the valve by up to 1, from half open."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = gym.spaces.Box(-1, 1, (1,))

    def action(self, action):
        return 5 + action


class Reach(gym.Env):
    """Stands still, and pays `prize` at a goal. Its own goal is out of reach."""

    observation_space = gym.spaces.Dict(
        {key: gym.spaces.Box(0, 1, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = gym.spaces.Discrete(2)

    def __init__(self, prize=1):
        self.prize = prize
        self.seen = {key: np.float32([key == "desired_goal"]) for key in self.observation_space}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.seen, {}

    def step(self, action):
        self.time += 1
        return self.seen, 0.0, False, self.time == 5, {}

    def compute_reward(self, achieved, desired, info):
        return float(self.prize * (achieved == desired).all())


class Solver(Guess):
    """Turns an interrupt in its step into an error of its own, as solvers with callbacks do."""

    def step(self, action):
        try:
            return super().step(action)
        except KeyboardInterrupt:
            raise RuntimeError("the callback has failed") from None


def vector(**arguments):
    return gym.vector.SyncVectorEnv([lambda: Guess(**arguments)] * 3, autoreset_mode="SameStep")
