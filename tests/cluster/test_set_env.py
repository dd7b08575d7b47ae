"""`set-env` changes the environment's arguments in mid-run."""

import json
from collections import Counter

import pytest

import thrust_rl
from support.commands import SUPPORT, options, until
from thrust_rl import ThrustError
from thrust_rl_core import run_files

PAYING, HOOKED, GAME = (f"{SUPPORT}/steering.py:{name}" for name in ("Paying", "Hooked", "PayingGame"))
SMALL = options(return_window=10, a2c__batch_size=16)


def returns(value):
    return lambda status: status["mean_return"] == value


@pytest.mark.parametrize(
    ("env", "arguments", "builds"),
    [
        (HOOKED, ("--envs", 2), 2),
        (PAYING, ("--envs", 2), 4),
        (PAYING, ("--envs", 2, "--simulators", 0), 4),
        (PAYING, ("--envs", 2, "--inference", "learner"), 4),
    ],
)
def test_each_copy_takes_a_change_through_its_hook_or_is_rebuilt(shell, env, arguments, builds):
    run = shell.serve("train", env, "--env-arg", "builds=builds", *SMALL, *arguments)
    run.until(returns(5))
    run("set-env", "pay=3").wait()
    assert json.loads(run.until(returns(15))["env_changes_json"]) == {"pay": 3}
    until(lambda: max(Counter((shell.cwd / "builds").read_text().split()).values()) == builds)


def test_a_game_takes_a_change(shell):
    run = shell.serve("train", GAME, *SMALL)
    run.until(returns(5))
    run.admin.set_env(pay=2)
    run.until(returns(10))


def test_gymnasiums_own_vector_takes_a_change_from_a_callback(train):
    def callback(run):
        if not run.status["env_changes_json"]:
            run.set_env(max_episode_steps=3)
        elif run.status["mean_return"] == 3:
            run.stop()

    assert train("CartPole-v1", callback=callback, return_window=10).mean_return == 3


def test_bad_arguments_are_refused_and_the_run_goes_on_as_it_was(shell):
    run = shell.serve("train", PAYING, *SMALL)
    run.until(returns(5))
    for argument, complaint in [
        ("pya=2", "pya"),
        ("pay=-1", "cannot be negative"),
        ("choices=3", "Discrete"),
        ("pay", "KEY=VALUE"),
    ]:
        assert complaint in run("set-env", argument).error(2)
    status = run.trains_on()
    assert (status["mean_return"], status["env_changes_json"], status["lost_simulators"]) == (5, "", [])


def test_a_change_is_marked_restarts_the_contest_and_outlasts_a_crash(shell):
    command = ("train", HOOKED, "--env-arg", "pay=9", "--run-dir", "run", *SMALL, "--eval-every", 2000)
    run, directory = shell.serve(*command), shell.cwd / "run"

    def best():
        return (run_files.read_record(directory).best or {}).get("mean_return")

    until(lambda: best() == 45)
    run.admin.save("before")
    run.admin.set_env(pay=2)
    until(lambda: best() == 10)
    until(lambda: run_files.read_metrics(directory)[-1].get("env/pay") == 2)
    assert "env/pay" not in run_files.read_metrics(directory)[0]
    run.command.kill()
    shell.serve(*command).until(returns(10))
    assert thrust_rl.evaluate(directory / run_files.BEST, episodes=1)["mean_return"] == 10


def test_a_remote_simulator_must_have_opted_in_and_a_late_one_gets_the_change(shell):
    run = shell.serve("learner", *SMALL)
    unwilling = run("simulator", "--env", PAYING)
    run.until(returns(5))
    with pytest.raises(ThrustError, match="--accept-env-args"):
        run.admin.set_env(pay=2)
    unwilling.process.terminate()
    first = run("simulator", "--env", PAYING, "--accept-env-args")
    run.until(lambda status: [each["accepts_changes"] for each in status["simulators"]] == [True])
    run.admin.set_env(pay=2)
    first.process.terminate()
    first.wait()
    assert "--accept-env-args" in run("simulator", "--env", PAYING).wait(2).stderr
    episodes = run.admin.status()["episodes"]
    run("simulator", "--env", PAYING, "--accept-env-args")
    assert run.until(lambda status: status["episodes"] > episodes + 20)["mean_return"] == 10
