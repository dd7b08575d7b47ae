"""Separate trials, which Optuna chooses and prunes, and keeps in a file so that a study resumes."""

import itertools
import json
import logging
import math
import secrets
import statistics
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState
from sqlalchemy import URL

from thrust_rl.api.messages import Json
from thrust_rl.api.train import LocalFleet, Result, run_cluster, run_learner
from thrust_rl.display.tables import aligned, brief
from thrust_rl.tuning import judge
from thrust_rl_core.config import Config
from thrust_rl_core.config.loading import changed, validated
from thrust_rl_core.config.search import Range
from thrust_rl_core.config.section import Scope
from thrust_rl_core.errors import EnvironmentFailure, ThrustError, UsageError
from thrust_rl_core.user_code.digest import code_digest, was_edited
from thrust_rl_learner.storage.migrations import upgraded_settings
from thrust_rl_learner.storage.resuming import differences

logger = logging.getLogger(__name__)

STORE = "study.db"
DEFAULT_TRIALS = 20
STAGES = 4  # a trial may be pruned after each equal share of its limit
UNPRUNED_TRIALS, RANDOM_TRIALS = 3, 5
MOST_DRAWS = 1000  # in search of settings that no trial has had
MOST_FAILURES = 3  # in a row
_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


class Study:
    def __init__(self, config: Config, ranges: Sequence[Range], directory: Path) -> None:
        """Open the study in `directory`, or begin one."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._ranges, self._directory = ranges, directory
        self._storage = _storage(directory)
        self._study = optuna.create_study(
            storage=self._storage, study_name="tune", direction="maximize", load_if_exists=True
        )
        self._config = self._settled(config)
        combinations = math.prod(len(each.choices) or math.inf for each in ranges)
        self._count = config.trials or int(min(DEFAULT_TRIALS, combinations))
        self._study.set_user_attr("trials", self._count)
        if combinations <= self._count:
            choices = ([(each.key, json.dumps(value)) for value in each.choices] for each in ranges)
            for settings in itertools.product(*choices):
                self._study.enqueue_trial(dict(settings), skip_if_exists=True)

    def rows(self) -> list[Json]:
        """Describe each trial that has ended."""
        return [
            {"number": each.number, "state": _STATES[each.state], "env_steps": 0, "eval_steps": 0}
            | {"score": each.value if each.state == TrialState.COMPLETE else None, "episodes": 0}
            | {"settings": {}, "reason": None, "error": None, "run_dir": str(self._run_dir(each.number))}
            | each.user_attrs
            for each in self._study.trials
            if each.state in _STATES
        ]

    def run(self, progress: bool) -> None:
        """Run the trials that are left. Ctrl-C saves the present one, and raises KeyboardInterrupt."""
        failures, shown, last = 0, 0, None
        with closing(LocalFleet(self._directory, self._study.user_attrs["id"])) as fleet:
            while len(self.rows()) < self._count:
                trial = self._next_trial()
                try:
                    last, failures = self._train(trial, fleet, progress), 0
                except ThrustError as error:
                    failures += 1
                    if isinstance(error, EnvironmentFailure) or failures == MOST_FAILURES:
                        raise
                    logger.warning("trial %d failed: %s", trial.number, error)
                    trial.set_user_attr("error", str(error))
                    self._study.tell(trial, state=TrialState.FAIL)
                    fleet.close()  # its simulators may have been refused
                lines = self._lines()
                if progress:
                    print(*lines[shown:], sep="\n", file=sys.stderr, flush=True)
                shown = len(lines)
        if last and "listen" in self._config.model_fields_set:
            run_learner(last, progress=False)  # that run is finished, and tells simulators on other hosts so

    def _lines(self) -> list[str]:
        """Return a heading and a line for each trial. Wide columns let lines be printed singly."""
        keys = [each.key for each in self._ranges]
        rows = [("trial", "state", "steps", "score", *keys)]
        for each in self.rows():
            values = (each["score"], *(each["settings"].get(key, "default") for key in keys))
            rows.append((str(each["number"]), each["state"], f"{each['env_steps']:,}", *map(brief, values)))
        return aligned(rows, min_width=10)

    def _settled(self, config: Config) -> Config:
        """Return the config with the study's seed, and refuse settings that differ from the study's."""
        stored = self._study.user_attrs.get("settings")
        if config.seed is None:
            config = changed(config, {"seed": stored["seed"] if stored else secrets.randbits(31)})
        settings, digest = _shared(config), code_digest(config.environment) if config.environment else ""
        if not stored:
            self._study.set_user_attr("id", secrets.token_hex(6))
            self._study.set_user_attr("settings", settings)
        elif changes := "; ".join(differences(_shared(validated(upgraded_settings(stored))), settings)):
            problem = f"the study in {self._directory} has other settings: {changes}"
            raise UsageError(problem, "Repeat its command, or use another --run-dir.")
        if was_edited(self._study.user_attrs.get("code_digest", ""), digest):
            problem = f"the environment's code was edited since the study in {self._directory} began"
            raise UsageError(problem, "Use another --run-dir, since its scores are of the earlier code.")
        self._study.set_user_attr("code_digest", digest)
        return config

    def _next_trial(self) -> optuna.Trial:
        """Return the trial that was cut short, or else a new one."""
        for each in self._study.get_trials(states=[TrialState.RUNNING]):
            study = self._storage.get_study_id_from_name(self._study.study_name)
            trial = self._storage.get_trial_id_from_study_id_trial_number(study, each.number)
            return optuna.Trial(self._study, trial)
        if not self._study.get_trials(states=[TrialState.WAITING]):
            self._study.enqueue_trial(self._new_parameters())
        return self._study.ask()

    def _new_parameters(self) -> dict[str, Any]:
        """Let TPE choose, and draw at random for as long as that repeats a trial, which has the same seed."""
        tried = [each for each in self._study.trials if each.params]  # that of the defaults has none
        seed = ((self._config.seed or 0) + len(self.rows())) % 2**32  # so that a resume repeats no draw
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        draft = optuna.create_study(direction="maximize", sampler=sampler)
        draft.add_trials(tried)
        for _ in range(MOST_DRAWS):
            trial = draft.ask()
            for each in self._ranges:
                _suggest(trial, each)
            if all(trial.params != each.params for each in tried):
                break
            if draft.sampler is sampler:
                draft.sampler = optuna.samplers.RandomSampler(seed)
        return trial.params

    def _train(self, trial: optuna.Trial, fleet: LocalFleet, progress: bool) -> Config:
        """Train until the trial ends or is pruned, and return the config of its last stage."""
        tries_defaults = trial.number == 0 and not self._config.search
        settings = {} if tries_defaults else {each.key: _suggest(trial, each) for each in self._ranges}
        trial.set_user_attr("settings", settings)
        for stage in range(len(self._study.trials[trial.number].intermediate_values) + 1, STAGES + 1):
            config = changed(self._config, settings | self._stage(trial.number, stage, fleet))
            result = run_cluster(config, progress, fleet=fleet)
            if result.reason == "interrupted":
                raise KeyboardInterrupt
            trial.set_user_attr("env_steps", result.env_steps)
            trial.set_user_attr("reason", result.reason)
            if stage == STAGES or result.reason not in ("steps", "time"):
                self._study.tell(trial, self._score(trial, result, fleet))
                break
            trial.report(-math.inf if result.mean_return is None else result.mean_return, stage)
            complete = self._study.get_trials(states=[TrialState.COMPLETE])
            if lags_behind(result.mean_return, [each.intermediate_values.get(stage) for each in complete]):
                self._study.tell(trial, state=TrialState.PRUNED)
                break
        return config

    def _stage(self, number: int, stage: int, fleet: LocalFleet) -> dict[str, Any]:
        """Return the settings with which a trial's run goes on to the end of a stage."""
        config, share = self._config, stage / STAGES
        return {
            "run_dir": self._run_dir(number),
            "search": [],
            "listen": fleet.address or None,
            "steps": config.steps and math.ceil(share * config.steps),
            "max_time": config.max_time and share * config.max_time,
            "evaluation.last_wait": config.step_timeout if stage == STAGES else 0,  # to wait for its score
        }

    def _score(self, trial: optuna.Trial, result: Result, fleet: LocalFleet) -> float:
        if (score := judge.own_score(self._config, result)) is None:
            fleet.close()  # an environment may hold a licence
            score = judge.play(self._config, result.run_dir, result.reason, self._config.evaluation.episodes)
        trial.set_user_attr("episodes", score.episodes)
        trial.set_user_attr("eval_steps", score.eval_steps)
        return score.score

    def _run_dir(self, number: int) -> Path:
        return self._directory / f"trial-{number}"


def lags_behind(mean_return: float | None, others: Sequence[float | None]) -> bool:
    """Return whether a return of training is below the median of those that others had at the same stage."""
    known = [each for each in others if each is not None]
    can_tell = len(known) >= UNPRUNED_TRIALS
    return can_tell and mean_return is not None and mean_return < statistics.median(known)


def stored_settings(directory: Path) -> Json:
    stored = optuna.load_study(study_name="tune", storage=_storage(directory)).user_attrs
    return dict(stored["settings"], trials=stored.get("trials"))


def _storage(directory: Path) -> optuna.storages.RDBStorage:
    url = URL.create("sqlite", database=str(directory / STORE))
    return optuna.storages.RDBStorage(url.render_as_string())


def _shared(config: Config) -> Json:
    """Return the settings that all trials of a study must have in common."""
    terms = config.evaluation.model_dump(include={"episodes", "share", "max_steps", "seed", "decides_target"})
    settings = config.model_dump(mode="json", include=Config.scoped(Scope.TRAINING, Scope.LIMIT))
    return settings | {"evaluation": terms}


def _suggest(trial: optuna.Trial, values: Range) -> Any:
    if values.choices:
        choices = [json.dumps(each) for each in values.choices]
        return json.loads(trial.suggest_categorical(values.key, choices))
    if values.is_whole:
        return trial.suggest_int(values.key, int(values.low), int(values.high), log=values.log)
    return trial.suggest_float(values.key, values.low, values.high, log=values.log)
