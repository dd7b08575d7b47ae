"""Environments that stand for slow simulators, and that write down each step that they take."""

import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Late(gym.Env):
    """The first of eight actions is paid at the last step, and only the time is seen. Best 1, chance 0.5."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(2)

    def __init__(self, ms=0):
        self.seconds = ms / 1000

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return 0, {}

    def step(self, action):
        time.sleep(self.seconds)
        self.actions.append(action)
        done = len(self.actions) == 8
        return len(self.actions), float(self.actions[0] * done), done, False, {}


class Logged(gym.Env):
    """Adds a byte to the file `steps` at the end of each step. It pays 1, and reports `a` and `b`.

    Its step number `stall_at` creates the file `stalled`, and lasts until the file `go` exists.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, length=10, seconds=0.0, width=1, stall_at=None):
        self.length, self.seconds, self.stall_at = length, seconds, stall_at
        self.observation_space, self.total = spaces.Box(0, 1, (width,)), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        return self.np_random.random(self.observation_space.shape, np.float32)

    def step(self, action):
        self.t, self.total = self.t + 1, self.total + 1
        while self.total == self.stall_at and not Path("go").exists():
            Path("stalled").touch()
            time.sleep(0.01)
        time.sleep(self.seconds)
        with Path("steps").open("ab") as file:
            file.write(b".")
        return self.observe(), 1.0, self.t == self.length, False, {"a": 1.0, "b": 2.0}


class SlowResets(Logged):
    """Its first reset takes 0.6 s. Its second creates the file `stalled`, and hangs."""

    def reset(self, *, seed=None, options=None):
        if self.total:
            Path("stalled").touch()
        time.sleep(300 if self.total else 0.6)
        return super().reset(seed=seed)
