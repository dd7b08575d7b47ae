"""Measuring saved policies and controllers."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl.api.policies import Source
from thrust_rl.api.settings import configured
from thrust_rl.api.sources import PolicySource, build_environment, environment_for, named_sources
from thrust_rl.display.video import MAX_FRAMES, Video
from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError
from thrust_rl_simulator.evaluation.episodes import EpisodeRunner, Evaluation, Player

logger = logging.getLogger(__name__)

# The 97.5% point of Student's t, as a series in 1 / degrees of freedom. The last term makes it exact for 1.
_T_SERIES = (1.96, 2.3723, 2.8225, 2.5558, 1.5895, 1.4061)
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


def evaluate(
    source: Any, env: Any = None, *, config: Source | None = None, **settings: Any
) -> dict[str, Any]:
    """Return what `thrust-rl eval --json` prints. `settings` are its options, and keys of the config.

    `source` is a path, a controller's name, function or class, or a list of these.
    """
    given = {key: settings.pop(key) for key in EvaluationOptions.__dataclass_fields__ if key in settings}
    with (
        configured({"env": env, **settings}, config) as loaded,
        named_sources([given.pop("opponent", None), *_listed(source)]) as (opponent, *sources),
    ):
        return run_evaluation(EvaluationOptions(sources, opponent=opponent, **given), loaded)


def run_evaluation(options: EvaluationOptions, config: Config) -> dict[str, Any]:
    """Return the first source's report. Its key `sources` has the report of each, on the same episodes."""
    seed, sources = config.seed or 0, [PolicySource.read(each) for each in _listed(options.source)]
    _check(options, sources)
    players = [source.player(seed, options.stochastic) for source in sources]
    opponent = None if options.opponent is None else PolicySource.read(options.opponent)
    spec = environment_for(sources, config)
    with ExitStack() as stack:
        video = stack.enter_context(closing(Video(Path(options.video)))) if options.video else None
        env = build_environment(stack, spec, config.first_port, rendering=video is not None)

        def measure(player: Player, film: Video | None = None) -> Evaluation:
            runner = EpisodeRunner(
                env, spec.name, options.max_steps, watch=lambda *_: film.add(env) if film else None
            )
            if opponent:
                return runner.match(
                    player,
                    opponent.player(seed + 1, options.stochastic),
                    options.episodes,
                    seed,
                    options.policy,
                )
            return runner.measure(player, options.episodes, seed, options.policy)

        reports = [
            _report(source, measure(player, video)) for source, player in zip(sources, players, strict=True)
        ]
        report = reports[0] | {"sources": reports, "advice": None}
        if video:
            report["video"] = str(video.save())
            if video.frames == MAX_FRAMES:
                logger.warning("the video holds only the first %d frames.", MAX_FRAMES)
        if options.baseline:
            at_random = measure(players[0].at_random())
            report |= {"random_mean_return": at_random.mean_return, "random_std_return": at_random.std_return}
    for each in reports[1:]:
        each["difference_interval"] = interval(np.subtract(each["returns"], reports[0]["returns"]).tolist())
    for trained_in in (source.trained_in for source in sources):
        if trained_in and trained_in.name and (difference := spec.difference(trained_in)):
            logger.info("unlike in training, this has %s", difference)
    if not (options.stochastic or options.opponent or options.policy):
        report["advice"] = _advice_to_sample(sources[0], spec, report)
    if capped := sum(each["capped_episodes"] for each in reports):
        logger.warning("%d episodes were cut off at %d steps. See --max-steps.", capped, options.max_steps)
    return report


def _advice_to_sample(source: PolicySource, spec: EnvironmentSpec, report: dict[str, Any]) -> str | None:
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


def interval(values: Sequence[float]) -> list[float] | None:
    """Return the 95% confidence interval of the mean, by Student's t. One value has none."""
    if len(values) < 2:
        return None
    t = sum(term / (len(values) - 1) ** power for power, term in enumerate(_T_SERIES))
    mean, half = float(np.mean(values)), t * float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return [mean - half, mean + half]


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
                raise UsageError(
                    "a controller or random play has no policies",
                    "Leave --policy out, or use --baseline on a run.",
                )
            run_files.pick(source.snapshots, options.policy)


def _report(source: PolicySource, evaluation: Evaluation) -> dict[str, Any]:
    report = asdict(evaluation)
    report |= report.pop("outcomes")
    version = max((each.version for each in source.snapshots.values()), default=None)
    return report | {
        "source": source.name,
        "interval": interval(evaluation.returns),
        "policy_version": version,
    }
