"""Environments, controllers and reward functions for the tests of earlier data."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

SIDES = spaces.Box(-1, 1, (1,), np.float32)


class Guess(gym.Env):
    """Shows a side at each of five steps, and pays for naming it. `info` says whether that was done."""

    observation_space = SIDES

    def __init__(self, continuous=False, pay=1.0):
        self.action_space, self.pay = SIDES if continuous else spaces.Discrete(2), pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        right = bool(np.sum(action) > 0) == bool(self.side > 0)
        self.steps += 1
        info = {"is_success": right, "score": {"right": float(right)}}
        return self.show(), self.pay * right, self.steps == 5, False, info

    def show(self):
        self.side = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1)
        return np.float32([self.side])


class Nested(Guess):
    observation_space = spaces.Dict(
        side=SIDES, rest=spaces.Tuple([spaces.Discrete(6), spaces.Box(0, 255, (32, 32, 3), np.uint8)])
    )

    def show(self):
        picture = self.np_random.integers(256, size=(32, 32, 3), dtype=np.uint8)
        return {"side": super().show(), "rest": (self.steps, picture)}


class Pair(ParallelEnv):
    """Two agents, each in a `Guess` of its own."""

    possible_agents = ("left", "right")

    def __init__(self):
        self.games = {agent: Guess() for agent in self.possible_agents}

    def observation_space(self, agent):
        return SIDES

    def action_space(self, agent):
        return self.games[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.games)
        return {agent: game.reset(seed=seed)[0] for agent, game in self.games.items()}, {}

    def step(self, actions):
        results = [self.games[agent].step(actions[agent]) for agent in self.games]
        self.agents = [] if results[0][2] else self.agents
        return tuple(dict(zip(self.games, part, strict=True)) for part in zip(*results, strict=True))


def right(observation):
    return int(observation[0] > 0)


def wrong(observation):
    return 1 - right(observation)


def steer(observation):
    return 0.8 * np.sign(observation)


class RightAtFirst:
    """Is right in the first two steps of an episode."""

    def reset(self):
        self.steps = 0

    def act(self, observation):
        self.steps += 1
        return right(observation) if self.steps <= 2 else wrong(observation)


def pays_for_mistakes(observation, action, next_observation, info):
    assert info["score"]["right"] == info["score.right"] == (action == right(observation))
    return 1 - info["score"]["right"]
