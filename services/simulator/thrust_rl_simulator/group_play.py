"""Stepping copies of an environment that has several agents."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from thrust_rl_core.masks import flat_mask
from thrust_rl_core.policy import Policy
from thrust_rl_core.roles import policy_of, sides
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_core.spaces import Spaces
from thrust_rl_core.v1.learner_pb2 import Welcome
from thrust_rl_simulator.calls import copy_seeds
from thrust_rl_simulator.games import Events, Game, Turn, game_of
from thrust_rl_simulator.infos import InfoMeter
from thrust_rl_simulator.loading import Env, close
from thrust_rl_simulator.outlet import Outlet
from thrust_rl_simulator.play import Play, Pools, Snapshots
from thrust_rl_simulator.pulse import Phase, Pulse
from thrust_rl_simulator.tracks import Choice, Tracks


@dataclass
class _Table:
    """One copy."""

    copy: int
    game: Game
    seed: int | None
    episodes: int = 0
    turns: dict[str, Turn] = field(default_factory=dict)  # empty when it needs a reset
    stand_ins: dict[str, Snapshot] = field(default_factory=dict)  # past snapshots, by agent


class GroupPlay(Play):
    def __init__(
        self,
        envs: list[Env],
        agents: dict[str, Spaces],
        welcome: Welcome,
        pulse: Pulse,
        outlet: Outlet,
        meter: InfoMeter,
        random: np.random.Generator,
    ) -> None:
        super().__init__(outlet, meter, random)
        self._agents, self._pulse = list(agents), pulse
        roles = tuple((role.pattern, role.policy_id) for role in welcome.roles)
        self._policy_of = lru_cache(10_000)(lambda agent: policy_of(agent, roles))
        self._spaces = {self._policy_of(agent): spaces for agent, spaces in agents.items()}
        self._policies: dict[Snapshot, Policy] = {}
        seeds = copy_seeds(welcome.seed, len(envs))
        self._tables = [_Table(copy, game_of(env), seeds[copy]) for copy, env in enumerate(envs)]
        self._tracks = Tracks()

    def step(self, snapshots: Snapshots, opponents: Pools) -> int:
        for table in self._tables:
            if not table.turns:
                self._pulse.enter(Phase.RESET)
                table.stand_ins = self._draw_stand_ins(opponents)
                self._apply(table, table.game.reset(table.seed))
                table.seed = None
        start = time.perf_counter()
        waiting: dict[Snapshot, list[tuple[_Table, str]]] = defaultdict(list)
        for table in self._tables:
            for agent in table.turns:
                waiting[table.stand_ins.get(agent) or snapshots[self._policy_of(agent)]].append(
                    (table, agent)
                )
        self._policies = {
            each: self._policy(each)
            for each in {*waiting, *snapshots.values()}
            if each.policy_id in self._spaces
        }
        actions: dict[int, dict[str, Any]] = defaultdict(dict)
        for snapshot, seats in waiting.items():
            for (table, agent), action in zip(seats, self._choose(snapshot, seats), strict=True):
                actions[table.copy][agent] = action
        cost = sum(agent not in table.stand_ins for seats in waiting.values() for table, agent in seats)
        for copy, chosen in actions.items():
            self._pulse.enter(Phase.STEP)
            self._apply(self._tables[copy], self._tables[copy].game.step(chosen))
        self.stepping_seconds += time.perf_counter() - start
        self.resets_next = not all(table.turns for table in self._tables)
        return cost

    def flush(self) -> None:
        for haul in self._tracks.cut():
            self._outlet.push(haul)

    def forget_steps(self, restart: bool) -> None:
        self._tracks.forget_steps()
        for table in self._tables if restart else ():
            self._tracks.abandon(table.copy)
            table.turns = {}

    def close(self) -> None:
        for table in self._tables:
            self._pulse.enter(Phase.CLOSE)
            close(table.game.env)

    def _policy(self, snapshot: Snapshot) -> Policy:
        return self._policies.get(snapshot) or Policy(
            snapshot, self._spaces[snapshot.policy_id], self._random
        )

    def _draw_stand_ins(self, opponents: Pools) -> dict[str, Snapshot]:
        """For some episodes, pick one side to learn, and give every other seat to a past snapshot."""
        share = self.past_opponent_share
        if not (share and any(opponents.values()) and self._random.random() < share):
            return {}
        side_of = sides(self._agents, self._policy_of)
        learning = side_of[self._agents[self._random.integers(len(self._agents))]]
        past = {name: pool[int(self._random.integers(len(pool)))] for name, pool in opponents.items() if pool}
        others = (agent for agent, side in side_of.items() if side != learning)
        return {agent: past[self._policy_of(agent)] for agent in others if self._policy_of(agent) in past}

    def _choose(self, snapshot: Snapshot, seats: list[tuple[_Table, str]]) -> list[Any]:
        """Decide for all who follow one snapshot at once, and record the choices of those who learn."""
        policy = self._policies[snapshot]
        space, turns = policy.spaces.action, [table.turns[agent] for table, agent in seats]
        observations = [policy.spaces.observation.split(turn.observation) for turn in turns]
        masks, stacked = [flat_mask(turn.mask, space) for turn in turns], None
        if any(mask is not None for mask in masks):
            stacked = np.array(
                [np.ones(sum(space.choices), bool) if mask is None else mask for mask in masks]
            )
        leaves = [np.array(leaf) for leaf in zip(*observations, strict=True)]
        actions, log_probs = policy.decide(leaves, masks=stacked)
        for index, (table, agent) in enumerate(seats):
            if agent not in table.stand_ins:
                choice = Choice(
                    observations[index], masks[index], actions[index], log_probs[index], snapshot.version
                )
                self._tracks.act((table.copy, agent), snapshot.policy_id, choice)
        members = space.for_environment(actions)
        return [space.member(members, index) for index in range(len(seats))]

    def _apply(self, table: _Table, events: Events) -> None:
        table.turns = {} if events.abandoned else events.turns
        if not events.abandoned:
            infos = {
                agent: self._meter.read(info)
                for agent, info in events.infos.items()
                if agent not in table.stand_ins
            }
            for agent, amount in events.rewards.items():
                if agent not in table.stand_ins:
                    self._tracks.reward((table.copy, agent), self._policy_of(agent), amount)
            for agent, (observation, terminated) in events.endings.items():
                space = self._spaces[self._policy_of(agent)].observation
                leaves = None if observation is None else space.split(observation)
                self._tracks.end((table.copy, agent), leaves, terminated, infos.get(agent, {}))
        if table.turns:
            return
        self._tracks.abandon(table.copy)  # after an ordinary end, only agents that never acted are left
        if events.abandoned:
            self.flush()
            self._outlet.abandon(table.copy)
        else:
            table.episodes += 1
            self.most_episodes = max(self.most_episodes, table.episodes)
