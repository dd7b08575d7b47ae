"""Environments with several agents."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Signal(ParallelEnv):
    """A seer sees a side and says a word. A doer hears it, and both get 1 if it then picks the side."""

    possible_agents: ClassVar = ["doer", "seer"]

    def observation_space(self, agent):
        return spaces.Discrete(2) if agent == "seer" else spaces.Box(0, 1, (3,))

    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "seer" else 2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.side, self.spoken = list(self.possible_agents), int(self.random.integers(2)), False
        return {"seer": self.side, "doer": np.zeros(3)}, {}

    def step(self, actions):
        done, self.spoken = self.spoken, True
        reward = float(done and actions["doer"] == self.side)
        everyone, self.agents = self.agents, [] if done else self.agents
        observations = {"seer": self.side, "doer": np.eye(3)[actions["seer"]]}
        return observations, dict.fromkeys(everyone, reward), dict.fromkeys(everyone, done), {}, {}


class Shifts(ParallelEnv):
    """Worker k is there for the steps k, k + 1 and k + 2, sees the time, and gets it as its reward.

    It lists no possible agents. Even workers are terminated, and odd ones truncated.
    """

    def observation_space(self, agent):
        return spaces.Box(0, 10, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, [0]
        return {0: [0]}, {0: {}}

    def step(self, actions):
        assert sorted(actions) == self.agents
        acted, self.time = self.agents, self.time + 1
        self.agents = [k for k in range(4) if k <= self.time < k + 3]
        gone = [k for k in acted if k not in self.agents]
        return (
            {k: [self.time] for k in {*acted, *self.agents}},
            dict.fromkeys(acted, self.time),
            {k: k % 2 == 0 for k in gone},
            {k: k % 2 == 1 for k in gone},
            {},
        )


class Teams(ParallelEnv):
    """Each member's action is a point for its team, and against the other."""

    possible_agents: ClassVar = ["red_0", "red_1", "blue_0", "blue_1"]

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        signs = {agent: 1 if agent.startswith("red") else -1 for agent in self.agents}
        lead, self.agents = sum(signs[agent] * action for agent, action in actions.items()), []
        return {}, {agent: sign * lead for agent, sign in signs.items()}, dict.fromkeys(signs, True), {}, {}


class Untidy(Teams):
    """It gives no infos, and keeps an agent that is done. Every other episode breaks down."""

    episodes = 0

    def reset(self, seed=None, options=None):
        self.time, self.episodes = 0, self.episodes + 1
        return super().reset()[0], None

    def step(self, actions):
        if self.episodes % 2:
            return None, None, None, None, {"red_0": {"abandon_episode": True}}
        self.time += 1
        done = {"red_0": True} if self.time == 1 else dict.fromkeys(actions, self.time == 3)
        return dict.fromkeys(actions, 0), dict.fromkeys(actions, 1), done, {}, None


class OneBoard(AECEnv):
    """Each agent moves once. All see one array, which is wiped when an agent leaves."""

    possible_agents: ClassVar = ["a", "b"]

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.board, self.moves = ["a", "b"], "a", np.zeros(1), 0

    def last(self):
        self.board[0] = self.moves
        return self.board, 0, self.moves == 2, False, {}

    def step(self, action):
        self.agent_selection = "b" if self.agent_selection == "a" else "a"
        if action is None:
            self.board[0], self.agents = 0, self.agents[1:]
        else:
            self.moves += 1
