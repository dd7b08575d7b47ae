"""Stepping copies of an environment that has several agents."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.policy_mapping import policy_of, sides
from thrust_rl_core.spaces.columns import stack_optional
from thrust_rl_core.spaces.masks import flat_mask
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1.learner_pb2 import Welcome
from thrust_rl_simulator.envs.adapters import EnvAdapter, Events, Turn, copy_seeds, make_adapter
from thrust_rl_simulator.envs.factory import Env, close
from thrust_rl_simulator.envs.game_state import GameState
from thrust_rl_simulator.rollout.agent_recorder import AgentRecorder, Choice
from thrust_rl_simulator.rollout.single_agent import Collector, Pools, Snapshots
from thrust_rl_simulator.rollout.windows import FragmentOutput
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog


@dataclass
class _Copy:
    """One copy of the environment, and the agents whose turn it is."""

    copy: int
    adapter: EnvAdapter
    seed: int | None
    game: GameState | None
    episodes: int = 0
    turns: dict[str, Turn] = field(default_factory=dict)  # empty when it needs a reset
    past_opponents: dict[str, Snapshot] = field(default_factory=dict)  # past snapshots, by agent
    states: dict[str, Array] = field(default_factory=dict)  # of the policies, by agent

    def leaves(self, spaces: Spaces, observation: Any) -> list[Array]:
        return spaces.split(observation, self.game.row if self.game else None)


class MultiAgentCollector(Collector):
    def __init__(
        self,
        envs: list[Env],
        agents: dict[str, Spaces],
        welcome: Welcome,
        watchdog: Watchdog,
        output: FragmentOutput,
        random: np.random.Generator,
    ) -> None:
        super().__init__(output, random)
        self._agents, self._watchdog = list(agents), watchdog
        roles = tuple((role.pattern, role.policy_id) for role in welcome.roles)
        self._policy_of = lru_cache(10_000)(lambda agent: policy_of(agent, roles))
        self._spaces = {self._policy_of(agent): spaces for agent, spaces in agents.items()}
        self._policies: dict[Snapshot, Policy] = {}
        seeds = copy_seeds(welcome.seed, len(envs))
        has_state = any(spaces.state and not spaces.critic_keys for spaces in agents.values())
        self._slots = [
            _Copy(copy, make_adapter(env), seeds[copy], GameState(env, agents) if has_state else None)
            for copy, env in enumerate(envs)
        ]
        self._recorder = AgentRecorder()

    def reset_ended(self, opponents: Pools) -> None:
        for slot in self._slots:
            if not slot.turns:
                self._watchdog.enter(Phase.RESET)
                slot.past_opponents = self._draw_past_opponents(opponents)
                if slot.game:
                    slot.game.forget()
                self._apply(slot, slot.adapter.reset(slot.seed))
                slot.seed = None
                slot.states = {}

    def step(self, snapshots: Snapshots) -> int:
        waiting: dict[Snapshot, list[tuple[_Copy, str]]] = defaultdict(list)
        for slot in self._slots:
            for agent in slot.turns:
                snapshot = slot.past_opponents.get(agent) or snapshots[self._policy_of(agent)]
                waiting[snapshot].append((slot, agent))
        in_use = {*waiting, *snapshots.values()}
        self._policies = {each: self._policy(each) for each in in_use if each.policy_id in self._spaces}
        actions: dict[int, dict[str, Any]] = defaultdict(dict)
        for snapshot, seats in waiting.items():
            for (slot, agent), action in zip(seats, self._choose(snapshot, seats), strict=True):
                actions[slot.copy][agent] = action
        cost = sum(agent not in slot.past_opponents for seats in waiting.values() for slot, agent in seats)
        for copy, chosen in actions.items():
            self._watchdog.enter(Phase.STEP)
            self._apply(self._slots[copy], self._slots[copy].adapter.step(chosen))
        self.resets_next = not all(slot.turns for slot in self._slots)
        return cost

    def flush(self) -> None:
        self._output.push(*self._recorder.cut())

    def forget_steps(self, restart: bool) -> None:
        self._recorder.forget_steps()
        for slot in self._slots if restart else ():
            self._recorder.abandon(slot.copy)
            slot.turns = {}

    def close(self) -> None:
        for slot in self._slots:
            self._watchdog.enter(Phase.CLOSE)
            close(slot.adapter.env)

    def _policy(self, snapshot: Snapshot) -> Policy:
        spaces = self._spaces[snapshot.policy_id]
        return self._policies.get(snapshot) or Policy(snapshot, spaces, self._random)

    def _draw_past_opponents(self, opponents: Pools) -> dict[str, Snapshot]:
        """For some episodes, pick one side to learn, and give every other agent a past snapshot."""
        share = self.past_opponent_share
        if not (share and any(opponents.values()) and self._random.random() < share):
            return {}
        side_of = sides(self._agents, self._policy_of)
        learning = side_of[self._agents[self._random.integers(len(self._agents))]]
        past = {name: pool[int(self._random.integers(len(pool)))] for name, pool in opponents.items() if pool}
        others = (agent for agent, side in side_of.items() if side != learning)
        return {agent: past[self._policy_of(agent)] for agent in others if self._policy_of(agent) in past}

    def _choose(self, snapshot: Snapshot, seats: list[tuple[_Copy, str]]) -> list[Any]:
        """Decide for all who follow one snapshot at once, and record the choices of those who learn."""
        policy = self._policies[snapshot]
        space, turns = policy.spaces.action, [slot.turns[agent] for slot, agent in seats]
        observations = [slot.leaves(policy.spaces, slot.turns[agent].observation) for slot, agent in seats]
        masks = [flat_mask(turn.mask, space) for turn in turns]
        leaves = [np.array(leaf) for leaf in zip(*observations, strict=True)]
        before = [policy.fitting_state(slot.states.get(agent), 1) for slot, agent in seats]
        actions, log_probs, states = policy.step(
            leaves, np.concatenate(before), stack_optional("action_mask", masks)
        )
        for row, (slot, agent) in enumerate(seats):
            slot.states[agent] = states[row : row + 1]
            if agent not in slot.past_opponents:
                memory = policy.recorded_memory(before[row])
                choice = Choice(
                    observations[row], masks[row], actions[row], log_probs[row], snapshot.version, memory
                )
                self._recorder.act((slot.copy, agent), snapshot.policy_id, choice)
        members = space.for_environment(actions)
        return [space.member(members, index) for index in range(len(seats))]

    def _apply(self, slot: _Copy, events: Events) -> None:
        slot.turns = {} if events.abandoned else events.turns
        if not events.abandoned:
            if slot.game:
                slot.game.follow(events)
            learning = (agent for agent in events.infos if agent not in slot.past_opponents)
            infos = {agent: self._output.info_metrics.read(events.infos[agent]) for agent in learning}
            for agent, amount in events.rewards.items():
                if agent not in slot.past_opponents:
                    self._recorder.reward(
                        (slot.copy, agent), self._policy_of(agent), amount, infos.get(agent)
                    )
            for agent, (observation, terminated) in events.endings.items():
                spaces = self._spaces[self._policy_of(agent)]
                leaves = None if observation is None else slot.leaves(spaces, observation)
                slot.states.pop(agent, None)
                self._recorder.end((slot.copy, agent), leaves, terminated, infos.get(agent, {}))
        if slot.turns:
            return
        self._recorder.abandon(slot.copy)  # after an ordinary end, only agents that never acted are left
        if events.abandoned:
            self.flush()
            self._output.abandon(slot.copy)
        else:
            slot.episodes += 1
            self.most_episodes = max(self.most_episodes, slot.episodes)
