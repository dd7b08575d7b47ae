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
from thrust_rl_core.spaces.critic_view import CriticView
from thrust_rl_core.spaces.masks import flat_mask
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import findings
from thrust_rl_core.user_code.findings import LEAVE_OUT
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_simulator.envs.adapters import Events, make_adapter
from thrust_rl_simulator.envs.factory import layers_of, wrapped_attribute
from thrust_rl_simulator.envs.game_state import with_states
from thrust_rl_simulator.envs.spaces import agents_of, warn_about_spaces
from thrust_rl_simulator.envs.vectorized import FirstCopy
from thrust_rl_simulator.evaluation.episodes import EpisodeRunner, Lineup, Player
from thrust_rl_simulator.evaluation.pool import Pool
from thrust_rl_simulator.evaluation.workbench import Workbench
from thrust_rl_simulator.supervision.watchdog import Phase

REPEATED_STEPS = 10
MAX_SAMPLE_BYTES = 1 << 24
FEWEST_JUDGED_STEPS = 200  # before a value that has not changed is named
FEWEST_LEVELS = 4  # that float32 must have within the range of a feature
NO_SECOND_COPY = (
    "Give each copy its own with {index}, {port} or {workdir} in an argument. Or run one simulator."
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
    with_states: dict[str, Spaces] = field(default_factory=dict)  # the agents, as a central critic sees them
    build_seconds: float = 0.0
    has_compute_reward: bool = False
    steps: int = 0  # on every copy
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
    bench: Workbench, steps: int, seconds: float, critic: CriticView, needs_copies: bool
) -> CheckResult:
    """Take at most `steps` steps, and none but the first two after `seconds`."""
    result = CheckResult()
    with findings.sent_to(result.warn):
        _check(bench, result, steps, seconds, critic, needs_copies)
    return result


def _check(
    bench: Workbench, result: CheckResult, steps: int, seconds: float, critic: CriticView, needs_copies: bool
) -> None:
    start = time.perf_counter()
    env = bench.env()
    result.build_seconds = time.perf_counter() - start
    result.has_compute_reward = wrapped_attribute(env, "compute_reward") is not None
    try:
        with user_code(bench.spec.name):
            result.agents = agents_of(env)
            warn_about_spaces(result.agents)
            _Checker(bench, result, steps, seconds).run(needs_copies)
            bench.watchdog.enter(Phase.RESET)
            result.with_states = with_states(result.agents, critic, env)
    except UsageError as error:
        result.needed = error if isinstance(error, NeedsWrapper) else result.needed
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


def _step_once(bench: Workbench) -> None:
    EpisodeRunner(bench.env(), bench.spec.name, 1, bench.watchdog).play(Lineup(Player({}, 0)), 0, 0)


class _Checker:
    def __init__(self, bench: Workbench, result: CheckResult, steps: int, seconds: float) -> None:
        env = bench.env()
        self._bench, self._result = bench, result
        self._adapter, self._recorder = make_adapter(env), AgentRecorder()
        self._random = np.random.default_rng(_SEED)
        self._sample_bytes = 0
        self._most_steps, self._seconds = steps, seconds
        self._spent = 0.0  # on steps, and on all resets but the first
        self._inspects = True  # which it does not while it repeats steps
        self._copies = env.envs.num_envs if isinstance(env, FirstCopy) else 1

    def run(self, needs_copies: bool) -> None:
        result, events = self._result, self._reset(_SEED)
        opening, moves = [self._fingerprint(events)], list[dict[str, Any]]()
        # These steps are taken up to four times, and another copy takes one.
        while events.turns and not events.abandoned and len(moves) < REPEATED_STEPS:
            if moves and not self._has_room(3 * len(moves) + 5):
                break
            moves.append(self._choose(events))
            events = self._step(moves[-1])
            opening.append(self._fingerprint(events))
        if not events.abandoned:
            self._choose(events)  # which completes the last step of the sample
        self._inspects = False
        if result.steps + len(moves) <= self._most_steps:
            self._check_repeats(opening, moves, needs_copies)
        self._inspects, is_under_way = True, False
        while self._has_room(1):
            if not (is_under_way and events.turns) or events.abandoned:
                self._recorder.abandon(0)
                events, is_under_way = self._reset(None), True
            events = self._step(self._choose(events))
        result.samples = {chunk.fragment.policy_id: chunk.fragment for chunk in self._recorder.cut()}
        for agent, sample in result.samples.items():
            self._check_sample(sample, result.agents[agent])
        if sample_of_one := result.samples.get(""):
            self._check_time_limit(sample_of_one)

    def _has_room(self, steps: int) -> bool:
        """Return whether so many more steps fit in the limits, at the pace so far."""
        result = self._result
        spent = self._spent + steps * result.step_seconds[-1]
        return result.steps + steps <= self._most_steps and spent <= self._seconds

    def _reset(self, seed: int | None) -> Events:
        seconds = self._result.reset_seconds
        events = self._call(Phase.RESET, lambda: self._adapter.reset(seed), seconds)
        self._spent += seconds[-1] * (len(seconds) > 1)
        self._inspect(events)
        return events

    def _step(self, actions: dict[str, Any]) -> Events:
        result = self._result
        events = self._call(Phase.STEP, lambda: self._adapter.step(actions), result.step_seconds)
        self._spent += result.step_seconds[-1]
        result.steps += 1
        result.episodes += not events.turns or events.abandoned
        result.actions += len(actions) * self._copies
        self._inspect(events)
        return events

    def _call(self, phase: Phase, call: Callable[[], Events], seconds: list[float]) -> Events:
        """Make a call of the environment under the watchdog, and add its time to `seconds`."""
        self._bench.watchdog.enter(phase)
        start = time.perf_counter()
        events = call()
        seconds.append(time.perf_counter() - start)
        self._bench.watchdog.enter(Phase.OURS)
        return events

    def _check_time_limit(self, sample: Fragment) -> None:
        """Name episodes that all terminate at one length, unless the observation shows how far they are."""
        ended = [each for each in sample.split() if each.ends_episode]
        lengths = {len(each) for each in ended}
        any_truncated = any(each.columns["truncated"][-1] for each in ended)
        if len(ended) < 2 or lengths == {1} or len(lengths) > 1 or any_truncated:
            return
        (length,) = lengths
        for first, second in zip(ended[0].observations, ended[1].observations, strict=True):
            rises = np.sign(np.diff(first.astype(float), axis=0))
            if ((first == second).all(axis=0) & (abs(rises.sum(axis=0)) == length)).any():
                return
        wrapper = {"name": "TruncateAt", "args": {"steps": length}}
        problem = (
            f"every episode terminates after {length} steps, so a time limit is taken for the task's end"
        )
        remedy = "Return truncated=True there, or add the wrapper TruncateAt."
        self._result.warn(problem, remedy)
        self._result.needed = NeedsWrapper(problem, remedy, wrapper, innermost=False)

    def _second_copy(self) -> str:
        """Take a step in another process, and return what went wrong, if anything."""
        self._result.steps += 1
        pool = Pool(self._bench.settings, self._bench.spec, is_lenient=True)
        with pool, findings.sent_to(lambda *_: None):
            ((_, failure),) = pool.outcomes([_step_once])
        return str(failure or "").removesuffix(".")

    def _check_sample(self, sample: Fragment, spaces: Spaces) -> None:
        diagnosis = Diagnosis(spaces)
        diagnosis.observe(sample, (), None)
        if len(sample) >= FEWEST_JUDGED_STEPS:
            for cause in filter(None, (diagnosis.constant_features(), diagnosis.no_choice())):
                if not self._result.advises(cause.remedy):
                    self._result.warn(*cause)
        for leaf, values in zip(spaces.observation.leaves, sample.observations, strict=True):
            if leaf.kind == "Box" and leaf.dtype.itemsize >= 4:
                spread = np.ptp(values.astype(np.float64), axis=0)
                if ((spread > 0) & (spread < FEWEST_LEVELS * 2.0**-23 * abs(values[0]))).any():
                    problem = f"an element of {leaf} varies too little beside its size for float32 to show it"
                    self._result.warn(problem, "Subtract its usual value, such as the time of the start.")

    def _check_repeats(self, opening: list[Any], moves: list[dict[str, Any]], needs_copies: bool) -> None:
        """Play the first steps again, and then once more while another copy plays."""
        failures: list[str] = []

        def repeats(with_second_copy: bool) -> bool:
            seen = [self._fingerprint(self._reset(_SEED))]
            for index, actions in enumerate(moves):
                if with_second_copy and index == len(moves) // 2:
                    failures.append(self._second_copy())
                if seen[-1] != opening[index]:
                    break
                seen.append(self._fingerprint(self._step(actions)))
            return seen == opening

        is_seeded = repeats(False)
        is_bundled = self._bench.factory and self._bench.factory.is_bundled
        has_room = needs_copies or self._has_room(2 * len(moves) + 1)
        if has_room and not (is_bundled or self._result.has_errors):
            if is_seeded and not repeats(True) and repeats(False):
                problem = "two copies drive the same outside world, so simulators would disturb each other"
                self._result.warn(problem, NO_SECOND_COPY)
            if failure := failures[0] if failures else self._second_copy():
                self._result.warn(f"a second copy has failed: {failure}", NO_SECOND_COPY)
        if not is_seeded and not self._result.advises(LEAVE_OUT):  # whose statistics explain it
            problem = "the seed is ignored: the same seed and actions gave another episode"
            remedy = "Call super().reset(seed=seed), and draw from self.np_random alone."
            self._result.note("seed", "warning", problem, remedy)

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
        if events.abandoned or not self._inspects:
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
                    element = f"element {index} of {leaf} is {flat[index]:g}"
                    problem = f"an observation is outside its space: {element}"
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
        return self._adapter.spaces_of(agent, self._result.agents)
