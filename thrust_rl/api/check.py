"""The check of whether an environment will train, with which algorithms, and how fast."""

import importlib.util
import math
import statistics
import time
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from thrust_rl.api.messages import Json, Source
from thrust_rl.api.settings import configured
from thrust_rl_core.config import Config
from thrust_rl_core.config.command import train_command
from thrust_rl_core.config.loading import changed, validated
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import findings
from thrust_rl_core.user_code.findings import NORMALIZERS
from thrust_rl_learner.algorithms.specs import (
    advice_for_goals,
    advice_for_slow_steps,
    choose_algorithm,
    fitting_algorithms,
    replay_for_slow_steps,
)
from thrust_rl_simulator.envs.mask_finder import MASK_IN_INFO, MOVE_MASK
from thrust_rl_simulator.evaluation.env_checker import NO_SECOND_COPY, CheckResult, check_environment
from thrust_rl_simulator.evaluation.pool import Pool
from thrust_rl_simulator.settings import Settings

STEPS, SECONDS = 1000, 5.0
TIMED_UPDATES = 10
MOST_REMEDIES = 3
TIMEOUT_MARGIN = 4  # times the longest call that was seen


def check(env: Any, *, config: Source | None = None, **settings: Any) -> Json:
    """Return what `thrust-rl check --json` prints. `settings` are keys of the config."""
    with configured({"env": env, **settings}, config) as loaded:
        return run_check(loaded)


def run_check(config: Config) -> Json:
    """Check an environment. Its `command` has whichever remedies are settings, and is itself checked."""
    report, result = _check(config)
    mended, latest = config, report
    for _ in range(MOST_REMEDIES):
        if (remedied := _remedied(mended, result)) == mended:
            break
        mended = remedied
        try:
            latest, result = _check(mended)
            report["steps"] += latest["steps"]
        except ThrustError:  # such as a wrapper whose package is missing, which the finding names
            return report | {"command": None}
    unlimited = mended.model_copy(update={"steps": None, "max_time": None})  # those were the check's own
    command = train_command(_suited(unlimited, latest, result)) if latest["ok"] else None
    return report | {"command": command, "advice": latest["advice"]}


def _suited(config: Config, report: Json, result: CheckResult) -> Config:
    """Add timeouts that fit the environment's pace, and the algorithm that is advised for slow steps."""
    longest = {"step_timeout": result.step_seconds, "reset_timeout": result.reset_seconds}
    longest["build_timeout"] = [result.build_seconds]
    needed = {key: TIMEOUT_MARGIN * max(each, default=0) for key, each in longest.items()}
    settings: Json = {key: math.ceil(each) for key, each in needed.items() if each > getattr(config, key)}
    step_seconds = report["step_seconds"] or 0
    replay = replay_for_slow_steps(config, report["algo"], result.agents.values(), step_seconds)
    if replay and not config.algo:
        settings["algo"] = replay
    return changed(config, settings)


def _remedied(config: Config, result: CheckResult) -> Config:
    """Apply the remedies that are settings."""
    settings, wrappers = config.model_dump(exclude_unset=True), config.wrapper_list
    if (needed := result.needed) and needed.wrapper["name"] not in (each["name"] for each in wrappers):
        wrappers.insert(0 if needed.innermost else len(wrappers), needed.wrapper)
    elif result.advises(MOVE_MASK) and wrappers:
        wrappers.insert(0, MASK_IN_INFO)
    wrappers = [each for each in wrappers if each["name"] not in NORMALIZERS]
    if result.advises(NO_SECOND_COPY) and config.simulators > 1:
        settings["simulators"] = 1
    return validated(settings | {"wrappers": wrappers})


def _check(config: Config) -> tuple[Json, CheckResult]:
    if (spec := config.environment) is None:
        raise UsageError("no environment is named", "Give one, as in: thrust-rl check CartPole-v1")
    limits: dict[str, Any] = {"steps": config.steps or STEPS, "seconds": config.max_time or SECONDS}
    task = partial(check_environment, **limits, critic=config.critic_view, needs_copies=config.simulators > 1)
    with Pool(Settings.of(config), spec, min(1, config.simulators), is_lenient=True) as pool:
        result = pool.call(task)
    with findings.sent_to(result.warn):
        learner = _learner_figures(config, result)
    first, *others = [fitting_algorithms(config, spaces) for spaces in result.agents.values()] or [[]]
    has_goals = result.has_compute_reward and "" in result.agents
    goals = advice_for_goals(config, result.agents[""]) if has_goals else None
    step_seconds = statistics.fmean(result.step_seconds) if result.step_seconds else None
    report = {
        "env": spec.name,
        "ok": not result.has_errors,
        "agents": [_describe(agent, spaces) for agent, spaces in result.agents.items()],
        "action_masks": result.masked,
        "info_keys": sorted(result.info_keys),
        "algorithms": [name for name in first if all(name in each for each in others)],
        "steps": result.steps,
        "episodes": result.episodes,
        "step_seconds": step_seconds,
        "reset_seconds": statistics.median(result.reset_seconds) if result.reset_seconds else None,
        "steps_per_second": result.steps_per_second,
        **learner,
        "advice": goals
        or advice_for_slow_steps(config, learner["algo"], result.agents.values(), step_seconds or 0),
        "findings": [asdict(finding) for finding in result.findings.values()],
        "traceback": result.trace,
    }
    return report, result


def _has_learner() -> bool:
    """Whether the learner's packages are installed, as they are not on a simulator's host."""
    return all(map(importlib.util.find_spec, ("psutil", "threadpoolctl", "torch")))


def _describe(agent: str, spaces: Spaces) -> Json:
    return {
        "agent": agent,
        "observation": [str(leaf) for leaf in spaces.observation.leaves],
        "has_image": spaces.observation.has_image,
        "action": str(spaces.action),
    }


def _learner_figures(config: Config, result: CheckResult) -> Json:
    """Time real updates on the sample steps, and say how many simulators would keep that learner busy."""
    figures = dict.fromkeys(("algo", "device", "learner_steps_per_second", "simulators_that_pay"))
    if result.has_errors or not result.samples or not _has_learner():
        return figures
    from thrust_rl_learner.runtime.process import tuned_process

    with tuned_process():
        return figures | _timed_updates(config, result)


def _padded(sample: Fragment, spaces: Spaces, config: Config) -> Fragment:
    """Add zeros for the states of a GRU and of a game, whose values do not change the time of an update."""
    rows = len(sample.observations[0])
    given = dict(zip(spaces.observed, sample.observations, strict=True))
    leaves = [
        given.get(index, np.zeros((rows, *leaf.shape), leaf.wire_dtype))
        for index, leaf in enumerate(spaces.leaves)
    ]
    width = config.memory.column_width(spaces.action.width)
    memory = {"memory": np.zeros((len(sample), width), np.float32)} if width else {}
    return replace(sample, observations=leaves, columns=sample.columns | memory)


def _timed_updates(config: Config, result: CheckResult) -> Json:
    from thrust_rl_learner.algorithms.registry import AlgorithmFactory

    agent, sample = next(iter(result.samples.items()))
    try:
        spaces = result.with_states[agent]
        name = choose_algorithm(config, spaces, config.env or "")
        if ":" in name:  # a user's algorithm may do anything with its steps, such as writing them down
            return {"algo": name}
        any_reward = (lambda *goals: 0.0) if result.has_compute_reward else None
        factory = AlgorithmFactory(config, seed=0, compute_reward=any_reward)
        algorithm = factory.build(name, spaces)
    except UsageError as error:
        result.note("learner", "error", error.problem, error.remedy)
        return {}
    sample, times = _padded(sample, spaces, config), list[float]()
    while len(times) < 2 or (len(times) < TIMED_UPDATES and sum(times) < 1):
        while algorithm.steps_wanted():
            algorithm.receive(sample, "")
        start = time.perf_counter()
        algorithm.update()
        algorithm.actor()
        times.append(time.perf_counter() - start)
    speed = algorithm.flow.batch / statistics.median(times[1:])
    needed = math.ceil(speed / (result.steps_per_second or math.inf))
    paying = min(needed, algorithm.flow.budget, config.max_simulators)
    figures = {"learner_steps_per_second": speed, "simulators_that_pay": paying}
    return {"algo": name, "device": algorithm.device, **figures}
