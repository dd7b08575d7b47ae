"""MLflow and Weights & Biases, through their own libraries. Their own variables say where runs go."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from thrust_rl_core.config import Config
from thrust_rl_core.config.loading import flattened
from thrust_rl_core.errors import ThrustError

PROJECT = "thrust-rl"
LONGEST_MLFLOW_KEY = 250
FINISH_SECONDS = 20.0
_RUN_TAG = "thrust_rl.run_id"


class Tracker(Protocol):
    """Opens the tracker's run for one of ours, which is the same again after a resume."""

    def log(self, row: dict[str, float]) -> None: ...

    def finish(self, best_policy: Path | None, failed: bool) -> None: ...


class MLflow:
    def __init__(self, config: Config, run_id: str, directory: Path) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._client = client = MlflowClient()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        found = client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":  # whose name cannot be taken again
            client.restore_experiment(found.experiment_id)
        experiment = found.experiment_id if found else client.create_experiment(name)
        if earlier := client.search_runs([experiment], f"tags.`{_RUN_TAG}` = '{run_id}'"):
            self._id = earlier[0].info.run_id  # its parameters cannot be changed
            client.update_run(self._id, "RUNNING")
            return
        self._id = client.create_run(experiment, tags={_RUN_TAG: run_id}, run_name=directory.name).info.run_id
        settings = flattened(config.model_dump(mode="json"))
        client.log_batch(self._id, params=[Param(_mlflow_key(key), str(value)) for key, value in settings])

    def log(self, row: dict[str, float]) -> None:
        from mlflow.entities import Metric

        when = int(1000 * row["time"]), int(row["env_steps"])
        self._client.log_batch(self._id, [Metric(_mlflow_key(key), float(row[key]), *when) for key in row])

    def finish(self, best_policy: Path | None, failed: bool) -> None:
        try:
            if best_policy:
                self._client.log_artifact(self._id, str(best_policy))
        finally:
            self._client.set_terminated(self._id, "FAILED" if failed else "FINISHED")


class WeightsAndBiases:
    def __init__(self, config: Config, run_id: str, directory: Path) -> None:
        import wandb

        is_local = wandb.setup().settings.mode in ("offline", "dryrun", "disabled")
        if not (is_local or wandb.login(prompt=False, verify=False)):  # or it would ask, from this thread
            raise ThrustError("you are not logged in", "Run wandb login, or set WANDB_API_KEY")
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            id=run_id,
            name=directory.name,
            dir=os.environ.get("WANDB_DIR", directory),
            config=config.model_dump(mode="json"),
            allow_val_change=True,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True, finish_timeout=FINISH_SECONDS),
        )
        self._run.define_metric("*", step_metric="env_steps")

    def log(self, row: dict[str, float]) -> None:
        self._run.log(row)

    def finish(self, best_policy: Path | None, failed: bool) -> None:
        try:
            if best_policy:
                self._run.log_artifact(str(best_policy), f"best-policy-{self._run.id}", "model")
        finally:
            self._run.finish(int(failed))


TRACKERS: dict[str, Callable[[Config, str, Path], Tracker]] = {"mlflow": MLflow, "wandb": WeightsAndBiases}


def _mlflow_key(name: str) -> str:
    """Mend what MLflow refuses in the keys of a user's `info`: odd characters, and odd paths."""
    parts = (re.sub(r"[^\w. -]|^\.", "_", each) for each in name.split("/") if each)
    return "/".join(parts)[:LONGEST_MLFLOW_KEY]
