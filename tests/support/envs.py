"""Toy tasks with known answers, and environments that misbehave."""

import ctypes
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

UNIT = spaces.Box(-1, 1, (1,), np.float32)


class StayOrQuit(gym.Env):
    """Staying pays 1 and is truncated; quitting pays 3 and terminates.

    With γ = 0.9, staying is worth 10 if truncation bootstraps, and 1 if it does not.
    """

    observation_space = UNIT

    def __init__(self, continuous=False):
        self.action_space = UNIT if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        stay = bool(np.sum(action) > 0)
        return np.ones(1, np.float32), 1.0 if stay else 3.0, not stay, stay, {}


class Counter(gym.Env):
    """Observes its step and its episode in one array that it reuses. Episodes pay 1 a step."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, delay=0.0):
        self.length, self.delay = length, delay
        self.state = np.array([0.0, -1.0])

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0, self.state[1] + 1
        return self.state, {}

    def step(self, action):
        if self.delay:
            time.sleep(self.delay)
        self.state[0] += 1
        ended, odd = self.state[0] == self.length, self.state[1] % 2 == 1
        return self.state, 1.0, ended and odd, ended and not odd, {}


class Match(gym.Env):
    """Shows a side, and pays up to 1 for the action that belongs to it. Episodes have one step."""

    observation_space = spaces.Dict({"side": spaces.Discrete(2, start=5), "noise": UNIT})

    def __init__(self, kind):
        self.action_space, self.answers = {
            "discrete": (spaces.Discrete(3, start=-1), [-1, 1]),
            "multi": (spaces.MultiDiscrete([3, 2], start=[10, 0]), [[10, 1], [12, 0]]),
            "box": (
                spaces.Box(np.array([10.0, -1]), np.array([20.0, 1]), dtype=np.float64),
                [[12, 0.5], [18, -0.5]],
            ),
        }[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.observe(), {}

    def observe(self):
        return {"noise": self.np_random.uniform(-1, 1, 1), "side": self.side + 5}

    def step(self, action):
        assert self.action_space.contains(action), action
        answer, space = np.array(self.answers[self.side]), self.action_space
        if isinstance(space, spaces.Box):
            reward = 1 - 2 * np.abs((action - answer) / (space.high - space.low)).mean()
        else:
            reward = float(np.all(action == answer))
        return self.observe(), reward, True, False, {}


class CostlyMatch(Match):
    """The action that pays has a `cost` of 1, and the others are free."""

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        return observation, reward, *ends, {"cost": reward}


class Chatty(Counter):
    def step(self, action):
        if self.state.sum() == 0:
            print("from Python")
            os.write(1, b"from C\n")
        return super().step(action)


class Raises(Counter):
    def step(self, action):
        raise RuntimeError("the boiler burst")


class NotANumber(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float("nan"), *rest


class OldStyle(Counter):
    def step(self, action):
        return self.state, 1.0, False, {}


class WithProgram(Counter):
    """Starts an outside program, and never ends it."""

    def __init__(self, pid_file, **arguments):
        super().__init__(**arguments)
        self.program = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
        with Path(pid_file).open("a") as file:
            print(self.program.pid, file=file)


class Fails(WithProgram):
    """Fails in one of its methods: once in all, or always. A file remembers, since processes do not."""

    def __init__(self, how, where, always=False):
        super().__init__("pids")
        self.how, self.where, self.always = how, where, always
        self.fail("build")

    def reset(self, *, seed=None, options=None):
        self.fail("reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.fail("step")
        return super().step(action)

    def close(self):
        Path("closed").touch()

    def fail(self, where):
        if where != self.where or (Path("failed").exists() and not self.always):
            return
        Path("failed").touch()
        if self.how == "raises":
            raise RuntimeError("the boiler burst")
        if self.how == "exits":
            sys.exit(3)
        if self.how == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        ctypes.PyDLL(None).sleep(300)  # hangs in C, and keeps the interpreter's lock


class WaitsInReset(Counter):
    """Its second reset lasts until the file `go` exists."""

    def reset(self, *, seed=None, options=None):
        while self.state[1] == 0 and not Path("go").exists():
            Path("waiting").touch()
            time.sleep(0.02)
        return super().reset(seed=seed)


class Leaks(Counter):
    def reset(self, *, seed=None, options=None):
        with Path("resets").open("a") as file:
            print(os.getpid(), file=file)
        return super().reset(seed=seed)


class Wide(Counter):
    """Observes 5 MB of noise, which does not compress."""

    observation_space = spaces.Box(0, 1, (1_250_000,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1_250_000, np.float32), {}

    def step(self, action):
        return self.np_random.random(1_250_000, np.float32), *super().step(action)[1:]


class EndsInNotANumber(Counter):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation * (np.nan if terminated or truncated else 1), reward, terminated, truncated, info


class Glitches(Counter):
    """Once in all, in its third episode, returns an observation that is too short."""

    def step(self, action):
        observation, *rest = super().step(action)
        if observation[1] == 2 and not Path("failed").exists():
            Path("failed").touch()
            return observation[:1], *rest
        return observation, *rest


class DrawsGlobally(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, random.random() + np.random.random(), *rest


def sinking_cartpole():
    """Once the file `sunk` exists no policy scores over 4, although no code or setting has changed."""
    return gym.make("CartPole-v1", max_episode_steps=4 if Path("sunk").exists() else 500)
