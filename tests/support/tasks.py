"""Toy tasks for each kind of space. Most show one of two sides, and pay up to 1 for its answer."""

import socket
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def square(side, random, shape, axes):
    """Draw a bright patch at a random height, in the left or the right half of a noisy image."""
    image = random.integers(0, 60, shape).astype(np.uint8)
    place = [slice(None)] * len(shape)
    top, left = random.integers(shape[axes[0]] - 3), random.integers(3) + side * shape[axes[1]] // 2
    place[axes[0]], place[axes[1]] = slice(top, top + 3), slice(left, left + 3)
    image[tuple(place)] = 255
    return image


NOISE = spaces.Box(-1, 1, (2,), np.float32)
NESTED = [
    ("noise", NOISE),
    ("deep", spaces.Tuple([spaces.Discrete(3), spaces.Dict(side=spaces.MultiBinary(1))])),
]


def nested(side, random):
    return {"noise": random.uniform(-1, 1, 2), "deep": (random.integers(3), {"side": [side]})}


# A space, and how a side looks in it.
OBSERVATIONS = {
    "float64 matrix": (
        spaces.Box(-1, 1, (2, 2), np.float64),
        lambda side, random: [[random.random(), 0], [side, 0]],
    ),
    "float16 scalar": (spaces.Box(0, 1, (), np.float16), lambda side, random: float(side)),
    "int32": (spaces.Box(-500, 500, (2,), np.int32), lambda side, random: [random.integers(500), 7 * side]),
    "bool": (spaces.Box(0, 1, (2,), bool), lambda side, random: [random.random() < 0.5, side == 1]),
    "around 1e4": (
        spaces.Box(0, 2e4, (2,)),
        lambda side, random: 1e4 + random.normal(size=2) + [10 * side, 0],
    ),
    "around 1e-4": (NOISE, lambda side, random: 1e-4 * (random.normal(size=2) + np.array([10 * side, 0]))),
    "discrete": (spaces.Discrete(4, start=-2), lambda side, random: 2 * side + random.integers(2) - 2),
    "multi-discrete": (
        spaces.MultiDiscrete([3, 2], start=[0, 7]),
        lambda side, random: [random.integers(3), 7 + side],
    ),
    "multi-binary": (spaces.MultiBinary([1, 2]), lambda side, random: [[random.integers(2), side]]),
    "nested": (spaces.Dict(NESTED), nested),
    "nested, reordered": (spaces.Dict(NESTED[::-1]), lambda *given: dict(reversed(nested(*given).items()))),
    "image": (spaces.Box(0, 255, (12, 12, 3), np.uint8), lambda *given: square(*given, (12, 12, 3), (0, 1))),
    "image and number": (
        spaces.Dict(view=spaces.Box(0, 255, (2, 10, 12), np.uint8), noise=NOISE),
        lambda side, random: {
            "view": square(side, random, (2, 10, 12), (1, 2)),
            "noise": random.uniform(-1, 1, 2),
        },
    ),
}
# A space, and the answer to each side.
ACTIONS = {
    "discrete": (spaces.Discrete(3, start=-1), [-1, 1]),
    "multi-discrete": (
        spaces.MultiDiscrete([[3], [2]], np.int32, start=[[10], [0]]),
        [[[10], [1]], [[12], [0]]],
    ),
    "multi-binary": (spaces.MultiBinary(2), [[0, 1], [1, 0]]),
    "float64 matrix": (spaces.Box(10, 20, (2, 1), np.float64), [[[12], [18]], [[18], [12]]]),
    "float16 scalar": (spaces.Box(-0.3, 0.1, (), np.float16), [-0.25, 0.05]),
    "unbounded": (spaces.Box(-np.inf, np.inf, (1,)), [[-1], [1]]),
}


class Sides(gym.Env):
    def __init__(self, observation="discrete", action="discrete", reward_scale=1.0, render_mode=None):
        self.observation_space, self.show = OBSERVATIONS[observation]
        self.action_space, self.answers = ACTIONS[action]
        self.reward_scale, self.render_mode = reward_scale, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.show(self.side, self.np_random), {}

    def step(self, action):
        space, answer = self.action_space, np.array(self.answers[self.side])
        assert space.contains(action), action
        assert isinstance(action, int) or action.dtype == space.dtype
        if isinstance(space, spaces.Box):
            apart = np.abs(np.subtract(*np.array(self.answers)))
            reward = 1 - np.minimum(np.abs(action - answer) / apart, 1).mean()
        else:
            reward = np.float32(np.all(action == answer))
        info = {"is_success": reward > 0.8, "room": {"heat": 20 + self.side}, "name": "text"}
        return self.show(1 - self.side, self.np_random), reward * self.reward_scale, np.True_, False, info

    def render(self):
        return square(self.side, np.random.default_rng(0), (33, 47, 3), (0, 1))


class ReusesItsArray(Sides):
    """After the step its array shows the other side, so a recording without a copy teaches the opposite."""

    def __init__(self):
        super().__init__("float64 matrix")
        array, show = np.zeros((2, 2)), self.show

        def show_in_place(*given):
            array[:] = show(*given)
            return array

        self.show = show_in_place


class Doors(gym.Env):
    """Door k pays k / 3, and three of five are open. A closed one is an error. The best mean is 7/6."""

    action_space = spaces.Discrete(5)

    def __init__(self, where):
        self.where = where
        self.observation_space = spaces.Discrete(1)
        if where == "observation":
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(5))
        if where == "method":
            self.action_masks = lambda: self.open.astype(bool).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.open = self.np_random.permutation(np.int8([1, 1, 1, 0, 0]))
        self.seen = {"action_mask": self.open} if self.where == "observation" else 0
        return self.seen, {"action_mask": self.open} if self.where == "info" else {}

    def step(self, action):
        assert self.open[action], "a closed door was picked"
        return self.seen, action / 3, True, False, {}


class Building(Sides):
    """Like an outside program, it allows one instance in a process, and needs its own port and folder.

    Its constructor returns once the log names `together` instances, so those are all alive at once.
    """

    built = False

    def __init__(self, index, port, files, log, together=1):
        assert not Building.built, "a second instance in one process"
        Building.built = True
        super().__init__()
        self.server = socket.create_server(("127.0.0.1", port))
        Path(files).touch(exist_ok=False)
        with Path(log).open("a") as file:
            print(index, port, files, file=file)
        while len(Path(log).read_text().splitlines()) < together:
            time.sleep(0.02)


class Doubled(gym.RewardWrapper):
    def __init__(self, env, times=2):
        super().__init__(env)
        self.times = times

    def reward(self, reward):
        return self.times * reward


class TurnsRound(Sides):
    """Its rewards change their sign once a file exists, although no code or setting has changed."""

    def __init__(self, file, **arguments):
        super().__init__(reward_scale=-1.0 if Path(file).exists() else 1.0, **arguments)
