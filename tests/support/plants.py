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
        if unknown := faults.keys() - {"hang_after", "crash_after", "fail_in", "build"}:
            raise ValueError(f"unknown: {unknown}")
        time.sleep(faults.get("build", 0))
        self.length, self.shift, self.bonus, self.seconds, self.log = length, shift, bonus, step, log
        self.faults, self.steps, self.episodes = faults, 0, 0
        self.licence = licence and Path(licence)
        if licence:
            self.licence.touch(exist_ok=False)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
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
