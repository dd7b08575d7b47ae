"""Trying an environment with random actions, to time it and to find its mistakes."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from gymnasium.wrappers import ClipAction

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import EnvironmentFailure, NeedsWrapper, UsageError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.diagnosis import Diagnosis
from thrust_rl_core.policy.distributions import random_actions
from thrust_rl_core.rollout.agent_recorder import AgentRecorder, Choice
from thrust_rl_core.spaces.masks import flat_mask
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code.findings import LEAVE_OUT
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_simulator.envs.adapters import Events, make_adapter
from thrust_rl_simulator.envs.factory import Env, layers_of
from thrust_rl_simulator.envs.spaces import agents_of, spaces_of_newcomer, warn_about_spaces
from thrust_rl_simulator.envs.vectorized import FirstCopy

REPEATED_STEPS = 10
MAX_SAMPLE_BYTES = 1 << 24
FEWEST_JUDGED_STEPS = 200  # before a value that has not changed is named
FEWEST_LEVELS = 4  # that float32 must have within the range of a feature
NO_SECOND_COPY = (
    "Give each copy its own with {index}, {port} or {workdir} in an argument. Or run one simulator, with "
    "--set evaluation.episodes=0."
)
_SEED = 7


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning"]  # an error prevents training
    problem: str
    remedy: str


@dataclass
class CheckResult:
    """The timings, sample steps and mistakes that a check has found."""

    agents: dict[str, Spaces] = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)  # the first of each kind
    step_seconds: list[float] = field(default_factory=list)
    reset_seconds: list[float] = field(default_factory=list)
    actions: int = 0
    episodes: int = 0
    masked: bool = False
    info_keys: set[str] = field(default_factory=set)
    samples: dict[str, Fragment] = field(default_factory=dict)  # real steps, by agent
    trace: str = ""
    needed: NeedsWrapper | None = None

    @property
    def steps_per_second(self) -> float | None:
        """The speed of one copy, with each agent's step counted, and with the resets that came due."""
        if not self.step_seconds:
            return None
        return self.actions / (sum(self.step_seconds) + self.episodes * statistics.median(self.reset_seconds))

    def note(self, kind: str, severity: Literal["error", "warning"], problem: str, remedy: str) -> None:
        self.findings.setdefault(kind, Finding(severity, problem, remedy))

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings.values())

    def warn(self, problem: str, remedy: str) -> None:
        self.note(problem, "warning", problem, remedy)

    def advises(self, remedy: str) -> bool:
        return any(finding.remedy == remedy for finding in self.findings.values())


def check_environment(
    env: Env, name: str, steps: int, seconds: float, result: CheckResult, second_copy: Callable[[], str]
) -> None:
    """Add to a result. `second_copy` plays one in another process, and returns what went wrong."""
    try:
        with user_code(name):
            result.agents = agents_of(env)
            warn_about_spaces(result.agents)
            _Checker(env, result, second_copy).run(steps, seconds)
    except UsageError as error:
        result.needed = error if isinstance(error, NeedsWrapper) else None
        result.note("interface", "error", error.problem, error.remedy or "Change it so.")
    except EnvironmentFailure as error:
        result.note("raises", "error", str(error), "See the traceback. It must take any action of its space.")
        result.trace = error.trace
    is_clipped = any(isinstance(each, ClipAction) for each in layers_of(env))  # which hides the bounds
    for spaces in () if is_clipped else result.agents.values():
        if spaces.action.real_size and not spaces.action.has_bounded_reals:
            problem = f"the actions are unbounded, {spaces.action}, so SAC cannot be used"
            remedy = "Give the Box finite bounds that cover the useful actions."
            result.note("unbounded", "warning", problem, remedy)


class _Checker:
    def __init__(self, env: Env, result: CheckResult, second_copy: Callable[[], str]) -> None:
        self._adapter, self._result, self._recorder = make_adapter(env), result, AgentRecorder()
        self._random = np.random.default_rng(_SEED)
        self._sample_bytes = 0
        self._second_copy = second_copy
        self._copies = env.envs.num_envs if isinstance(env, FirstCopy) else 1

    def run(self, steps: int, seconds: float) -> None:
        result, deadline = self._result, time.monotonic() + seconds
        events = self._reset(_SEED)
        opening, moves = [self._fingerprint(events)], list[dict[str, Any]]()
        while len(result.step_seconds) < steps and (
            time.monotonic() < deadline or len(result.step_seconds) < 2
        ):
            if not events.turns or events.abandoned:
                result.episodes += 1
                self._recorder.abandon(0)
                events = self._reset(None)
            actions = self._choose(events)
            start = time.perf_counter()
            events = self._adapter.step(actions)
            result.step_seconds.append(time.perf_counter() - start)
            result.actions += len(actions) * self._copies
            self._inspect(events)
            if len(moves) < REPEATED_STEPS and not result.episodes:
                moves.append(actions)
                opening.append(self._fingerprint(events))
        result.samples = {chunk.fragment.policy_id: chunk.fragment for chunk in self._recorder.cut()}
        for agent, sample in result.samples.items():
            self._check_sample(sample, result.agents[agent])
        self._check_repeats(opening, moves)

    def _check_sample(self, sample: Fragment, spaces: Spaces) -> None:
        diagnosis = Diagnosis(spaces)
        diagnosis.observe(sample, (), None)
        if len(sample) >= FEWEST_JUDGED_STEPS:
            for cause in filter(None, (diagnosis.constant_features(), diagnosis.no_choice())):
                problem, _, remedy = cause.partition(". ")
                if not self._result.advises(remedy):
                    self._result.warn(problem[0].lower() + problem[1:], remedy)
        for leaf, values in zip(spaces.observation.leaves, sample.observations, strict=True):
            if leaf.kind == "Box" and leaf.dtype.itemsize >= 4:
                spread = np.ptp(values.astype(np.float64), axis=0)
                if ((spread > 0) & (spread < FEWEST_LEVELS * 2.0**-23 * abs(values[0]))).any():
                    problem = f"an element of {leaf} varies too little beside its size for float32 to show it"
                    self._result.warn(problem, "Subtract its usual value, such as the time of the start.")

    def _check_repeats(self, opening: list[Any], moves: list[dict[str, Any]]) -> None:
        """Play the first steps again, and then once more while another copy plays."""
        failures: list[str] = []

        def repeats(with_second_copy: bool) -> bool:
            seen = [self._fingerprint(self._reset(_SEED))]
            for index, actions in enumerate(moves):
                if with_second_copy and index == len(moves) // 2:
                    failures.append(self._second_copy())
                if seen[-1] != opening[index]:
                    break
                seen.append(self._fingerprint(self._adapter.step(actions)))
            return seen == opening

        is_seeded = repeats(False)
        if is_seeded and not repeats(True) and repeats(False):
            problem = "two copies drive the same outside world, so an evaluation would disturb training"
            self._result.warn(problem, NO_SECOND_COPY)
        if not self._result.has_errors and (failure := failures[0] if failures else self._second_copy()):
            self._result.warn(f"a second copy, which evaluation needs, has failed: {failure}", NO_SECOND_COPY)
        if not is_seeded and not self._result.advises(LEAVE_OUT):  # whose statistics explain it
            problem = "the seed is ignored: the same seed and actions gave another episode"
            remedy = "Call super().reset(seed=seed), and draw from self.np_random alone."
            self._result.note("seed", "warning", problem, remedy)

    def _reset(self, seed: int | None) -> Events:
        start = time.perf_counter()
        events = self._adapter.reset(seed)
        self._result.reset_seconds.append(time.perf_counter() - start)
        self._inspect(events)
        return events

    def _choose(self, events: Events) -> dict[str, Any]:
        chosen = {}
        for agent, turn in events.turns.items():
            spaces = self._spaces(agent)
            mask = flat_mask(turn.mask, spaces.action)
            self._result.masked |= mask is not None
            masks = None if mask is None else mask[None]
            actions, log_probs = random_actions(spaces.action, 1, masks, self._random)
            chosen[agent] = spaces.action.member(spaces.action.for_environment(actions), 0)
            self._sample_bytes += spaces.observation.byte_size
            if self._sample_bytes < MAX_SAMPLE_BYTES or len(self._result.step_seconds) < 3:
                choice = Choice(spaces.observation.split(turn.observation), mask, actions[0], log_probs[0], 0)
                self._recorder.act((0, agent), agent, choice)
        return chosen

    def _inspect(self, events: Events) -> None:
        if events.abandoned:
            return
        for agent, reward in events.rewards.items():
            if not np.isfinite(reward):
                remedy = "Look for a division by zero or an overflow."
                self._result.note("reward", "error", f"a reward is {reward}", remedy)
            self._recorder.reward((0, agent), agent, reward)
        for agent, leaves in self._observations(events).items():
            for leaf, values in zip(self._spaces(agent).observation.leaves, leaves, strict=True):
                flat = values.ravel().astype(np.float64)
                outside = (flat < leaf.low) | (flat > leaf.high)
                if not np.isfinite(flat).all():
                    problem = f"an observation of {leaf} holds NaN or infinity"
                    remedy = "Replace it with a number, as np.nan_to_num does."
                    self._result.note("nan", "error", problem, remedy)
                elif outside.any():
                    index, is_box = outside.argmax(), leaf.kind == "Box"
                    problem = (
                        f"an observation is outside its space: element {index} of {leaf} is {flat[index]:g}"
                    )
                    remedy = "Widen observation_space, or clip the observation."
                    self._result.note(f"outside {is_box}", "warning" if is_box else "error", problem, remedy)
            if agent in events.endings:
                self._recorder.end((0, agent), leaves, events.endings[agent].terminated, {})
        for info in (each for each in events.infos.values() if isinstance(each, dict)):
            numbers = int | float | np.number | np.bool_
            self._result.info_keys |= {str(key) for key, value in info.items() if isinstance(value, numbers)}

    def _observations(self, events: Events) -> dict[str, list[Array]]:
        seen = {agent: each[0] for agent, each in (events.turns | events.endings).items()}
        given = {agent: each for agent, each in seen.items() if each is not None}
        return {agent: self._spaces(agent).observation.split(each) for agent, each in given.items()}

    def _fingerprint(self, events: Events) -> Any:
        observations = {} if events.abandoned else self._observations(events)
        seen = {agent: [leaf.tobytes() for leaf in leaves] for agent, leaves in observations.items()}
        return repr(events.rewards), seen, list(events.endings)

    def _spaces(self, agent: str) -> Spaces:
        if agent not in self._result.agents:
            self._result.agents[agent] = spaces_of_newcomer(self._adapter.env, agent)
        return self._result.agents[agent]
