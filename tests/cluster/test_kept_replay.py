"""A replay's steps are written once, as they come."""

import shutil
import tracemalloc

import numpy as np
import pytest

from support.client import Client, observation
from support.commands import GUESS, PLANTS, free_address, options, until
from support.small import TINY_DQN, replay_of
from thrust_rl_core import run_files
from thrust_rl_learner.data.earlier_run import open_run

DQN = ("--algo", "dqn", *options(dqn__hidden=8, dqn__value_bins=4, dqn__batch_size=8, dqn__warmup_steps=10))
QUIET = {"simulators": 0, "evaluation": {"episodes": 0}}


def size_of(folder):
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())


def deliver(client, *rewards, **changes):
    rows = [client.row(reward=each, observation=observation(each / 100), terminated=True) for each in rewards]
    client.deliver(rows, **changes)


def test_a_kill_loses_no_kept_step_and_steps_that_span_it_count_once(shell):
    command, address, run = ("learner", *DQN, "--run-dir", "run"), free_address(), shell.cwd / "run"
    first = shell.serve(*command, address=address)
    with Client(address, "plant", snapshot_format=3) as client:
        deliver(client.ready(), 1, 2)
        until(lambda: run_files.read_record(run).resume_from)
        deliver(client, 3, 4)
        until(lambda: open_run("run", run, None).steps == 4)
    first.command.kill()
    second = shell.serve(*command, address=address)
    with Client(address, "plant", snapshot_format=3) as client:
        client.ready().sequence, client.version = 1, 0
        deliver(client, 3, 4, generation=1)  # as if its ack had been lost
        deliver(client, 5, generation=1)
        assert not client.refusals
    second.admin.shutdown()
    result = second.command.json()
    assert (result["env_steps"], result["episodes"], result["mean_return"]) == (5, 5, 3)
    assert replay_of(run)["reward"].tolist() == [1, 2, 3, 4, 5]


def test_a_load_goes_back_in_the_replay_and_a_kill_after_it_does_not_undo_that(shell):
    command, run = ("learner", *DQN, "--run-dir", "run"), shell.cwd / "run"
    learner = shell.serve(*command)
    with Client(learner.address, "plant", snapshot_format=3) as client:
        deliver(client.ready(), 1)
        learner.admin.save("early.ckpt")
        deliver(client, 2)
        learner.admin.save("late.ckpt")
        learner.admin.load("early.ckpt")
        deliver(client.read_until(lambda: client.welcome.generation == 2).ready(), 3)
        until(lambda: open_run("run", run, None).steps == 3)
    learner.command.kill()
    again = shell.serve(*command)
    again.admin.shutdown()
    again.command.wait()
    assert replay_of(run)["reward"].tolist() == [1, 3]
    assert replay_of(run, "late.ckpt")["reward"].tolist() == [1, 2]


def test_a_checkpoint_does_not_grow_with_the_replay(train, tmp_path):
    settings = {
        "algo": "dqn",
        "dqn": {"hidden": [1], "warmup_steps": 10**6},
        "observations": {"scale": False},
    }
    train(f"{PLANTS}:Wide", env_args={"width": 5000}, steps=1000, **settings, **QUIET)
    steps, checkpoint = size_of(tmp_path / "run/steps"), run_files.file_of(tmp_path / "run").stat().st_size
    assert steps > 15e6 > 20 * checkpoint
    train(steps=1004, **QUIET)
    assert size_of(tmp_path / "run/steps") - steps < 0.01 * steps
    assert len(replay_of(tmp_path / "run")["reward"]) == 1004


def test_the_size_limit_spares_the_steps_that_the_replay_holds(train, tmp_path):
    settings = {
        "algo": "dqn",
        "dqn": {"hidden": [1], "warmup_steps": 100, "replay_size": 100, "batch_size": 2},
    }
    train(f"{PLANTS}:Wide", env_args={"width": 1000}, steps=400, keep_steps_size="100kB", **settings, **QUIET)
    assert 100 <= open_run("run", tmp_path / "run", None).steps < 300
    assert len(replay_of(tmp_path / "run")["reward"]) == 100


def test_without_its_steps_a_run_says_so_and_warms_up_again(train, tmp_path, caplog):
    first = train(GUESS, steps=100, **TINY_DQN, **QUIET)
    shutil.rmtree(tmp_path / "run/steps")
    assert train(steps=160, **QUIET).updates == first.updates + 10
    assert "has only 0 of the 100" in caplog.text


def test_where_steps_cannot_be_kept_the_checkpoint_holds_them(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/steps").touch()
    train(GUESS, steps=100, **TINY_DQN, **QUIET)
    before = replay_of(tmp_path / "run")
    (tmp_path / "run/steps").unlink()
    train(steps=101, **QUIET)
    after = replay_of(tmp_path / "run")
    assert len(after["reward"]) == 101
    for name in ("reward", "action", "next", "observation/0"):
        np.testing.assert_array_equal(after[name][:100], before[name])


@pytest.mark.parametrize("arguments", [{"width": 100_000}, {"actions": 1000, "masked": True}])
def test_memory_grows_with_the_steps(train, arguments):
    dqn = {"hidden": [1], "value_bins": 2, "batch_size": 2, "slack_steps": 4}
    train(f"{PLANTS}:Wide", env_args=arguments, algo="dqn", dqn=dqn, steps=1, **QUIET)  # which imports all
    tracemalloc.start()
    try:
        assert train(steps=20, **QUIET).env_steps == 20
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_too_many_actions_for_dqn_are_refused_at_once(shell):
    command = shell(
        "train", f"{PLANTS}:Wide", "--algo", "dqn", "--env-arg", "actions=10000", "--device", "cpu"
    )
    assert "10,000 actions" in command.error(2)
