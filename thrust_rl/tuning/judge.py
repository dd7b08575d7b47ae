"""Scoring a trial's policy by greedy episodes."""

from pathlib import Path
from typing import NamedTuple

from thrust_rl.api.evaluate import EvaluationOptions, run_evaluation
from thrust_rl.api.sources import RANDOM
from thrust_rl.api.train import Result
from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.config.loading import changed
from thrust_rl_core.errors import ThrustError


class Score(NamedTuple):
    score: float
    episodes: int
    eval_steps: int  # of the whole run


def own_score(config: Config, result: Result) -> Score | None:
    """Return the evaluation of a run's last policy, or of the one that reached the target, if it has that."""
    latest = result.evaluation
    if latest and (latest["policy_version"] == result.policy_version or _was_chosen(config, result.reason)):
        return Score(latest["mean_return"], latest["episodes"], result.eval_steps)
    return None


def play(config: Config, run_dir: str, reason: str, episodes: int, fresh: bool = False) -> Score:
    """Score that policy here. `fresh` takes seeds by which no trial was chosen."""
    options = EvaluationOptions(
        Path(run_dir, run_files.BEST if _was_chosen(config, reason) else ""),
        episodes,
        max_steps=config.evaluation.max_steps,
        opponent=RANDOM if config.self_play.enabled else None,
    )
    report = run_evaluation(options, changed(config, {"seed": config.evaluation.seed + fresh}))
    for failure in report["failures"]:
        raise ThrustError(f"an episode that was to score it failed: {failure['error']}")
    return Score(report["mean_return"], episodes, round(report["mean_length"] * episodes))


def _was_chosen(config: Config, reason: str) -> bool:
    return reason == "target" and config.evaluation.decides_target
