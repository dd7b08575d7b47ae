"""The episodes of an evaluation that the learner has dealt to one simulator."""

import itertools
import math
import time
from collections.abc import Collection, Generator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.environment import parse_changes
from thrust_rl_core.errors import ThrustError
from thrust_rl_core.fragment import Chunk, Fragment, concatenate
from thrust_rl_core.limits import EVALUATION_COPY, FULL_FRAGMENT_BYTES
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.rollout.agent_recorder import AgentRecorder, Choice
from thrust_rl_core.rollout.info_metrics import InfoMetrics
from thrust_rl_core.spaces.masks import flat_mask
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1.learner_pb2 import EvaluationProgress, EvaluationRequest
from thrust_rl_simulator.envs.adapters import Events, Turn
from thrust_rl_simulator.evaluation.episodes import EpisodeRunner, Lineup, Player
from thrust_rl_simulator.rollout.runner import RolloutRunner

_KEY = (EVALUATION_COPY, "")
_episode_numbers = itertools.count()  # among all that this process has evaluated


class DealtEpisodes:
    """Plays a request's episodes on a copy that a runner lends, within the request's steps and time."""

    def __init__(
        self,
        runner: RolloutRunner,
        request: EvaluationRequest,
        snapshots: Collection[Snapshot],
        asked_at: float,
    ) -> None:
        self._runner, self._request, self._snapshots = runner, request, snapshots
        self._progress = EvaluationProgress(ticket=request.ticket)
        self._steps_left = request.steps
        self._deadline = asked_at + (request.seconds or math.inf)
        self._asked_at_step = runner.rounds
        self._recorder: _Recorder | None = None
        if request.wants_steps and (spaces := runner.agents.get("")):
            self._recorder = _Recorder(spaces, max(each.version for each in snapshots), runner.info_keys)

    @property
    def can_begin(self) -> bool:
        """Whether a copy is free, or it is no use to wait for one."""
        is_endless = self._runner.rounds - self._asked_at_step >= self._request.max_steps
        envs = self._runner.envs
        return envs.can_lend or envs.are_native or self._request.at_once or is_endless

    @property
    def is_full(self) -> bool:
        return bool(self._recorder and self._recorder.byte_size >= FULL_FRAGMENT_BYTES)

    def steps(self) -> Generator[None, None, None]:
        """Play, and yield after each step. A failure is noted for the learner, and raised."""
        if not self._fits(self._request.episode_steps):
            return
        try:
            yield from self._play()
        except ThrustError as error:
            self._progress.error = str(error)[:400]
            raise

    def take(self, done: bool) -> tuple[EvaluationProgress, Fragment | None]:
        """Return what has happened since the last call, and the steps if they are wanted."""
        progress, self._progress = self._progress, EvaluationProgress(ticket=self._request.ticket)
        progress.done = done
        fragment = self._recorder.cut() if self._recorder else None
        return progress, fragment and self._runner.through_hook(fragment)

    def _play(self) -> Generator[None, None, None]:
        request, runner, expected = self._request, self._runner, self._request.episode_steps
        player = Player({each.policy_id: each for each in self._snapshots}, request.seed)
        lineup = Lineup(player, Player({}, request.seed) if request.against_random else None)
        watch = self._recorder.note if self._recorder else lambda actions, events: None
        if not runner.envs.can_lend:
            runner.abandon_episodes()
        with runner.envs.lending(parse_changes(request.changes_json)) as env:
            episodes = EpisodeRunner(env, runner.spec.name, request.max_steps, runner.watchdog, watch)
            for index in request.indices:
                if not self._fits(expected):
                    return
                taken = 0
                with closing(episodes.steps(lineup, request.seed, index)) as steps:
                    for acted in steps:
                        cost = acted * runner.envs.in_one_step
                        taken, self._steps_left = taken + cost, self._steps_left - cost
                        self._progress.steps += cost
                        if episodes.result or not self._fits(runner.step_cost):
                            break
                        yield
                played, expected = self._progress.episodes.add(index=index, steps=taken), max(expected, taken)
                if result := episodes.result:
                    played.total_reward, played.capped = result.total_reward, result.capped
                yield

    def _fits(self, steps: int) -> bool:
        ends_at = time.monotonic() + steps * self._runner.seconds_per_step
        return steps <= self._steps_left and ends_at <= self._deadline


class _Recorder:
    """Makes fragments of what an `EpisodeRunner` shows of one agent."""

    def __init__(self, spaces: Spaces, version: int, info_keys: Collection[str]) -> None:
        self._spaces, self._version, self._info = spaces, version, InfoMetrics(info_keys)
        self._steps, self._chunks = AgentRecorder(_episode_numbers), list[Chunk]()
        self._seen: tuple[list[Any], Any] = ([], None)
        self.byte_size = 0

    def note(self, actions: Mapping[str, Any], events: Events) -> None:
        steps, space = self._steps, self._spaces.action
        if not actions:  # the episode before may have been cut off
            self._chunks += steps.cut()
            steps.abandon(EVALUATION_COPY)
        if events.abandoned:
            return
        turn = events.turns.get("") or Turn(events.endings[""].observation, None)
        leaves = self._spaces.split(turn.observation)
        if actions:
            (action,) = space.rows([np.array([leaf.of(actions[""])]) for leaf in space.leaves])
            steps.act(_KEY, DEFAULT_POLICY, Choice(*self._seen, action, 0.0, self._version))
            steps.reward(_KEY, DEFAULT_POLICY, events.rewards[""], self._info.read(events.infos[""]))
            steps.observe(_KEY, leaves)
            self.byte_size += self._spaces.byte_size
        if ending := events.endings.get(""):
            steps.end(_KEY, leaves, ending.terminated, {})
        self._seen = leaves, flat_mask(turn.mask, space)

    def cut(self) -> Fragment | None:
        chunks, self._chunks, self.byte_size = self._chunks + self._steps.cut(), [], 0
        return concatenate([each.fragment for each in chunks]) if chunks else None
