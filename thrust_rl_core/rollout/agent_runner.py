"""Choosing actions for time steps, and recording the steps that they make."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.policy_mapping import policy_of, sides
from thrust_rl_core.rollout.agent_recorder import AgentRecorder, Choice, Key
from thrust_rl_core.rollout.time_step import TimeStep
from thrust_rl_core.rollout.windows import FragmentOutput
from thrust_rl_core.spaces.columns import stack_optional
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1.learner_pb2 import Welcome

Snapshots = Mapping[str, Snapshot]
Pools = Mapping[str, Sequence[Snapshot]]


class Roles:
    """The policy and the spaces of each of a simulator's agents. A single agent has an empty name."""

    def __init__(self, agents: Mapping[str, Spaces], welcome: Welcome) -> None:
        roles = tuple((role.pattern, role.policy_id) for role in welcome.roles)
        self.agents = list(agents)
        self.policy = lru_cache(10_000)(lambda agent: policy_of(agent, roles))
        self.spaces = {self.policy(agent): spaces for agent, spaces in agents.items()}

    def spaces_of(self, agent: str) -> Spaces:
        return self.spaces[self.policy(agent)]


@dataclass
class _Episode:
    """What is known of the episode that one copy is in."""

    seen_from_start: bool = False
    past_opponents: dict[str, Snapshot] = field(default_factory=dict)  # by agent
    states: dict[str, Array] = field(default_factory=dict)  # of the policies, by agent


class AgentRunner:
    """Keeps the memories of one simulator's agents, and records their steps.

    Give it time steps with `observe`, and then let an `ActionChooser` answer those that are `waiting`.
    An episode whose start it has not seen has a return of NaN.
    """

    def __init__(self, roles: Roles, output: FragmentOutput, random: np.random.Generator) -> None:
        self.roles, self._output, self._random = roles, output, random
        self.recorder = AgentRecorder()
        self.past_opponent_share = 0.0  # of episodes, under self-play
        self.waiting: dict[Key, TimeStep] = {}
        self._episodes: dict[int, _Episode] = defaultdict(_Episode)

    def observe(self, steps: Iterable[TimeStep], opponents: Pools) -> int:
        """Take time steps in their order. Return how many follow an action that was not recorded here."""
        unrecorded = 0
        for step in steps:
            if step.first:
                self._begin_episode(step.copy, opponents)
            episode = self._episodes[step.copy]
            is_late = not (episode.seen_from_start or self.recorder.has_acted(step.key))
            unrecorded += is_late and (step.done or step.wants_action)
            if self.learns(step.key) and not (step.first and step.observation is None):
                self._record(step._replace(reward=math.nan) if is_late else step, episode)
            if step.wants_action:
                self.waiting[step.key] = step
            elif step.done:
                episode.states.pop(step.agent, None)
        return unrecorded

    def learns(self, key: Key) -> bool:
        """Return whether an agent follows the latest policy, so that its steps are recorded."""
        return key[1] not in self._episodes[key[0]].past_opponents

    def snapshot_for(self, step: TimeStep, latest: Snapshots) -> Snapshot:
        past = self._episodes[step.copy].past_opponents
        return past.get(step.agent) or latest[self.roles.policy(step.agent)]

    def state_for(self, step: TimeStep) -> Array | None:
        return self._episodes[step.copy].states.get(step.agent)

    def answer(self, step: TimeStep, choice: Choice, state: Array) -> None:
        """Note the action that was chosen for a waiting time step, and the policy's state after it."""
        del self.waiting[step.key]
        self._episodes[step.copy].states[step.agent] = state
        if self.learns(step.key):
            self.recorder.act(step.key, self.roles.policy(step.agent), choice)

    def flush(self) -> None:
        """Pass the whole steps to the output."""
        self._output.push(*self.recorder.cut())

    def forget_steps(self, restart: bool) -> int:
        """Discard the recorded steps and count them. With `restart`, no present episode counts as whole."""
        count = self.recorder.forget_steps()
        for copy, episode in self._episodes.items() if restart else ():
            self.recorder.abandon(copy)
            episode.seen_from_start = False
        return count

    def _record(self, step: TimeStep, episode: _Episode) -> None:
        info = self._output.info_metrics.read(step.info)
        self.recorder.reward(step.key, self.roles.policy(step.agent), step.reward, info)
        if step.done:
            self.recorder.end(step.key, step.observation, step.terminated, info)
            episode.seen_from_start |= not step.agent  # the next one begins here, if there is one agent
        elif step.observation is not None:
            self.recorder.observe(step.key, step.observation)

    def _begin_episode(self, copy: int, opponents: Pools) -> None:
        self._episodes[copy] = _Episode(True, self._draw_past_opponents(opponents))
        self.waiting = {key: step for key, step in self.waiting.items() if step.copy != copy}
        if self.recorder.abandon(copy):
            self.flush()
            self._output.abandon(copy)

    def _draw_past_opponents(self, opponents: Pools) -> dict[str, Snapshot]:
        """For some episodes, pick one side to learn, and give every other agent a past snapshot."""
        share, agents, policy = self.past_opponent_share, self.roles.agents, self.roles.policy
        if not (share and any(opponents.values()) and self._random.random() < share):
            return {}
        side_of = sides(agents, policy)
        learning = side_of[agents[self._random.integers(len(agents))]]
        past = {name: pool[int(self._random.integers(len(pool)))] for name, pool in opponents.items() if pool}
        others = (agent for agent, side in side_of.items() if side != learning)
        return {agent: past[policy(agent)] for agent in others if policy(agent) in past}


class ActionChooser:
    """Answers the waiting time steps of any number of simulators, with one batch for each snapshot."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._policies: dict[Snapshot, Policy] = {}

    def choose(
        self, runners: Iterable[AgentRunner], latest: Snapshots
    ) -> dict[AgentRunner, dict[Key, Array]]:
        """Return each runner's unclipped actions [A], in the order in which they were asked for."""
        batches: dict[Snapshot, list[tuple[AgentRunner, TimeStep]]] = defaultdict(list)
        asked = {runner: list(runner.waiting) for runner in runners}
        for runner in asked:
            for step in runner.waiting.values():
                batches[runner.snapshot_for(step, latest)].append((runner, step))
        in_use = {*batches, *latest.values()}
        self._policies = {each: policy for each, policy in self._policies.items() if each in in_use}
        chosen = {}
        for snapshot, batch in batches.items():
            for (runner, step), action in zip(batch, self._step(snapshot, batch), strict=True):
                chosen[runner, step.key] = action
        return {runner: {key: chosen[runner, key] for key in keys} for runner, keys in asked.items()}

    def _step(self, snapshot: Snapshot, batch: list[tuple[AgentRunner, TimeStep]]) -> Array:
        if (policy := self._policies.get(snapshot)) is None:
            spaces = batch[0][0].roles.spaces[snapshot.policy_id]
            policy = self._policies[snapshot] = Policy(snapshot, spaces, self._random)
        observations = [step.observation or [] for _, step in batch]
        leaves = [np.array(leaf) for leaf in zip(*observations, strict=True)]
        masks = stack_optional("action_mask", [step.mask for _, step in batch])
        before = [policy.fitting_state(runner.state_for(step), 1) for runner, step in batch]
        actions, log_probs, states = policy.step(leaves, np.concatenate(before), masks)
        for row, (runner, step) in enumerate(batch):
            memory = policy.recorded_memory(before[row])
            seen = observations[row]
            choice = Choice(seen, step.mask, actions[row], log_probs[row], snapshot.version, memory)
            runner.answer(step, choice, states[row : row + 1])
        return actions
