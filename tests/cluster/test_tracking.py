"""Logging to MLflow and to Weights & Biases, through their offline stores."""

import json

from support.commands import ANY_PORT
from thrust_rl_core import run_files

TRAIN = ("train", "CartPole-v1", "--run-dir", "run", "--seed", 7, *ANY_PORT, "--json")
READ_MLFLOW = """
import json, mlflow
client = mlflow.MlflowClient()
(run,) = client.search_runs([client.get_experiment_by_name("thrust-rl").experiment_id])
steps = sorted(each.step for each in client.get_metric_history(run.info.run_id, "updates"))
best = client.download_artifacts(run.info.run_id, "best.policy")
print(json.dumps({"status": run.info.status, "seed": run.data.params["seed"], "steps": steps, "best": best}))
"""


def offline(shell, **more):
    folders = {f"WANDB_{name}_DIR": str(shell.cwd / name) for name in ("CACHE", "CONFIG", "DATA")}
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}
    return folders | quiet | {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"} | more


def test_mlflow_gets_the_settings_every_row_and_the_best_policy_in_one_run_across_a_resume(shell):
    for steps in (1000, 2000):
        shell(*TRAIN, "--set", "track=mlflow", "--steps", steps, variables=offline(shell)).wait()
    logged = shell(program=("-c", READ_MLFLOW), variables=offline(shell)).json()
    assert (logged["status"], logged["seed"]) == ("FINISHED", "7")
    assert logged["steps"] == [row["env_steps"] for row in run_files.read_metrics(shell.cwd / "run")]
    assert (shell.cwd / logged["best"]).read_bytes() == (shell.cwd / "run" / run_files.BEST).read_bytes()


def test_wandb_gets_the_same_while_another_tracker_fails(shell):
    variables = offline(shell, MLFLOW_TRACKING_URI="nowhere://at-all")
    command = shell(
        *TRAIN, "--set", f"track={json.dumps(['mlflow', 'wandb'])}", "--steps", 1000, variables=variables
    )
    assert command.json()["reason"] == "steps"
    assert "cannot log to mlflow" in command.stderr
    assert "cannot log to wandb" not in command.stderr
    (store,) = shell.cwd.glob("run/wandb/offline-run-*/*.wandb")
    assert all(each in store.read_bytes() for each in (b"CartPole-v1", b"mean_return", b"best.policy"))
