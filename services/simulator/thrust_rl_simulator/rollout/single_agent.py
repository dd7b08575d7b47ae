"""Stepping copies of an environment with policies: the interface, and the form for one agent."""

from abc import ABC, abstractmethod

import numpy as np

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.rollout.agent_runner import Pools, Snapshots
from thrust_rl_core.rollout.windows import FragmentOutput
from thrust_rl_core.spaces.columns import stack_optional
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_simulator.envs.vector import Vector
from thrust_rl_simulator.rollout.vector_recorder import Step, VectorRecorder


class Collector(ABC):
    """Steps copies of an environment with the latest policies, and records the steps."""

    past_opponent_share = 0.0  # of episodes, under self-play
    resets_next = False  # whether the next step begins with a reset
    most_episodes = 0  # that any one copy has ended

    @abstractmethod
    def reset_ended(self, opponents: Pools) -> None:
        """Start a new episode in each copy that needs one."""

    @abstractmethod
    def step(self, snapshots: Snapshots) -> int:
        """Step every copy once, and return the credit that this cost."""

    @abstractmethod
    def flush(self) -> None:
        """Pass the recorded steps to the output."""

    @abstractmethod
    def forget_steps(self, restart: bool) -> None:
        """Discard the recorded steps, and with `restart` the episodes in progress too."""


class SingleAgentCollector(Collector):
    def __init__(
        self, vector: Vector, spaces: Spaces, output: FragmentOutput, random: np.random.Generator
    ) -> None:
        self._vector, self._spaces, self._output, self._random = vector, spaces, output, random
        self._recorder = VectorRecorder(vector.copies)
        self._episodes = np.zeros(vector.copies, np.int64)
        self._policy: Policy | None = None
        self._state: Array | None = None

    def reset_ended(self, opponents: Pools) -> None:
        self._vector.observe()

    def step(self, snapshots: Snapshots) -> int:
        vector, snapshot = self._vector, snapshots[DEFAULT_POLICY]
        if self._policy is None or self._policy.snapshot is not snapshot:
            self._policy = Policy(snapshot, self._spaces, self._random)
        observations, masks = vector.observe(), stack_optional("action_mask", vector.masks)
        before = self._policy.fitting_state(self._state, vector.copies)
        actions, log_probs, self._state = self._policy.step(observations, before, masks)
        outcome = vector.step(self._spaces.action.for_environment(actions))
        self.resets_next = bool(outcome.abandoned)
        if np.count_nonzero(ended := outcome.terminated | outcome.truncated):  # faster than `any`
            self.resets_next = True
            self._episodes += ended
            self._state[ended] = 0
            self.most_episodes = int(self._episodes.max())
        if self._state.shape[1]:
            self._state[~outcome.real] = 0  # a step that was spent on a reset is not to be remembered
        memories = self._policy.recorded_memory(before)
        step = Step(observations, masks, actions, log_probs, snapshot.version, outcome, memories)
        self._recorder.record(step)
        if outcome.abandoned:
            self._output.push(self._recorder.abandon(outcome.abandoned))
            for copy in outcome.abandoned:
                self._state[copy] = 0
                self._output.abandon(copy)
        return vector.copies

    def flush(self) -> None:
        self._output.push(self._recorder.cut())

    def forget_steps(self, restart: bool) -> None:
        self._recorder.abandon(range(self._vector.copies) if restart else ())
        if restart:
            self._vector.restart()
            self._state = None
