"""A run outlasts what happens to its settings, its environment, its directory and its terminal."""

import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

import thrust_rl
from support.client import Client
from support.commands import DEADLINE, ENVS, SUPPORT, free_address, until
from support.small import replay_of, run_cell
from thrust_rl import Admin, UsageError
from thrust_rl_core import run_files

PAYS = """
import gymnasium as gym

class Pays(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, gain=1):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        return [0], {}

    def step(self, action):
        return [0], self.gain * 5.0, True, False, {}
"""
SAC = {"sac": {"hidden": [8, 8], "batch_size": 4, "warmup_steps": 10}, "simulators": 0}
SAC["evaluation"] = {"episodes": 0}


def read(run, name="run.json"):
    return json.loads((run / name).read_text())


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file() and path.name != "lock"}


def rewards_in_replay(run):
    return replay_of(run)["reward"].tolist()


@pytest.fixture
def pays(tmp_path):
    (tmp_path / "pays.py").write_text(PAYS)
    return f"{tmp_path / 'pays.py'}:Pays"


def edit(folder):
    (folder / "pays.py").write_text(PAYS.replace("5.0", "1.0"))


@pytest.mark.parametrize("change", ["file", "argument"])
def test_a_changed_environment_is_recorded_and_its_old_steps_can_be_kept_until_they_are_dropped(
    train, tmp_path, pays, caplog, change
):
    run, changes = tmp_path / "run", {}
    train(pays, steps=40, **SAC)
    if change == "file":
        edit(tmp_path)
    else:
        changes = {"env_args": {"gain": 0.2}, "allow_changes": True}
    assert train(steps=50, old_steps="keep", **changes).mean_return == 1
    assert "the environment has changed" in caplog.text and "still trained on" in caplog.text
    assert [each["env_steps"] for each in read(run)["changes"]] == [40]
    assert rewards_in_replay(run) == [5] * 40 + [1] * 10

    train(steps=60, old_steps="drop")
    assert rewards_in_replay(run) == [1] * 20
    assert len(read(run)["changes"]) == 1


@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_a_run_that_drops_all_its_steps_resumes_and_counts_those_that_were_unused(
    train, tmp_path, pays, algo
):
    train(pays, steps=40, algo=algo, **SAC)
    edit(tmp_path)
    result = train(steps=40, old_steps="drop")
    assert (result.mean_return, result.dropped_steps) == (None, 40 if algo == "ppo" else 0)
    assert train(steps=55).updates == result.updates + (5 if algo == "sac" else 0)


def test_a_class_that_was_edited_in_a_notebook_does_not_give_the_old_result(train):
    def result(source):
        return train(run_cell(source)["Pays"], target_return=0.5, return_window=5, algo="a2c")

    first = result(PAYS)
    assert result(PAYS) == first
    assert (first.mean_return, result(PAYS.replace("5.0", "1.0")).mean_return) == (5, 1)


def test_an_edit_in_mid_run_comes_with_the_first_restart_and_the_old_best_score_stops_counting(shell, pays):
    settings = ("--algo", "a2c", "--set", "evaluation.interval=0.1s", "--run-dir", "run", "--simulators", 2)
    learner, run = shell.serve("train", pays, *settings), shell.cwd / "run"
    first = {
        each["id"] for each in learner.until(lambda status: len(status["simulators"]) == 2)["simulators"]
    }
    until(lambda: (read(run)["best"] or {}).get("evaluation"))
    edit(shell.cwd)
    next(
        each for each in learner.command.descendants() if "thrust_rl_simulator.child" in each.cmdline()
    ).kill()
    until(lambda: (read(run)["best"] or {}).get("mean_return") == 1)
    learner.until(lambda status: len({each["id"] for each in status["simulators"]} - first) == 2)
    assert "edited" in read(run)["changes"][0]["what"]
    assert "code was edited" in learner.command.stderr


def test_a_load_of_a_checkpoint_with_other_arguments_warns(shell, train, pays):
    train(pays, steps=20, algo="a2c", simulators=0, env_args={"gain": 2}, run_dir=shell.cwd / "other")
    learner = shell.serve("train", pays, "--algo", "a2c", "--run-dir", "run")
    learner.trains_on()
    learner.admin.pause()
    learner.admin.save("own.ckpt")
    shutil.copy(run_files.file_of(shell.cwd / "other"), shell.cwd / "run" / "other.ckpt")
    assert "another environment" not in learner.admin.load("own.ckpt")["message"]
    assert "env_args.gain was 2, and is now unset" in learner.admin.load("other.ckpt")["message"]
    assert "another environment" in learner.command.stderr


def test_a_resume_keeps_every_setting_that_is_not_repeated_but_the_limits(train, tmp_path):
    given = {"checkpoint": {"keep": 100}, "evaluation": {"episodes": 2}, "step_timeout": 7, "simulators": 0}
    train("CartPole-v1", steps=100, max_time="1h", rebuild_every=50, **given)
    before = read(tmp_path / "run", "config.json")
    for sitting in range(2, 6):
        train(steps=100 * sitting)
    assert read(tmp_path / "run", "config.json") == before | {"steps": 500, "max_time": None}
    assert len(list((tmp_path / "run" / "checkpoints").iterdir())) == 5

    train(steps=600, rebuild_every="null", **{"evaluation.seed": 3})
    after = read(tmp_path / "run", "config.json")
    assert (after["rebuild_every"], after["evaluation"]["seed"], after["evaluation"]["episodes"]) == (
        None,
        3,
        2,
    )


@pytest.mark.parametrize(
    "wrong",
    [
        {"env": "Acrobot-v1", "simulators": 1},
        {"env": "Acrobot-v1"},
        {"env_args": {"colour": "red"}, "simulators": 1},
        {"wrappers": ["TimeAwareObservation"]},
        {"hook": "absent.py:Hook", "simulators": 1},
        {"a2c": {"hidden": [3]}},
        {"device": "cuda:99"},
    ],
    ids=str,
)
def test_a_resume_that_is_refused_changes_nothing(train, tmp_path, wrong):
    first = train("CartPole-v1", steps=300, simulators=0)
    before = contents(tmp_path / "run")
    with pytest.raises(UsageError):
        train(**{"steps": 300, "allow_changes": True, "reopen": True} | wrong)
    assert contents(tmp_path / "run") == before
    assert train(steps=300) == first


@pytest.mark.parametrize("simulators", [0, 1])
def test_a_change_that_fails_at_its_first_step_changes_nothing(train, tmp_path, pays, simulators):
    train(pays, steps=40, **SAC)
    before, wrong = contents(tmp_path / "run"), {"env_args": {"gain": "text"}, "old_steps": "drop"}
    with pytest.raises(thrust_rl.ThrustError, match="TypeError"):
        train(steps=80, allow_changes=True, simulators=simulators, max_failures=1, **wrong)
    assert contents(tmp_path / "run") == before


def test_a_file_that_has_moved_is_no_change(train, tmp_path, pays):
    train(pays, steps=20, **SAC)
    moved = shutil.copy(tmp_path / "pays.py", tmp_path / "moved.py")
    train(f"{moved}:Pays", steps=30, allow_changes=True)
    assert read(tmp_path / "run")["changes"] == []


def test_an_edit_to_a_neighbouring_file_takes_effect_in_the_same_process(train, tmp_path):
    (tmp_path / "uses.py").write_text("from neighbour import Pays\n")
    for sitting, reward in enumerate([5, 100], 1):
        (tmp_path / "neighbour.py").write_text(PAYS.replace("5.0", str(reward)))
        assert train(f"{tmp_path / 'uses.py'}:Pays", steps=20 * sitting, **SAC).mean_return == reward


def test_a_simulator_with_the_code_from_before_an_edit_is_named_and_changes_nothing(shell):
    learner = shell.serve("learner", "--run-dir", "run")
    with ExitStack() as stack:
        for index, digest in enumerate(["old", "new", "old", "new"]):
            stack.enter_context(Client(learner.address, str(index), code_digest=digest)).ready()
    learner.admin.save("now.ckpt")
    assert len(read(shell.cwd / "run")["changes"]) == 1
    assert "an earlier form of the environment's code" in learner.command.stderr


def test_a_run_whose_hook_was_defined_in_a_script_resumes_without_it(train, caplog):
    train("CartPole-v1", steps=100, simulators=0, hook=type("Own", (thrust_rl.Hook,), {}))
    assert train(steps=200).env_steps >= 200
    assert "__main__:Own" in caplog.text


def test_a_checkpoint_of_another_run_with_the_same_seed_is_never_resumed_from(train, tmp_path):
    own = train("CartPole-v1", steps=300, simulators=0)
    train("CartPole-v1", steps=3000, simulators=0, run_dir=tmp_path / "other")
    shutil.copy(run_files.file_of(tmp_path / "other"), tmp_path / "run" / "other.ckpt")
    assert thrust_rl.load_policy(own.run_dir).version == own.policy_version
    assert train(steps=400).env_steps < 500


@pytest.mark.parametrize("stale_after", ["the start", "one sitting", "a checkpoint that has gone"])
def test_checkpoints_that_a_stale_record_lacks_are_found(train, tmp_path, stale_after):
    run = tmp_path / "run"
    train("CartPole-v1", steps=300, simulators=0, checkpoint={"keep": 1 if "gone" in stale_after else 3})
    stale = read(run) | ({"resume_from": [], "automatic": []} if stale_after == "the start" else {})
    train(steps=600)
    last = train(steps=900)
    (run / "run.json").write_text(json.dumps(stale))
    assert thrust_rl.load_policy(run).version == last.policy_version
    history, result = last.history, train(steps=950)
    assert result.history[: len(history)] == history
    assert result.policy_version > last.policy_version
    assert result.history[-1]["generation"] > history[-1]["generation"]


@pytest.mark.parametrize("how", ["moved", "removed"])
def test_a_run_whose_directory_is_moved_or_removed_says_so_and_loses_nothing(shell, train, how):
    learner, old = shell.serve("train", "CartPole-v1", "--run-dir", "run"), shell.cwd / "run"
    learner.trains_on()
    learner.admin.save("early.ckpt")
    learner.command.process.send_signal(signal.SIGSTOP)
    old.rename(shell.cwd / "elsewhere") if how == "moved" else shutil.rmtree(old)
    learner.command.process.send_signal(signal.SIGCONT)
    learner.trains_on()
    learner.command.process.terminate()
    result = learner.command.json()
    assert "moved or removed" in learner.command.stderr
    resumed = train(run_dir=result["run_dir"], seed=None, steps=result["env_steps"])
    assert resumed.env_steps == resumed.history[-1]["env_steps"] == result["env_steps"]
    if how == "moved":
        assert 0 < train(run_dir=shell.cwd / "elsewhere", seed=None, steps=1).updates < result["updates"]


def test_a_hang_up_saves_and_stops(shell):
    learner = shell.serve("train", "CartPole-v1", "--run-dir", "run")
    learner.trains_on()
    learner.command.process.send_signal(signal.SIGHUP)
    result = learner.command.json()
    assert result["reason"] == "interrupted"
    assert thrust_rl.load_policy(shell.cwd / "run").version == result["policy_version"]


@pytest.mark.parametrize(
    ("output", "simulators"), [("2>&-", 1), ("<&- >&- 2>&-", 1), ("2>&1 | true", 1), ("2>&1 | true", 0)]
)
def test_lost_output_never_ends_training(tmp_path, output, simulators):
    arguments = (
        f"train {ENVS}:Counter --steps 600 --simulators {simulators} --run-dir run --listen 127.0.0.1:0"
    )
    (tmp_path / "prints.py").write_text("def wrap(env):\n    print('built', flush=True)\n    return env\n")
    script = f'set -o pipefail; "$0" -m thrust_rl {arguments} --wrapper prints.py:wrap {output}'
    subprocess.run(["bash", "-c", script, sys.executable], cwd=tmp_path, check=True, timeout=DEADLINE)
    assert read(tmp_path / "run")["finished"]["result"]["reason"] == "steps"


def test_a_second_ctrl_c_abandons_a_slow_save(shell, train):
    address = free_address()
    arguments = ("train", "CartPole-v1", "--run-dir", "run", "--listen", address, "--seed", 0)
    command = shell(*arguments, program=[SUPPORT / "slow_save.py"])
    until(lambda: "listening" in command.stderr)
    with Admin(address) as admin:
        admin.save("early.ckpt")
    (shell.cwd / "slow").touch()
    command.process.send_signal(signal.SIGINT)
    until((shell.cwd / "saving").exists)
    time.sleep(1.1)  # a quicker repeat is taken for the same key press
    command.process.send_signal(signal.SIGINT)
    assert "interrupted" in command.wait(1).stderr
    assert read(shell.cwd / "run")["resume_from"] == ["early.ckpt"]
    assert not list((shell.cwd / "run" / "checkpoints").glob("*.ckpt"))
    assert train(steps=1).reason == "steps"
