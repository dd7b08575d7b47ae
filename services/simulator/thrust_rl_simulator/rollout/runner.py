"""Stepping an environment with policies. Nothing here knows of the network."""

import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from thrust_rl_core import DEFAULT_POLICY, PROTOCOL_VERSION, archive
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import EnvironmentFailure, UsageError
from thrust_rl_core.fragment import Chunk, InfoSums
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES
from thrust_rl_core.rollout.agent_runner import Pools, Roles, Snapshots
from thrust_rl_core.rollout.hooks import load_hook
from thrust_rl_core.rollout.info_metrics import InfoMetrics
from thrust_rl_core.rollout.windows import FragmentOutput
from thrust_rl_core.spaces.critic_view import CriticView
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import findings
from thrust_rl_core.user_code.digest import files_digest
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_core.v1.learner_pb2 import WINDOW_MODE_EPISODES, Join, Welcome
from thrust_rl_simulator.envs.adapters import seeded_globals
from thrust_rl_simulator.envs.factory import Env, close
from thrust_rl_simulator.envs.game_state import with_states
from thrust_rl_simulator.envs.placeholders import DEFAULT_FIRST_PORT
from thrust_rl_simulator.envs.spaces import agents_of, warn_about_spaces
from thrust_rl_simulator.envs.vector import NativeVector, SerialVector, Vector
from thrust_rl_simulator.envs.vectorized import FirstCopy
from thrust_rl_simulator.rollout.copies import Copies
from thrust_rl_simulator.rollout.multi_agent import MultiAgentCollector
from thrust_rl_simulator.rollout.remote import RemoteCollector
from thrust_rl_simulator.rollout.single_agent import Collector, SingleAgentCollector
from thrust_rl_simulator.rollout.time_steps import GameSource, TimeStepSource, VectorSource
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog

SLOW_RESET_SECONDS = 0.5
PACE_ROUNDS = 50


def make_join(
    simulator_id: str, agents: Mapping[str, Spaces], spec: EnvironmentSpec, copies: int, wants_actions: bool
) -> Join:
    """Return the message with which a simulator asks to join. A single agent has an empty name."""
    single = agents.get("")
    return Join(
        protocol_version=PROTOCOL_VERSION,
        simulator_id=simulator_id,
        host=socket.gethostname(),
        spaces={DEFAULT_POLICY: single.message} if single else None,
        agents=None if single else {name: spaces.message for name, spaces in agents.items()},
        environment=spec.wire_fields(),
        wants_snapshots=not wants_actions,
        wants_actions=wants_actions,
        snapshot_format=archive.FORMAT_VERSION,
        copies=copies,
    )


class RolloutRunner:
    """Builds and steps one simulator's environments: one copy to learn the spaces, and the rest later."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        copies: int | None = None,
        watchdog: Watchdog | None = None,
        hook: str | None = None,
        first_port: int = DEFAULT_FIRST_PORT,
    ) -> None:
        self.watchdog = watchdog or Watchdog()
        self.watchdog.enter(Phase.BUILD)
        self.spec, self.copies = spec, copies or 0
        self._code_digest = files_digest(spec)
        self._output = FragmentOutput(load_hook(hook))
        self.envs = Copies(spec, first_port, self.watchdog)
        if isinstance(self.envs.first, FirstCopy):
            self.copies = self.envs.first.envs.num_envs
        with user_code(spec.name):
            self.agents = agents_of(self.envs.first)
        warn_about_spaces(self.agents)
        self._step_bytes = max(spaces.observation.byte_size for spaces in self.agents.values())
        self._collector: Collector | None = None
        self._has_stepped = self._has_slow_resets = self._wants_actions = False
        self._global_seeds = ExitStack()
        self.opponents: Pools = {}
        self.recorded = 0  # the credit spent since the last cut
        self.rounds = 0  # of stepping every copy
        self.seconds_per_step = 0.0  # lately, and without resets
        self.info_keys: Collection[str] = ()
        self.through_hook = self._output.through_hook
        self.watchdog.enter(Phase.OURS)

    def record_states(self, critic: CriticView) -> None:
        """Record what a central critic sees too. Call this before `join`."""
        self.watchdog.enter(Phase.RESET)
        with user_code(self.spec.name):
            self.agents = with_states(self.agents, critic, self.envs.first)
        self._step_bytes = max(spaces.byte_size for spaces in self.agents.values())
        self.watchdog.enter(Phase.OURS)

    def join(self, simulator_id: str, wants_actions: bool = False) -> Join:
        self._wants_actions = wants_actions
        join = make_join(simulator_id, self.agents, self.spec, self.copies, wants_actions)
        join.copies_are_cheap, join.code_digest = self.envs.factory.is_bundled, self._code_digest
        join.plays_episodes, join.step_cost = True, self.step_cost
        return join

    def begin(self, welcome: Welcome) -> None:
        """Enter a generation, and discard the unsent steps of the one before."""
        if self._collector is None:
            self.copies = welcome.copies
            self.envs.follow_change({})

            global_seed = int(np.random.SeedSequence(welcome.seed, spawn_key=(1,)).generate_state(1)[0])
            self._global_seeds.enter_context(seeded_globals(global_seed))
            self._collector = self._build(welcome)
            self.watchdog.enter(Phase.OURS)
        elif not self._wants_actions:  # episodes go on if they can, since one may have taken hours
            self._collector.forget_steps(restart=welcome.window.mode == WINDOW_MODE_EPISODES)
        self._collector.past_opponent_share = welcome.past_opponent_share
        self._output.begin(welcome)
        self.recorded, self.info_keys = 0, welcome.info_keys

    def restart(self) -> None:
        """Abandon the episodes in progress, for the sake of a new run."""
        if self._collector:
            self._collector.forget_steps(restart=True)

    def change_arguments(self, changes: Mapping[str, Any]) -> None:
        """Give each copy these arguments from its next episode on. Any thread may call this."""
        self.envs.changes = changes

    def follow_change(self, snapshots: Snapshots) -> bool:
        """Put new arguments in force, and return whether the episodes in progress were abandoned for that.

        They are where a reset does not come just before an episode's first action is chosen.
        """
        has_changed = self.envs.follow_change(snapshots)
        if must_restart := has_changed and (self._wants_actions or self.envs.are_native):
            self.abandon_episodes()
        return must_restart

    def abandon_episodes(self) -> None:
        """Let every copy begin anew. The steps so far are still sent, unless a window holds them."""
        if self._collector:
            self._collector.flush()
            self._output.abandon(None)
            self._collector.forget_steps(restart=True)

    @property
    def step_cost(self) -> int:
        """The most steps that one step of a lent copy counts for."""
        return self.envs.in_one_step * len(self.agents)

    def step(self, snapshots: Snapshots) -> tuple[int, float]:
        """Step every copy once. Return the credit that this cost, and the seconds that resets took."""
        if not self._wants_actions:
            self.follow_change(snapshots)
        with self._calling_environment() as collector:
            reset_seconds = self._reset_ended(collector)
            began = time.monotonic()
            cost = collector.step(snapshots)
        seconds = (time.monotonic() - began) / (cost or self.copies * len(self.agents))
        self.rounds += 1
        self.seconds_per_step += (seconds - self.seconds_per_step) / min(self.rounds, PACE_ROUNDS)
        self.recorded += cost
        self._has_stepped = True
        self.watchdog.proven = collector.most_episodes > 0
        return cost, reset_seconds

    def reset_ended(self) -> None:
        """Reset the copies that need it, ahead of the next step."""
        with self._calling_environment() as collector:
            self._reset_ended(collector)

    @property
    def remote(self) -> RemoteCollector:
        assert isinstance(self._collector, RemoteCollector)
        return self._collector

    @property
    def most_episodes(self) -> int:
        return self._collector.most_episodes if self._collector else 0

    @property
    def is_full(self) -> bool:
        return self.recorded * self._step_bytes >= FULL_FRAGMENT_BYTES

    @property
    def slow_reset_is_next(self) -> bool:
        return self._has_slow_resets and self._collector is not None and self._collector.resets_next

    def holds_nothing(self) -> bool:
        """Return whether it builds or resets with every step sent. Any thread may ask."""
        waiting = self.watchdog.read().phase in (Phase.BUILD, Phase.RESET)
        if isinstance(self._collector, RemoteCollector):
            return waiting and not self._collector.unsent
        return waiting and not (self.recorded or self._output.may_hold_steps)

    def cut(self) -> list[Chunk]:
        """Return the fragments that are ready to leave."""
        if self._collector:
            self._collector.flush()
        self.recorded = 0
        return self._output.take()

    def release(self) -> list[Chunk]:
        """After a `cut`, return the steps that windows still hold back."""
        return self._output.release()

    def take_info(self) -> InfoSums:
        return self._output.info_metrics.take()

    def collect(self, snapshots: Snapshots, steps: int, interrupted: Callable[[], bool]) -> list[Chunk]:
        """Take `steps` steps. If interrupted, return nothing, and go on from there at the next call."""
        while self.recorded < steps and not self.is_full:
            if interrupted():
                return []
            self.step(snapshots)
        return self.cut()

    def close(self) -> None:
        """Close the environments. A failure is only logged, since it must not hide why we are closing."""
        self.watchdog.enter(Phase.CLOSE)
        for ending in (self.envs.close, self._output.close):
            try:
                ending()
            except Exception as error:
                remedy = "What it saves there may be lost."
                findings.warn(f"closing {self.spec.name} raised {error!r}", remedy)
        self.envs.factory.close()
        self._global_seeds.close()
        self.watchdog.enter(Phase.OURS)

    @contextmanager
    def _calling_environment(self) -> Iterator[Collector]:
        assert self._collector
        try:
            with user_code(self.spec.name):
                yield self._collector
        except UsageError as error:
            if self._has_stepped:  # so this is a glitch, and not a wrong interface
                raise EnvironmentFailure(str(error)) from error
            raise
        self.watchdog.enter(Phase.OURS)

    def _reset_ended(self, collector: Collector) -> float:
        start = time.perf_counter()
        collector.reset_ended(self.opponents)
        seconds = time.perf_counter() - start
        self._has_slow_resets |= seconds > SLOW_RESET_SECONDS
        return seconds

    def _copies(self) -> list[Env]:
        return [self.envs.first, *(self.envs.make() for _ in range(self.copies - 1))]

    def _build(self, welcome: Welcome) -> Collector:
        self.watchdog.enter(Phase.BUILD)
        generator = np.random.default_rng(np.random.SeedSequence(welcome.seed, spawn_key=(0,)))
        if (spaces := self.agents.get("")) and not self._wants_actions:
            return SingleAgentCollector(self._vector(spaces, welcome), spaces, self._output, generator)
        roles = Roles(self.agents, welcome)
        if spaces:
            source: TimeStepSource = VectorSource(self._vector(spaces, welcome), spaces)
        else:
            games = GameSource(self._copies(), roles, welcome.seed, self.watchdog, self.envs.renewed)
            source = self.envs.holder = games
        if self._wants_actions:
            return RemoteCollector(source, roles, InfoMetrics(welcome.info_keys))
        return MultiAgentCollector(source, roles, self._output, generator)

    def _vector(self, spaces: Spaces, welcome: Welcome) -> Vector:
        # A native vector spends a step on each reset, which would leave a lock-step batch short.
        may_be_native = self.copies > 1 and not welcome.lock_step
        native = self.envs.factory.make_native(self.copies) if may_be_native else None
        if isinstance(self.envs.first, FirstCopy):
            native = self.envs.first.envs
        elif native:
            close(self.envs.first)
        terms = (spaces, welcome.seed, self.watchdog)
        vector = NativeVector(native, *terms) if native else SerialVector(self._copies(), *terms)
        vector.renew, vector.info_metrics = self.envs.renewed, self._output.info_metrics
        self.envs.holder = vector
        return vector
