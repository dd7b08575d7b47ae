"""Stepping an environment with a policy. Nothing here knows of the network."""

import logging
import random
import socket
import time
from collections.abc import Callable

import numpy as np

from thrust_rl_core import DEFAULT_POLICY, PROTOCOL_VERSION
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import EnvironmentFailure, UsageError
from thrust_rl_core.fragment import Haul
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES
from thrust_rl_core.policy import Policy
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_core.v1.learner_pb2 import WINDOW_MODE_EPISODES, Join, Welcome
from thrust_rl_simulator.gym_spaces import spaces_of
from thrust_rl_simulator.loading import Env, EnvironmentFactory, user_code
from thrust_rl_simulator.pulse import Phase, Pulse
from thrust_rl_simulator.recorder import Recorder
from thrust_rl_simulator.vector import NativeVector, SerialVector, Vector, close
from thrust_rl_simulator.windows import EpisodeWindow

logger = logging.getLogger(__name__)


class Rollout:
    """One simulator's environments. It builds one copy to learn the spaces, and the rest when welcomed."""

    def __init__(self, spec: EnvironmentSpec, copies: int | None = None, pulse: Pulse | None = None) -> None:
        self._pulse = pulse or Pulse()
        self._pulse.enter(Phase.BUILD)
        self._factory = EnvironmentFactory(spec)
        self._first = self._make()
        self.spaces = spaces_of(self._first)
        self.copies = copies or 0
        self._vector: Vector | None = None
        self._window: EpisodeWindow | None = None
        self._policy: Policy | None = None
        self._recorder = Recorder(0)
        self.stepping_seconds = 0.0  # in all, without resets
        self.most_episodes = 0  # that any one copy has ended
        self._pulse.enter(Phase.OURS)

    def join(self, simulator_id: str) -> Join:
        return Join(
            protocol_version=PROTOCOL_VERSION,
            simulator_id=simulator_id,
            host=socket.gethostname(),
            spaces={DEFAULT_POLICY: self.spaces.message},
            environment=self._factory.spec.wire_fields(),
            copies=self.copies,
            copies_are_cheap=self._factory.is_bundled,
            wants_snapshots=True,
        )

    def begin(self, welcome: Welcome) -> None:
        """Enter a generation, and discard the unsent steps of the one before."""
        whole_episodes = welcome.window.mode == WINDOW_MODE_EPISODES
        if self._vector is None:
            self.copies = welcome.copies
            # Many environments draw from the global generators, whatever seed their reset is given.
            global_seed = int(np.random.SeedSequence(welcome.seed, spawn_key=(1,)).generate_state(1)[0])
            random.seed(global_seed)
            np.random.seed(global_seed)
            self._vector = self._build(welcome)
            self._pulse.enter(Phase.OURS)
            self._recorder = Recorder(self.copies)
            self._episodes = np.zeros(self.copies, np.int64)
            self._random = np.random.default_rng(np.random.SeedSequence(welcome.seed, spawn_key=(0,)))
        elif whole_episodes:
            self._vector.restart()
            self._recorder.abandon_episodes()
        else:
            self._recorder.cut()  # episodes go on, since one may have taken hours
        self._window = EpisodeWindow() if whole_episodes else None

    def step(self, snapshot: Snapshot) -> None:
        """Step every copy once."""
        assert self._vector
        if self._policy is None or self._policy.snapshot is not snapshot:
            self._policy = Policy(snapshot, self.spaces, self._random)
        try:
            with user_code(self._factory.spec.name):
                observations = self._vector.observe()
                start = time.perf_counter()
                actions, log_probs = self._policy.decide(observations)
                outcome = self._vector.step(self.spaces.action.for_environment(actions))
        except UsageError as error:
            if self.stepping_seconds:  # it has stepped before, so this is a glitch, and not a wrong interface
                raise EnvironmentFailure(str(error)) from error
            raise
        if (ended := outcome.terminated | outcome.truncated).any():
            self._episodes += ended
            self.most_episodes, self._pulse.proven = int(self._episodes.max()), True
        self._pulse.enter(Phase.OURS)
        self._recorder.record(observations, actions, log_probs, snapshot.version, outcome)
        self.stepping_seconds += time.perf_counter() - start

    @property
    def recorded(self) -> int:
        """The credit spent since the last cut."""
        return len(self._recorder) * self.copies

    @property
    def is_full(self) -> bool:
        return self.recorded * self.spaces.observation.byte_size >= FULL_FRAGMENT_BYTES

    def cut(self) -> list[Haul]:
        """Return the fragments that are ready to leave."""
        haul = self._recorder.cut()
        if haul is None:
            return []
        return self._window.push(haul) if self._window else [haul]

    def collect(self, snapshot: Snapshot, steps: int, interrupted: Callable[[], bool]) -> list[Haul]:
        """Take `steps` steps. If interrupted, return nothing, and go on from there at the next call."""
        while self.recorded < steps and not self.is_full:
            if interrupted():
                return []
            self.step(snapshot)
        return self.cut()

    def close(self) -> None:
        """Close the environments. A failure is only logged, since it must not hide why we are closing."""
        self._pulse.enter(Phase.CLOSE)
        try:
            if self._vector:
                self._vector.close()
            else:
                close(self._first)
        except Exception as error:
            logger.warning("closing %s raised %r", self._factory.spec.name, error)
        self._pulse.enter(Phase.OURS)

    def _make(self) -> Env:
        self._pulse.enter(Phase.BUILD)
        return self._factory.make()

    def _build(self, welcome: Welcome) -> Vector:
        self._pulse.enter(Phase.BUILD)
        # A native vector spends a step on each reset, which would leave a lock-step batch short.
        native = self._factory.make_native(self.copies) if self.copies > 1 and not welcome.lock_step else None
        if native:
            close(self._first)
            return NativeVector(native, self.spaces, welcome.seed, self._pulse)
        envs = [self._first, *(self._make() for _ in range(self.copies - 1))]
        return SerialVector(envs, self.spaces, welcome.seed, self._pulse)
