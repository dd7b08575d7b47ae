"""Stepping copies of an environment that has several agents."""

import numpy as np

from thrust_rl_core.rollout.agent_runner import ActionChooser, AgentRunner, Pools, Roles, Snapshots
from thrust_rl_core.rollout.windows import FragmentOutput
from thrust_rl_simulator.rollout.single_agent import Collector
from thrust_rl_simulator.rollout.time_steps import TimeStepSource


class MultiAgentCollector(Collector):
    def __init__(
        self, source: TimeStepSource, roles: Roles, output: FragmentOutput, random: np.random.Generator
    ) -> None:
        self._source = source
        self._agents, self._chooser = AgentRunner(roles, output, random), ActionChooser(random)

    def reset_ended(self, opponents: Pools) -> None:
        self._agents.past_opponent_share = self.past_opponent_share
        self._agents.observe(self._source.reset_ended(), opponents)

    def step(self, snapshots: Snapshots) -> int:
        agents, source = self._agents, self._source
        actions = self._chooser.choose([agents], snapshots)[agents]
        cost = sum(map(agents.learns, actions))
        agents.observe(source.step(actions), {})
        self.resets_next, self.most_episodes = bool(source.ended), max(source.episodes)
        return cost

    def flush(self) -> None:
        self._agents.flush()

    def forget_steps(self, restart: bool) -> None:
        self._agents.forget_steps(restart)
        if restart:
            self._source.restart()
