"""Measuring saved policies and controllers."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from thrust_rl.api.messages import Json, Source
from thrust_rl.api.settings import configured
from thrust_rl.api.sources import PolicySource, environment_for, info_keys_for, named_sources, pool_for
from thrust_rl.display.video import MAX_FRAMES, Video
from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_simulator.evaluation.episodes import Played
from thrust_rl_simulator.evaluation.pool import Pool
from thrust_rl_simulator.evaluation.series import Series, interval, summary, warn_of_clipping
from thrust_rl_simulator.evaluation.tasks import Episode, agent_spaces, wrappers_left_out

logger = logging.getLogger(__name__)

FRESH_SEED = 2**32  # whose episodes neither chose `best.policy`, nor were trained on or recorded
FAR_LESS = 0.25  # as a share of the return in training


@dataclass(frozen=True)
class EvaluationOptions:
    """What to measure. `source` may be a list. A source or an `opponent` may be a controller, or `random`."""

    source: Source | Sequence[Source]
    episodes: int = 10
    stochastic: bool = False
    max_steps: int = 100_000
    policy: str | None = None
    opponent: Source | None = None
    baseline: bool = False
    video: Source | None = None


def evaluate(source: Any, env: Any = None, *, config: Source | None = None, **settings: Any) -> Json:
    """Return what `thrust-rl eval --json` prints. `settings` are its options, and keys of the config.

    `source` is a path, a controller's name, function or class, or a list of these.
    """
    given = {key: settings.pop(key) for key in EvaluationOptions.__dataclass_fields__ if key in settings}
    with (
        configured({"env": env, **settings}, config) as loaded,
        named_sources([given.pop("opponent", None), *_listed(source)]) as (opponent, *sources),
    ):
        return run_evaluation(EvaluationOptions(sources, opponent=opponent, **given), loaded)


def run_evaluation(options: EvaluationOptions, config: Config) -> Json:
    """Return the first source's report. Its key `sources` has the report of each, on the same episodes."""
    sources = [PolicySource.read(each) for each in _listed(options.source)]
    _check(options, sources)
    opponents = [] if options.opponent is None else [PolicySource.read(options.opponent)]
    spec, seed = environment_for(sources, config), FRESH_SEED if config.seed is None else config.seed
    terms = (seed, 0, options.max_steps, info_keys_for(sources, config))
    opponent = opponents[0].contestant(options.stochastic) if opponents else None
    with ExitStack() as stack:
        video = stack.enter_context(closing(Video(Path(options.video)))) if options.video else None
        pool = stack.enter_context(pool_for(config, spec, sources + opponents, renders=video is not None))
        pool.call(agent_spaces)  # so that an environment which cannot be built is tried once
        reports, series = list[Json](), []
        for source in sources:
            first = Episode(source.contestant(options.stochastic), *terms, opponent, options.policy)
            played: dict[int, Played] = {}
            if source.is_controller and spec.wrappers and not opponent:
                first, played = _for_controller(pool, first, "wrappers" in config.model_fields_set)
            filmed = replace(first, film=video.add if video else None)
            failures = _play(pool, filmed, options.episodes, config, played := {} if video else played)
            warn_of_clipping(source.name, [*played.values()])
            reports.append(_report(source, played) | {"failures": failures})
            series.append((first, played))
        report = reports[0] | {"sources": reports, "seed": seed, "advice": None}
        if video:
            report["video"] = str(video.save())
            if video.frames == MAX_FRAMES:
                logger.warning("the video holds only the first %d frames.", MAX_FRAMES)
        if options.baseline:
            first, played = series[0][0], {}
            at_random = replace(first, contestant=first.contestant._replace(at_random=True))
            _play(pool, at_random, options.episodes, config, played)
            random = summary([*played.values()])
            report |= {f"random_{key}": random[key] for key in ("mean_return", "std_return", "interval")}
    for each, (_, played) in zip(reports[1:], series[1:], strict=True):
        shared = sorted(played.keys() & series[0][1].keys())
        gains = [played[index].total_reward - series[0][1][index].total_reward for index in shared]
        each["difference_interval"] = interval(gains)
    for trained_in in (source.trained_in for source in sources):
        if trained_in and trained_in.name and (difference := spec.difference(trained_in)):
            logger.info("unlike in training, this has %s", difference)
    if not (options.stochastic or options.opponent or options.policy):
        report["advice"] = _advice_to_sample(sources[0], spec, report)
    if capped := sum(each["capped_episodes"] for each in reports):
        logger.warning("%d episodes were cut off at %d steps. See --max-steps.", capped, options.max_steps)
    return report


def _play(pool: Pool, first: Episode, count: int, config: Config, played: dict[int, Played]) -> list[Json]:
    """Add the episodes that `played` lacks, and return the failures."""
    series = Series(pool, first.seed, config.max_failures, has_seats=bool(first.opponent))
    tasks = {index: replace(first, index=index).play for index in range(count) if index not in played}
    played.update(series.play(tasks, has_worked=bool(played)))
    return series.failures


def _for_controller(pool: Pool, first: Episode, are_named: bool) -> tuple[Episode, dict[int, Played]]:
    """Choose the environment that a controller was written for, and return any episode that this took.

    A run's wrappers are its policy's. Those that the command names apply, unless its actions do not fit.
    """

    def misfit(episode: Episode) -> tuple[float, dict[int, Played]]:
        ((_, played),) = pool.outcomes([episode.play])
        if isinstance(played, ThrustError):
            return math.inf, {}
        return played.clipped / max(1, played.length), {0: played}

    share, as_named = misfit(first) if are_named else (math.inf, {})
    if not (share and (left_out := pool.call(wrappers_left_out))):
        return first, as_named
    bare = replace(first, is_bare=True)
    bare_share, as_bare = misfit(bare) if are_named else (0, {})
    if bare_share >= share / 2:
        return first, as_named
    reason = (
        "its actions fit only without" if are_named else "a run's wrappers apply to it only with --wrapper"
    )
    logger.warning("%s plays without %s, since %s.", first.contestant.name, ", ".join(left_out), reason)
    return bare, as_bare


def _advice_to_sample(source: PolicySource, spec: EnvironmentSpec, report: Json) -> str | None:
    """Point to sampled actions, if greedy ones score far less than those did in the same run's training."""
    if not (source.run_directory and source.trained_in) or spec.difference(source.trained_in):
        return None
    rows = run_files.read_metrics(source.run_directory)
    rows = [row for row in rows if row.get("mean_return") is not None]
    later = (row for row in rows if row.get("policy_version", 0) >= report["policy_version"])
    if not rows or any(each.actor.exploration for each in source.snapshots.values()):
        return None
    sampled = next(later, rows[-1])["mean_return"]
    if sampled - max(report["interval"] or [report["mean_return"]]) <= FAR_LESS * abs(sampled):
        return None
    return f"Training, which samples its actions, got {sampled:.4g}. To play as it did, add --stochastic."


def _listed(source: Any) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def _check(options: EvaluationOptions, sources: list[PolicySource]) -> None:
    if options.episodes < 1 or options.max_steps < 1 or not sources:
        raise UsageError("episodes and max_steps must be at least 1, and there must be a source.")
    if options.video and len(sources) > 1:
        raise UsageError("a video shows one source", "Give one, or leave --video out.")
    if options.policy:
        for source in sources:
            if not source.snapshots:
                remedy = "Leave --policy out, or use --baseline on a run."
                raise UsageError("a controller or random play has no policies", remedy)
            run_files.pick(source.snapshots, options.policy)


def _report(source: PolicySource, played: dict[int, Played]) -> Json:
    better = None if source.version is None else run_files.better_than(Path(source.name), source.version)
    facts = {"source": source.name, "policy_version": source.version, "better": better}
    return summary([played[index] for index in sorted(played)]) | facts
