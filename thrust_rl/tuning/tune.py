"""`tune`: run separate trials or one population, score the winner again, and write its settings."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import yaml

from thrust_rl.api.messages import Json, Source
from thrust_rl.api.settings import configured
from thrust_rl.api.sources import pool_for
from thrust_rl.api.train import run_cluster
from thrust_rl.display.plots import draw_lineage
from thrust_rl.tuning import judge
from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.config.loading import changed, merged, validated
from thrust_rl_core.config.search import Range, search_ranges
from thrust_rl_core.config.section import Scope
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.files import write_for_user
from thrust_rl_learner.algorithms.specs import choose_algorithm
from thrust_rl_learner.storage import trust
from thrust_rl_learner.storage.migrations import upgraded_settings
from thrust_rl_learner.storage.run_directory import choose_path
from thrust_rl_simulator.evaluation.tasks import agent_spaces

logger = logging.getLogger(__name__)

BEST_SETTINGS, LINEAGE_PLOT = "best.yaml", "lineage.png"
POPULATION = "population"


def tune(env: Any = None, *, config: Source | None = None, progress: bool = True, **settings: Any) -> Json:
    """Search for good settings, and return what `thrust-rl tune --json` prints.

    `settings` are those of `train`, with `search`, `trials` and `population`. Limits hold for each trial.
    """
    with configured({"env": env, **settings}, config) as loaded:
        return run_tuning(loaded, progress)


def run_tuning(config: Config, progress: bool) -> Json:
    if config.run_dir and not config.env:
        config = _resumed(config, Path(config.run_dir).expanduser())
    if (spec := config.environment) is None:
        raise UsageError("no environment is named", "Give one, as in: thrust-rl tune CartPole-v1 --steps 1e4")
    if not (config.steps or config.max_time):
        raise UsageError("a trial needs a limit", "Give --steps or --max-time.")
    if not config.evaluation.episodes:
        raise UsageError("trials are scored by evaluation", "Raise evaluation.episodes.")
    with pool_for(config, spec, ()) as pool:
        spaces, *_ = pool.call(agent_spaces).values()
    ranges = search_ranges(config, choose_algorithm(config, spaces, spec.name))
    with _locked(choose_path(config).expanduser().resolve()) as directory:
        logger.info("keeping the study in %s", directory)
        if config.population:
            trials, reason = _evolve(config, directory, progress)
        else:
            trials, reason = _search(config, ranges, directory, progress)
        report: Json = {"reason": reason, "best": None, "trials": trials, "run_dir": str(directory)}
        if reason == "interrupted":
            return report
        if not (complete := [each for each in trials if each["state"] == "complete"]):
            raise ThrustError(f"every trial failed, the last because {trials[-1]['error']}")
        winner = max(complete, key=lambda each: (each["score"], -each["env_steps"]))
        settings = changed(config, winner["settings"]).model_dump(
            mode="json", exclude_unset=True, exclude=Config.scoped(Scope.COMMAND, Scope.STUDY) | {"seed"}
        )
        file = write_for_user(directory / BEST_SETTINGS, yaml.safe_dump(settings, encoding="utf-8"))
        episodes = winner["episodes"] or config.evaluation.episodes
        fresh = judge.play(config, winner["run_dir"], winner["reason"], episodes, fresh=True)
    report["eval_steps"] = sum(each["eval_steps"] for each in trials) + fresh.eval_steps
    return report | {"best": winner | {"fresh_score": fresh.score, "config": str(file)}}


def _resumed(given: Config, directory: Path) -> Config:
    """Lay the given settings over those of the study in a directory, if there is one."""
    if (run := directory / POPULATION).is_dir():
        stored = run_files.read_json(run / run_files.CONFIG)
    elif (run := directory / "trial-0").is_dir():
        from thrust_rl.tuning.study import stored_settings

        stored = stored_settings(directory)
    else:
        return given
    signed = run_files.read_json(run / run_files.CONFIG)
    is_ours = trust.is_trusted(run, signed) and stored["env_args"] == signed["env_args"]
    if trust.code_in(stored).keys() - (trust.code_in(signed).keys() if is_ours else set()):
        raise UsageError(f"the study in {directory} names code, and is not yours", "Repeat its command.")
    kept = validated(upgraded_settings(stored)).model_dump(
        mode="json", exclude_defaults=True, exclude=Config.scoped(Scope.COMMAND)
    )
    return validated(merged(kept, given.model_dump(mode="json", exclude_unset=True)))


def _search(
    config: Config, ranges: Sequence[Range], directory: Path, progress: bool
) -> tuple[list[Json], str]:
    try:
        from thrust_rl.tuning.study import Study
    except ModuleNotFoundError as error:
        raise UsageError(f"tune needs the package {error.name}", "Run: pip install optuna") from error

    study = Study(config, ranges, directory)
    try:
        with _only_warnings_of_runs():
            study.run(progress)
    except KeyboardInterrupt:
        return study.rows(), "interrupted"
    return study.rows(), "finished"


def _evolve(config: Config, directory: Path, progress: bool) -> tuple[list[Json], str]:
    """Train a population. It is one trial, with the settings of the last round's strongest member."""
    if config.trials not in (None, config.population):
        logger.warning("trials is ignored, since a population trains its %d members once.", config.population)
    result = run_cluster(changed(config, {"run_dir": directory / POPULATION}), progress)
    if result.reason == "interrupted":
        return [], result.reason
    if not (rounds := run_files.read_metrics(Path(result.run_dir), run_files.LINEAGE)):
        raise UsageError(
            "the run ended before every member had had a turn", "Raise the limit, or lower turn_steps."
        )
    write_for_user(directory / LINEAGE_PLOT, draw_lineage(rounds, "png"))
    strongest = max(rounds[-1]["members"], key=lambda each: each["score"])
    score = judge.own_score(config, result) or judge.play(config, result.run_dir, result.reason, 1)
    trial = {"number": 0, "state": "complete", **score._asdict()}
    trial |= {"env_steps": result.env_steps, "settings": strongest["settings"], "reason": result.reason}
    return [trial | {"error": None, "run_dir": result.run_dir}], "finished"


@contextmanager
def _locked(directory: Path) -> Iterator[Path]:
    remedy = "Use another --run-dir."
    if (directory / run_files.RECORD).exists():
        raise UsageError(f"{directory} is a run, and not a study", remedy)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / run_files.LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ThrustError(
            f"another study is using {directory}", "Stop it, or use another --run-dir."
        ) from None
    except OSError as error:
        raise ThrustError(f"cannot write to {directory}: {error.strerror}", remedy) from error
    with lock:
        yield directory


@contextmanager
def _only_warnings_of_runs() -> Iterator[None]:
    """Keep each stage of each trial from announcing itself in the middle of the table."""
    names = () if logger.isEnabledFor(logging.DEBUG) else ("thrust_rl_learner", run_cluster.__module__)
    with ExitStack() as stack:
        for each in map(logging.getLogger, names):
            stack.callback(each.setLevel, each.level)
            each.setLevel(logging.WARNING)
        yield
