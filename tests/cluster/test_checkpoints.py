"""Saving and resuming, on real processes."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from support.commands import ANY_PORT, ENVS, until
from support.crashes import kill_during_saves
from support.data import assert_same_arrays
from support.small import replay_of
from thrust_rl import ThrustError, load_policy
from thrust_rl_core import run_files
from thrust_rl_learner.storage.checkpoints import Checkpoint

SMALL_SAC = (
    "--set",
    "sac.hidden=32,32",
    "--set",
    "sac.batch_size=64",
    "--set",
    "sac.warmup_steps=200",
    "--set",
    "sac.updates_per_step=1",
    "--lr",
    3e-3,
)


def test_a_kill_during_a_save_leaves_a_whole_checkpoint(shell):
    kill_during_saves(shell, kills=3, seed=0)
    assert load_policy(shell.cwd / "run").snapshot.environment["name"] == "Pendulum-v1"


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_write_that_fails_keeps_the_earlier_checkpoints_and_the_run_goes_on(shell):
    run = shell.serve("train", "CartPole-v1", "--run-dir", "run", "--set", "checkpoint.interval=0.2s")
    run.trains_on()
    kept = Path(run.admin.save("kept.ckpt")["path"])
    content, process = kept.read_bytes(), psutil.Process(run.command.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (len(content) // 2, limits[1]))
    with pytest.raises(ThrustError, match=r"cannot write .*kept\.ckpt"):
        run.admin.save("kept.ckpt")
    until(lambda: "Training goes on" in run.command.stderr)
    run.trains_on()
    assert kept.read_bytes() == content
    for name in run_files.read_record(kept.parent).resume_from:
        assert Checkpoint.read(kept.parent / name).counters["env_steps"]
    process.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert load_policy(run.admin.shutdown()["path"]).version > load_policy(kept).version
    assert not list(kept.parent.rglob(".*"))


def test_resumed_sac_goes_on_at_its_earlier_return_with_no_new_warm_up(shell):
    task = (
        f"{ENVS}:Match",
        "--env-arg",
        "kind=box",
        "--set",
        "sac.temperature=0.02",
        "--seed",
        0,
        *SMALL_SAC,
    )
    arguments = ("train", *task, "--run-dir", "run", "--json", *ANY_PORT, "--set", "evaluation.episodes=0")
    first = shell(*arguments, "--steps", 1000).json()
    second = shell(*arguments, "--steps", 1100).json()  # its whole window of returns is new
    assert (first["updates"], second["updates"]) == (800, 900)
    assert second["mean_return"] > first["mean_return"] - 0.05 > 0.65  # random play gets 0.32
    assert len(replay_of(shell.cwd / "run")["reward"]) == 1100
    assert "lr was 0.003, and is now 0.001" in shell(*arguments, "--lr", 1e-3).error(2)


@pytest.mark.parametrize("task", [("CartPole-v1",), ("Pendulum-v1", *SMALL_SAC)], ids=["a2c", "sac"])
def test_state_is_bit_identical_after_a_save_and_a_load(shell, task):
    run = shell.serve("train", *task, "--simulators", 0)
    run.trains_on(20)
    run.admin.pause()
    saved = Checkpoint.read(run.admin.save("first.ckpt")["path"])
    run.admin.resume()
    run.trains_on()
    run.admin.pause()
    run.admin.load("first.ckpt")
    loaded = Checkpoint.read(run.admin.save("second.ckpt")["path"])
    assert (loaded.policies["default"].state.values, loaded.counters) == (
        saved.policies["default"].state.values,
        saved.counters,
    )
    assert_same_arrays(loaded.policies["default"].state.tensors, saved.policies["default"].state.tensors)
    assert_same_arrays(loaded.snapshots["default"].actor.weights, saved.snapshots["default"].actor.weights)
    run.admin.resume()
    run.trains_on()


def test_the_best_policy_outlives_a_collapse_and_a_resume(shell):
    env = f"{ENVS}:sinking_cartpole"
    arguments = ("train", env, "--run-dir", "run", "--return-window", 20, "--json", *ANY_PORT)
    good = shell(*arguments, "--target-return", 100, "--set", "evaluation.share=10").json()
    kept = (shell.cwd / "run/best.policy").read_bytes()
    (shell.cwd / "sunk").touch()
    bad = shell(*arguments, "--steps", good["env_steps"] + 2000).json()
    best = json.loads((shell.cwd / "run/run.json").read_text())["best"]
    assert bad["mean_return"] == bad["evaluation"]["mean_return"] == 4
    assert best["mean_return"] == good["evaluation"]["mean_return"] > 4
    assert (shell.cwd / "run/best.policy").read_bytes() == kept
    assert (
        good["policy_version"] == load_policy(shell.cwd / "run/best.policy").version == best["policy_version"]
    )
    assert best["policy_version"] < bad["policy_version"]


def test_allowed_changes_outlast_a_crash_and_status_never_steps_back(shell):
    arguments = ("train", "CartPole-v1", "--run-dir", "run")
    first = shell(*arguments, "--steps", 1000, "--json", *ANY_PORT).json()
    changed = (*arguments, "--lr", 1e-5, "--env-arg", "max_episode_steps=4", "--allow-changes")
    for _ in range(2):
        run = shell.serve(*changed)
        at_once = run.admin.status()
        assert at_once["policy_version"] > first["policy_version"]
        assert at_once["env_steps"] >= first["env_steps"]
        assert run.trains_on()["learning_rate"] == 1e-5
        run.admin.pull(shell.cwd / "policy")
        run.command.kill()
    assert shell("eval", "policy", "--json").json()["mean_return"] == 4
