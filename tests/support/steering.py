"""Environments whose rewards show their arguments, and which count how often they are built."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

UNIT = spaces.Box(-1, 1, (1,), np.float32)
ZERO = np.zeros(1, np.float32)


class Paying(gym.Env):
    """Pays `pay` at each of five steps, and notes each build in a file."""

    observation_space = UNIT

    def __init__(self, pay=1, builds=None, choices=2):
        self.action_space, self.pay = spaces.Discrete(choices), checked(pay)
        if builds:
            with Path(builds).open("a") as file:
                print(os.getpid(), file=file)

    def reset(self, *, seed=None, options=None):
        self.left, self.paid = 5, self.pay
        return ZERO, {}

    def step(self, action):
        assert self.pay == self.paid, "the argument changed in mid-episode"
        self.left -= 1
        return ZERO, self.pay, not self.left, False, {}


class Hooked(Paying):
    def set_arguments(self, pay):
        self.pay = checked(pay)


class Choosing(Paying):
    """Pays 1 for the last action alone."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action == self.action_space.n - 1), *rest


class PayingGame(ParallelEnv):
    possible_agents = ("a", "b")

    def __init__(self, pay=1):
        self.pay = pay

    def observation_space(self, agent):
        return UNIT

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.left = [*self.possible_agents], 5
        return self._each(ZERO), self._each({})

    def step(self, actions):
        self.left -= 1
        self.agents = self.agents if self.left else []
        return tuple(map(self._each, (ZERO, self.pay, not self.left, False, {})))

    def _each(self, value):
        return dict.fromkeys(self.possible_agents, value)


def checked(pay):
    if pay < 0:
        raise ValueError("pay cannot be negative")
    return pay
