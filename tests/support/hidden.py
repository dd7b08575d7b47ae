"""Tasks that hide part of their state from the actor, and one that takes a mode with an amount."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


def without_velocities():
    env = gym.make("CartPole-v1")
    space = spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[::2], space)


class Cue(gym.Env):
    """Shows a side once, and `delay` steps later pays 1 for naming it. Chance is 0.5."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, delay=20, continuous=False):
        self.delay = delay
        self.action_space = spaces.Box(-1, 1, ()) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.side = 0, int(self.np_random.integers(2))
        return np.float32([2 * self.side - 1, 0]), {}

    def step(self, action):
        self.time += 1
        done = self.time > self.delay
        reward = float(done and (action > 0) == self.side)
        return np.float32([0, self.time == self.delay]), reward, done, False, {}


class Cues(ParallelEnv):
    """Two agents, each with a `Cue` of its own. They share a policy, and must not share its memory."""

    possible_agents: ClassVar = ["first", "second"]

    def __init__(self, delay=2):
        self.cues = {agent: Cue(delay) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.cues[agent].observation_space

    def action_space(self, agent):
        return self.cues[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [None, None] if seed is None else [2 * seed, 2 * seed + 1]
        return {
            agent: self.cues[agent].reset(seed=each)[0]
            for agent, each in zip(self.agents, seeds, strict=True)
        }, {}

    def step(self, actions):
        results = [self.cues[agent].step(actions[agent]) for agent in self.agents]
        columns = tuple(dict(zip(self.agents, each, strict=True)) for each in zip(*results, strict=True))
        self.agents = [agent for agent in self.agents if not columns[2][agent]]
        return columns


class Gears(gym.Env):
    """Shows a speed from 0 to 3, and pays up to 1 at each of 5 steps, so the best return is 5.

    The best gear is the speed's whole part, and the best throttle is 10 times the rest. A wrong gear pays
    half as much, and only for another throttle.
    """

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Dict(gear=spaces.Discrete(3, start=1), throttle=spaces.Box(0, 10, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.speed = 0, self.np_random.uniform(0, 3)
        return np.float32([self.speed]), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        gear, rest = divmod(self.speed, 1)
        worth, best = (1, rest) if action["gear"] == 1 + gear else (0.5, 1 - rest)
        reward = worth * (1 - (action["throttle"][0] / 10 - best) ** 2)
        self.time, self.speed = self.time + 1, self.np_random.uniform(0, 3)
        return np.float32([self.speed]), reward, self.time == 5, False, {}


class Panel(gym.Env):
    """Has every kind of action, nested, with masks that it enforces. There is little to learn."""

    observation_space = spaces.Dict(level=spaces.Box(-5, 5, (2,)), light=spaces.Discrete(3))

    def __init__(self, continuous=True):
        knobs = [spaces.MultiBinary(2), spaces.Box(-1, 1, (2,), np.int8)]
        knobs += [spaces.Box(2, 6, (2, 1), np.float64)] * continuous
        self.action_space = spaces.Dict(mode=spaces.Discrete(3, start=-1), knobs=spaces.Tuple(knobs))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(1, 16))
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.open[action["mode"] + 1], "a closed mode was picked"
        self.left -= 1
        observation, info = self._observe()
        ends, terminates = self.left == 0, observation["light"] > 0
        return observation, float(action["mode"]), ends and terminates, ends and not terminates, info

    def _observe(self):
        random = self.np_random
        self.open = random.permutation(np.int8([1, 1, 0]))
        observation = {"level": random.uniform(-5, 5, 2).astype("f"), "light": int(random.integers(3))}
        return observation, {"action_mask": {"mode": self.open}}


class Market(ParallelEnv):
    """Each trader sees a side, and earns 1 for naming it, on top of a large tide that only the state shows.

    A critic that sees the tide can take it out of the advantages.
    """

    possible_agents: ClassVar = ["trader_0", "trader_1"]

    def __init__(self, sides=8, tide=50.0):
        self.sides, self.size = sides, tide

    def observation_space(self, agent):
        return spaces.Discrete(self.sides)

    def action_space(self, agent):
        return spaces.Discrete(self.sides)

    def state(self):
        return np.float32([self.tide])

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.tide = list(self.possible_agents), self.random.choice([-self.size, self.size])
        self.seen = {agent: int(self.random.integers(self.sides)) for agent in self.agents}
        return self.seen, {}

    def step(self, actions):
        self.agents = []
        infos = {agent: {"is_success": actions[agent] == side} for agent, side in self.seen.items()}
        rewards = {agent: self.tide + info["is_success"] for agent, info in infos.items()}
        return self.seen, rewards, dict.fromkeys(actions, True), {}, infos


class Stall(gym.Env):
    """One trader of a `Market`, whose observation has the tide as a key."""

    observation_space = spaces.Dict(side=spaces.Discrete(4), tide=spaces.Box(-50, 50, (1,)))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {
            "side": int(self.np_random.integers(4)),
            "tide": self.np_random.choice(np.float32([-50, 50]), 1),
        }
        return self.seen, {}

    def step(self, action):
        is_right = action == self.seen["side"]
        return self.seen, self.seen["tide"][0] + is_right, True, False, {"is_success": is_right}
