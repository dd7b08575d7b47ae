"""Environments with the habits and the mistakes that real ones have."""

import ctypes
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

from thrust_rl_simulator.envs.vectorized import as_vector_env


class Lamps(gym.Env):
    """One of three lamps is lit, and naming it pays. An episode has 10 steps, so chance gets 3.3."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Discrete(3)

    def __init__(self, worth=1.0):
        self.worth = worth

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 10
        return self._light(), {}

    def step(self, action):
        reward, self.left = self.worth * self.score(action), self.left - 1
        return self._light(), reward, False, self.left == 0, {}

    def score(self, action):
        return float(action == self.lit)

    def shown(self, lamps):
        return lamps

    def _light(self):
        self.lit = int(self.np_random.integers(3))
        return self.shown(np.float32(np.arange(3) == self.lit))


class Dimmed(Lamps):
    observation_space = spaces.Box(0, 255, (3,), np.uint8)

    def shown(self, lamps):
        return lamps / 2


class Overflowing(Dimmed):
    def shown(self, lamps):
        return 256 * lamps.astype(int)


class Transposed(Lamps):
    observation_space = spaces.Box(0, 1, (2, 3))

    def shown(self, lamps):
        return np.column_stack([lamps, lamps])


class Column(Lamps):
    """Its observation has another dtype and one more axis than its space, which loses nothing."""

    observation_space = spaces.Box(0, 1, (3,), np.int8)

    def shown(self, lamps):
        return lamps[:, None].tolist()


class Timestamped(Lamps):
    observation_space = spaces.Box(0, np.inf, (3,), np.float64)

    def shown(self, lamps):
        return 1.7e9 + lamps.astype(float)


class Dark(Lamps):
    def shown(self, lamps):
        return 0 * lamps


class Glitching(Lamps):
    """One reading in 50 is a code for no value."""

    def shown(self, lamps):
        return np.where(self.np_random.random(3) < 0.02, np.float32(-1e9), lamps)


class Grid(Lamps):
    """The lamps are rows of a picture, whose bytes are 0 or 1."""

    observation_space = spaces.Box(0, 255, (9, 9), np.uint8)

    def shown(self, lamps):
        return np.outer(lamps.repeat(3), np.arange(9) == 4).astype(np.uint8)


class Dial(Lamps):
    """The best action is -0.5, 0 or 0.5, within bounds of ±200."""

    action_space = spaces.Box(-200, 200, (1,))

    def score(self, action):
        return max(-1.0, 1 - abs(float(action[0]) - self.lit / 2 + 0.5))


class Fuses(Lamps):
    """Its mask is meant to say which switches may be on."""

    action_space = spaces.MultiBinary(2)

    def __init__(self, dtype="bool", factor=1):
        super().__init__()
        self.flags = factor * np.array([1, 0]) if factor > 1 else np.array([1, 0], dtype)

    def action_masks(self):
        return self.flags

    def score(self, action):
        return float(action[0] == self.lit % 2)


class Guarded(Lamps):
    """Its observation has a mask, which bars one of the wrong lamps."""

    observation_space = spaces.Dict(lamps=Lamps.observation_space, action_mask=spaces.MultiBinary(3))

    def shown(self, lamps):
        return {"lamps": lamps, "action_mask": np.int8(1 - np.roll(lamps, 1))}


class Captioned(Lamps):
    observation_space = spaces.Dict(lamps=Lamps.observation_space, caption=spaces.Text(9))

    def shown(self, lamps):
        return {"lamps": lamps, "caption": "lamps"}


class Forking(Lamps):
    """Forks a helper, which `close` ends before it writes a file."""

    def __init__(self, file):
        super().__init__()
        self.file = Path(file)
        self.helper = multiprocessing.get_context("fork").Process(target=signal.pause)
        self.helper.start()

    def close(self):
        self.helper.terminate()
        self.helper.join()
        self.file.write_text(str(self.helper.exitcode))


class BadClose(Lamps):
    def __init__(self, hangs=False):
        super().__init__()
        self.hangs = hangs

    def close(self):
        while self.hangs:
            signal.pause()
        raise OSError("the licence server is gone")


class Remote(Lamps):
    """Keeps the steps that are left in a file, as a client of an outside simulator would."""

    def __init__(self, file):
        super().__init__()
        self.file = Path(file)

    @property
    def left(self):
        return int(self.file.read_text())

    @left.setter
    def left(self, steps):
        self.file.write_text(str(steps))


class Licensed(Lamps):
    """Only one copy may exist at a time."""

    def __init__(self, file):
        super().__init__()
        self.file = Path(file)
        self.file.touch(exist_ok=False)

    def close(self):
        self.file.unlink()


class Chatty(Lamps):
    def __init__(self, fails=False):
        super().__init__()
        self.fails = fails

    def score(self, action):
        print("vehicle teleported")
        os.write(2, b"\x1b[31mcollision\xff\n")
        if self.fails:
            raise RuntimeError("\x1b]0;jam\x07")
        return super().score(action)


class Frozen(Lamps):
    """Writes its process's id, and then holds the GIL for ever in a step."""

    def __init__(self, file):
        super().__init__()
        self.file = Path(file)

    def score(self, action):
        self.file.write_text(str(os.getpid()))
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ctypes.PyDLL(None).sleep(600)


class ReadsFlags(Lamps):
    def reset(self, *, seed=None, options=None):
        assert sys.argv[1:] == []
        return super().reset(seed=seed)


class Alternating(gym.Env):
    """Pays for changing the action, and shows nothing. Any greedy policy gets 0, and a random one 10."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return 0, {}

    def step(self, action):
        self.actions.append(action)
        return 0, float(len({*self.actions[-2:]}) - 1), len(self.actions) == 21, False, {}


class Steps(gym.Env):
    """Counts its steps, and bars the action of that parity. Odd lengths terminate, and even ones truncate."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def action_masks(self):
        return np.arange(2) != self.time % 2

    def step(self, action):
        assert self.action_masks()[action]
        self.time += 1
        ends, is_odd = self.time == self.length, self.length % 2 == 1
        return np.float32([self.time]), 1.0, ends and is_odd, ends and not is_odd, {"time": self.time}


class PlainVecEnv:
    """Copies of `Steps`, under the conventions of Stable-Baselines3's `VecEnv`."""

    observation_space, action_space = Steps.observation_space, Steps.action_space

    def __init__(self, lengths):
        self.copies, self.num_envs = [Steps(length) for length in lengths], len(lengths)

    def has_attr(self, name):
        return hasattr(Steps, name)

    def env_method(self, name):
        return [getattr(env, name)() for env in self.copies]

    def reset(self):
        return np.array([env.reset()[0] for env in self.copies])

    def step(self, actions):
        self.actions = actions
        return self.step_wait()

    def step_wait(self):
        rows = []
        for env, action in zip(self.copies, self.actions, strict=True):
            observation, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                info |= {"terminal_observation": observation, "TimeLimit.truncated": truncated}
                observation = env.reset()[0]
            rows.append((observation, reward, terminated or truncated, info))
        *columns, infos = zip(*rows, strict=True)
        return *map(np.array, columns), infos

    def close(self):
        self.copies = []


def vectorized(mode):
    """Return two copies of `Steps`, in one of Gymnasium's modes or as a `VecEnv`."""
    if mode == "VecEnv":
        return PlainVecEnv([3, 4])
    return gym.vector.SyncVectorEnv([lambda: Steps(3), lambda: Steps(4)], autoreset_mode=mode)


class Duo(ParallelEnv):
    """Two agents and 4 steps. `action_masks` bars each one's own index, in one of several forms."""

    possible_agents: ClassVar = ["left", "right"]

    def __init__(self, form="dict", pays_late=False):
        masks = {agent: np.arange(3) != index for index, agent in enumerate(self.possible_agents)}
        forms = {"dict": lambda: masks, "argument": lambda agent: masks[agent], "one": lambda: [0, 0, 1]}
        self.action_masks, self.pays_late = forms[form], pays_late

    def observation_space(self, agent):
        return spaces.Discrete(5)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        assert all(action != self.possible_agents.index(agent) for agent, action in actions.items())
        self.time += 1
        done = {agent: self.time == (2 if agent == "left" else 4) for agent in actions}
        self.agents = [agent for agent in actions if not done[agent]]
        paid = self.possible_agents if self.pays_late else actions
        return dict.fromkeys(actions, self.time), dict.fromkeys(paid, 1.0), done, {}, {}


class Turns(AECEnv):
    """Two agents move three times each, and a move pays its mover 1."""

    metadata: ClassVar = {}
    render_mode = None
    possible_agents: ClassVar = ["left", "right"]

    def __init__(self, sums=True, clears=True):
        self.sums, self.clears = sums, clears

    def observation_space(self, agent):
        return spaces.Discrete(7)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.time

    def action_masks(self):
        return [self.agent_selection == "left", self.agent_selection == "right"]

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = list(self.possible_agents), "left", 0
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        assert self.action_masks()[action]
        self.time += 1
        self.rewards = {agent: float(agent == mover) for agent in self.agents}
        self._cumulative_rewards[mover] *= not self.clears
        if self.sums:
            self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, self.time == 6)
        self.agent_selection = self.possible_agents[self.time % 2]
        return None


def turns_in_parallel():
    return turn_based_aec_to_parallel(Turns())


def negated(envs):
    return gym.wrappers.vector.TransformObservation(as_vector_env(envs), np.negative)
