"""Logging to MLflow and to Weights & Biases, through their offline stores."""

import json

from support.commands import ANY_PORT, free_address
from thrust_rl.tracking.tracking import Tracking
from thrust_rl_core import run_files
from thrust_rl_core.config import load_config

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


def test_wandb_never_asks_for_a_login(shell):
    variables = offline(shell, WANDB_MODE="online", WANDB_BASE_URL=f"http://{free_address()}", NETRC="none")
    command = shell(*TRAIN, "--set", "track=wandb", "--steps", 100, variables=variables).wait()
    assert "you are not logged in" in command.stderr


def test_mlflow_takes_odd_keys_a_deleted_experiment_and_a_run_that_goes_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    from mlflow import MlflowClient

    client = MlflowClient()
    client.delete_experiment(experiment := client.create_experiment("thrust-rl"))
    rows = [
        {"env_steps": step, "time": step, "generation": 1, "info//joint/../speed": step} for step in (1, 9)
    ]
    tracking = Tracking(load_config({"track": "mlflow"}), "id", tmp_path)
    for row in rows:
        tracking.log(row)
    (tmp_path / run_files.METRICS).write_text(json.dumps(rows[0]))
    (tmp_path / run_files.ROLLED_BACK).write_text(json.dumps(rows[1]))
    tracking.log(rows[0] | {"env_steps": 2, "time": 10, "generation": 2})
    tracking.log({"env_steps": 3})  # which has no time, and so fails
    tracking.close(tmp_path / run_files.BEST, failed=False)
    runs = client.search_runs([experiment])
    histories = [client.get_metric_history(each.info.run_id, "info/joint/_./speed") for each in runs]
    assert sorted([point.step for point in each] for each in histories) == [[1, 2], [1, 9]]
    assert {each.info.status for each in runs} == {"FINISHED"}
