"""A simulator that the user's own loop drives, for games that call the agent."""

import secrets
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.arrays import Array
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.fragment import Chunk, InfoSums
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES
from thrust_rl_core.policy.distributions import random_member
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.rollout.agent_recorder import AgentRecorder, Choice
from thrust_rl_core.rollout.hooks import Hook
from thrust_rl_core.rollout.windows import FragmentOutput
from thrust_rl_core.spaces.critic_view import CriticView
from thrust_rl_core.spaces.from_gymnasium import spaces_from
from thrust_rl_core.spaces.masks import flat_mask, mask_in
from thrust_rl_core.v1.learner_pb2 import WINDOW_MODE_EPISODES, Welcome
from thrust_rl_simulator.client.deliveries import Deliveries
from thrust_rl_simulator.client.reconnect import Connector
from thrust_rl_simulator.client.stream import LearnerStream, RunChanged
from thrust_rl_simulator.envs.adapters import as_reward
from thrust_rl_simulator.envs.game_state import with_states
from thrust_rl_simulator.rollout.runner import make_join
from thrust_rl_simulator.settings import Settings

_KEY = (0, "")


class _Recording(FragmentOutput):
    """The steps of the user's loop, as `Deliveries` takes them."""

    def __init__(self, hook: Hook | None) -> None:
        super().__init__(hook)
        self.recorder = AgentRecorder()
        self.random: np.random.Generator | None = None  # seeded by the first welcome
        self.records_episode = False

    def begin(self, welcome: Welcome) -> None:
        self.random = self.random or np.random.default_rng(welcome.seed)
        # The game cannot be restarted from here, so the rest of a broken episode goes unrecorded.
        if welcome.window.mode == WINDOW_MODE_EPISODES and self.recorder.has_acted(_KEY):
            self.recorder.abandon(0)
            self.records_episode = False
        self.recorder.forget_steps()
        super().begin(welcome)

    def cut(self) -> list[Chunk]:
        self.push(*self.recorder.cut())
        return self.take()

    def take_info(self) -> InfoSums:
        return self.info_metrics.take()


class ExternalLoop:
    """Acts and records for a loop of the user's. Once the run is finished, it acts and sends nothing."""

    def __init__(
        self, observation_space: Any, action_space: Any, settings: Settings, hook: Hook | None = None
    ) -> None:
        if settings.inference == "learner":
            raise UsageError("a loop of your own always runs the policy itself", "Leave inference out.")
        spaces = spaces_from(observation_space, action_space)
        self._steps = _Recording(hook)
        self._policy: Policy | None = None
        self._state: Array | None = None
        self._playing = False
        self._info: Mapping[str, float] = {}
        connector = Connector(settings)
        channel, description = connector.connect()
        critic = CriticView(description.wants_state, tuple(description.critic_keys))
        self._spaces = with_states({"": spaces}, critic)[""]
        environment = EnvironmentSpec(settings.env or "", settings.env_args)
        join = make_join(secrets.token_hex(6), {"": self._spaces}, environment, copies=1, wants_actions=False)
        self._stream = LearnerStream(connector, channel, description.run_id, join)
        self._deliveries = Deliveries(self._stream, self._steps, settings.delivery_interval)
        self._stream.holds_nothing = lambda: (
            not (self._playing or self._steps.may_hold_steps or self._deliveries.unsent_steps)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def finished(self) -> bool:
        """Whether the learner has finished its run."""
        return self._stream.finished is not None

    def start_episode(self) -> None:
        if self._playing:
            raise UsageError("an episode is in progress", "Call end_episode or abandon_episode first.")
        self._playing = self._steps.records_episode = True
        self._info = {}
        self._state = None

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return an action. This waits while the learner is behind, paused or away."""
        self._check_playing("act")
        deliveries, space = self._deliveries, self._spaces.action
        leaves = self._spaces.split(observation)
        mask = flat_mask(mask_in(observation) if action_mask is None else action_mask, space)
        # The step before leaves before the wait, since in lock-step the next credit depends on it.
        self._steps.recorder.observe(_KEY, leaves)
        is_full = deliveries.unsent_steps * self._spaces.byte_size >= FULL_FRAGMENT_BYTES
        if deliveries.unsent_steps and (is_full or deliveries.delivery_is_due):
            deliveries.send()
        try:
            has_credit = deliveries.wait_for_credit()
        except RunChanged:
            raise ThrustError("the learner has begun another run", "Open a new Simulator.") from None
        snapshot = self._stream.cache.snapshots.get(DEFAULT_POLICY)
        if snapshot is None:  # the run was finished before we joined
            return random_member(space, mask, np.random.default_rng())
        if self._policy is None or self._policy.snapshot is not snapshot:
            self._policy = Policy(snapshot, self._spaces, self._steps.random)
        masks = None if mask is None else mask[None]
        before = self._policy.fitting_state(self._state, 1)
        actions, log_probs, self._state = self._policy.step([leaf[None] for leaf in leaves], before, masks)
        if has_credit and self._steps.records_episode:
            memory = self._policy.recorded_memory(before)
            choice = Choice(leaves, mask, actions[0], log_probs[0], snapshot.version, memory)
            self._steps.recorder.act(_KEY, DEFAULT_POLICY, choice)
            deliveries.spend(1)
        return space.member(space.for_environment(actions), 0)

    def record(self, reward: float, info: Mapping[str, Any] | None = None) -> None:
        """Add a reward to the latest action. It may be called any number of times."""
        self._check_playing("record")
        amount, values = as_reward(reward), self._steps.info_metrics.read(info)
        self._steps.recorder.reward(_KEY, DEFAULT_POLICY, amount, values)
        self._info = values or self._info

    def end_episode(self, observation: Any = None, *, truncated: bool = False) -> None:
        """End the episode. One that is `truncated` bootstraps, and so needs its last observation."""
        self._check_playing("end_episode")
        if truncated and observation is None:
            raise UsageError("a truncated episode needs its last observation", "Pass it to end_episode.")
        leaves = None if observation is None else self._spaces.split(observation)
        self._steps.recorder.end(_KEY, leaves, not truncated, self._info)
        self._deliveries.send()  # now, since the next episode may be long in coming
        self._playing = False

    def abandon_episode(self) -> None:
        """Force-stop the episode. Its unsent steps are discarded, and it reports no return."""
        self._check_playing("abandon_episode")
        self._steps.recorder.abandon(0)
        self._steps.abandon(0)
        self._deliveries.send()
        self._playing = False

    def close(self) -> None:
        """Send the whole steps that are left, and hang up."""
        try:
            self._deliveries.hand_over()
        finally:
            self._stream.close()
            self._steps.close()

    def _check_playing(self, call: str) -> None:
        if not self._playing:
            raise UsageError(f"{call} needs an episode", "Call start_episode first.")
