"""A simulator that the user's own loop drives, for games that call the agent."""

import secrets
import socket
import time
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from thrust_rl_core import DEFAULT_POLICY, PROTOCOL_VERSION
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES
from thrust_rl_core.policy.inference import Policy, random_actions
from thrust_rl_core.spaces.masks import flat_mask, mask_in
from thrust_rl_core.v1.learner_pb2 import WINDOW_MODE_EPISODES, Join, Welcome
from thrust_rl_simulator.client.reconnect import Connector
from thrust_rl_simulator.client.stream import LearnerStream, RunChanged
from thrust_rl_simulator.envs.adapters import as_reward
from thrust_rl_simulator.envs.info_metrics import InfoMetrics
from thrust_rl_simulator.envs.spaces import spaces_from
from thrust_rl_simulator.rollout.agent_recorder import AgentRecorder, Choice
from thrust_rl_simulator.rollout.hooks import Hook
from thrust_rl_simulator.rollout.windows import FragmentOutput
from thrust_rl_simulator.settings import Settings

_KEY = (0, "")


class ExternalLoop:
    """Once the run is finished it goes on acting with the last policy, and sends nothing."""

    def __init__(
        self, observation_space: Any, action_space: Any, settings: Settings, hook: Hook | None = None
    ) -> None:
        self._spaces = spaces_from(observation_space, action_space)
        self._output, self._recorder, self._info_metrics = (
            FragmentOutput(hook),
            AgentRecorder(),
            InfoMetrics(),
        )
        self._random = np.random.default_rng()
        self._welcome: Welcome | None = None
        self._policy: Policy | None = None
        self._playing = self._recording = False
        self._info: Mapping[str, float] = {}
        self._credit = self._spent = 0
        self._since, self._interval = time.monotonic(), settings.delivery_interval
        connector = Connector(settings)
        channel, description = connector.connect()
        join = Join(
            protocol_version=PROTOCOL_VERSION,
            simulator_id=secrets.token_hex(6),
            host=socket.gethostname(),
            spaces={DEFAULT_POLICY: self._spaces.message},
            environment=EnvironmentSpec(settings.env or "", settings.env_args).wire_fields(),
            copies=1,
            wants_snapshots=True,
        )
        self._stream = LearnerStream(connector, channel, description.run_id, join)
        self._stream.holds_nothing = lambda: not (self._playing or self._spent or self._output.may_hold_steps)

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
            raise UsageError("an episode is in progress. Call end_episode or abandon_episode first.")
        self._playing = self._recording = True
        self._info = {}

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return an action. This waits while the learner is behind, paused or away."""
        self._check_playing("act")
        space, leaves = self._spaces.action, self._spaces.observation.split(observation)
        mask = flat_mask(mask_in(observation) if action_mask is None else action_mask, space)
        masks = None if mask is None else mask[None]
        # The step before leaves before the wait, since in lock-step the next credit depends on it.
        self._recorder.observe(_KEY, leaves)
        if self._is_delivery_due():
            self._send()
        has_credit = self._wait_for_credit()
        snapshot = self._stream.cache.snapshots.get(DEFAULT_POLICY)
        if snapshot is None:  # the run was finished before we joined
            return space.member(space.for_environment(random_actions(space, 1, masks, self._random)[0]), 0)
        if self._policy is None or self._policy.snapshot is not snapshot:
            self._policy = Policy(snapshot, self._spaces, self._random)
        actions, log_probs = self._policy.decide([leaf[None] for leaf in leaves], masks=masks)
        if has_credit and self._recording:
            self._recorder.act(
                _KEY, DEFAULT_POLICY, Choice(leaves, mask, actions[0], log_probs[0], snapshot.version)
            )
            self._credit, self._spent = self._credit - 1, self._spent + 1
        return space.member(space.for_environment(actions), 0)

    def record(self, reward: float, info: Mapping[str, Any] | None = None) -> None:
        """Add a reward to the latest action. It may be called any number of times."""
        self._check_playing("record")
        self._recorder.reward(_KEY, DEFAULT_POLICY, as_reward(reward))
        self._info = self._info_metrics.read(info) or self._info

    def end_episode(self, observation: Any = None, *, truncated: bool = False) -> None:
        """End the episode. One that is `truncated` bootstraps, and so needs its last observation."""
        self._check_playing("end_episode")
        if truncated and observation is None:
            raise UsageError("a truncated episode needs its last observation. Pass it to end_episode.")
        leaves = None if observation is None else self._spaces.observation.split(observation)
        self._recorder.end(_KEY, leaves, not truncated, self._info)
        self._playing = False
        self._send()  # now, since the next episode may be long in coming

    def abandon_episode(self) -> None:
        """Force-stop the episode. Its unsent steps are discarded, and it reports no return."""
        self._check_playing("abandon_episode")
        self._discard_episode()
        self._playing = False
        self._send()

    def close(self) -> None:
        """Send the whole steps that are left, and hang up."""
        try:
            self._send()
            if not self.finished:
                self._hand_over()
        finally:
            self._stream.close()
            self._output.close()

    def _check_playing(self, call: str) -> None:
        if not self._playing:
            raise UsageError(f"{call} needs an episode. Call start_episode first.")

    def _discard_episode(self) -> None:
        self._recorder.abandon(0)
        self._flush()
        self._output.abandon(0)

    def _hand_over(self) -> None:
        self._stream.hand_over(self._welcome, self._output.release())

    def _is_delivery_due(self) -> bool:
        return self._spent > 0 and (
            not (self._credit and self._stream.allows(self._welcome))
            or self._spent * self._spaces.observation.byte_size >= FULL_FRAGMENT_BYTES
            or time.monotonic() - self._since >= self._interval
        )

    def _wait_for_credit(self) -> bool:
        """Return whether there is credit. There is none once the run is finished."""
        while not self._credit or not self._stream.allows(self._welcome):
            self._credit = 0
            try:
                grant = self._stream.next_grant()
            except RunChanged:
                raise ThrustError("the learner has begun another run. Open a new Simulator.") from None
            if grant is None:
                return False
            if not grant.steps:
                self._send()
                self._hand_over()
                continue
            self._enter(grant.welcome)
            self._credit, self._since = grant.steps, time.monotonic()
        return True

    def _enter(self, welcome: Welcome) -> None:
        before = self._welcome
        if before is None:
            self._random = np.random.default_rng(welcome.seed)
        elif before is not welcome and before.generation == welcome.generation:
            self._send()  # under the old stream's welcome, so that it spends none of the new one's credit
        if before is None or before.generation != welcome.generation:
            # The game cannot be restarted from here, so the rest of a broken episode goes unrecorded.
            if welcome.window.mode == WINDOW_MODE_EPISODES and self._recorder.has_acted(_KEY):
                self._recorder.abandon(0)
                self._recording = False
            self._recorder.forget_steps()
            self._info_metrics.begin(welcome.info_keys)
            self._output.begin(welcome.window)
            self._spent = 0
        self._welcome = welcome

    def _flush(self) -> None:
        for chunk in self._recorder.cut():
            self._output.push(chunk)

    def _send(self) -> None:
        if self._welcome is None or self.finished:
            return
        self._flush()
        seconds, self._since = time.monotonic() - self._since, time.monotonic()
        self._stream.send_all(
            self._welcome,
            self._output.take(),
            self._info_metrics.take,
            self._spent,
            seconds,
            self._spent / max(seconds, 1e-9),
        )
        self._spent = 0
