"""Environments that raise, hang, crash and leak."""

import signal
from collections import Counter

import psutil
import pytest

from support.commands import ENVS, is_gone, until


@pytest.fixture(scope="module")
def learner(module_shell):
    """It never evaluates, which after a minute would build one more environment in some test's folder."""
    return module_shell.serve("learner", "--set", "a2c.batch_size=32", "--set", "evaluation.episodes=0")


@pytest.fixture
def simulator(learner, shell):
    def start(env, *options, **arguments):
        given = [part for key, value in arguments.items() for part in ("--env-arg", f"{key}={value}")]
        return shell("simulator", "--learner", learner.address, "--env", f"{ENVS}:{env}", *given, *options)

    yield start
    shell.__exit__()
    learner.until(lambda status: not status["simulators"])


def stepping(learner):
    """Wait for training on a new simulator's steps, and not on what an earlier one left. Return the rows."""
    learner.until(lambda status: any(row["env_steps"] for row in status["simulators"]))
    return learner.trains_on()["simulators"]


def programs(shell):
    return [int(line) for line in (shell.cwd / "pids").read_text().split()]


def has_ended(pid):
    return not psutil.pid_exists(pid) or is_gone(psutil.Process(pid))


@pytest.mark.parametrize("where", ["build", "reset", "step"])
@pytest.mark.parametrize("how", ["raises", "hangs", "crashes"])
def test_a_failed_environment_is_ended_with_its_programs_rebuilt_and_reported(
    learner, simulator, shell, how, where
):
    limit = ("--set", f"{where}_timeout=2s") if how == "hangs" else ()
    command = simulator("Fails", *limit, how=how, where=where)
    reason = {
        "raises": "the boiler burst",
        "hangs": f"{where} hung for over 2 s",
        "crashes": "killed by signal 9",
    }[how]
    learner.until(
        lambda status: any(reason in row["last_error"] and row["env_steps"] for row in status["simulators"])
    )
    assert reason in command.stderr
    first, second = programs(shell)
    until(lambda: has_ended(first), "the first program to end", 5)
    assert not has_ended(second)
    assert (shell.cwd / "closed").exists() == (how == "raises" and where != "build")


@pytest.mark.parametrize(("how", "where"), [("raises", "build"), ("exits", "reset"), ("crashes", "step")])
def test_one_that_always_fails_ends_with_the_cause(simulator, shell, how, where):
    command = simulator("Fails", "--set", "max_failures=3", how=how, where=where, always=True).wait(1)
    assert command.stderr.splitlines()[-1].startswith("error: the environment failed 3 times in a row")
    assert len(programs(shell)) == 3
    until(lambda: all(map(has_ended, programs(shell))), "the programs to end", 5)


def test_a_long_reset_is_no_hang_and_stalls_nobody_else(learner, simulator, shell):
    slow = simulator("WaitsInReset", "--set", "step_timeout=1s")
    until((shell.cwd / "waiting").exists)
    (waiting,) = learner.admin.status()["simulators"]
    simulator("Counter")
    start = learner.trains_on(20)["seconds"]
    learner.until(lambda status: status["seconds"] > start + 2)
    (shell.cwd / "go").touch()
    learner.until(
        lambda status: any(
            row["id"] == waiting["id"] and row["env_steps"] > 5 for row in status["simulators"]
        )
    )
    assert "rebuilding" not in slow.stderr


def test_a_leaky_environment_gets_a_new_process_and_loses_no_step(learner, simulator, shell):
    start, resets = learner.admin.status(), shell.cwd / "resets"
    command = simulator("Leaks", "--set", "rebuild_every=3")
    until(lambda: resets.exists() and len(set(resets.read_text().split())) >= 4)
    assert list(Counter(resets.read_text().split()).values())[:3] == [3, 3, 3]
    status = learner.admin.status()
    assert status["episodes"] - start["episodes"] >= 9
    assert not [row for row in status["lost_simulators"] if row["env"].endswith("Leaks")]
    assert "warning" not in command.stderr


def test_a_frozen_simulator_is_dropped_and_named_and_carries_on_when_it_thaws(learner, simulator):
    command = simulator("Counter")
    (row,) = stepping(learner)
    command.signal_all(signal.SIGSTOP)
    until(lambda: f"lost simulator {row['id']}" in learner.command.stderr, "the learner to name it", 30)
    status = learner.admin.status()
    assert (status["simulators"], status["lost_simulators"][-1]["id"]) == ([], row["id"])
    command.signal_all(signal.SIGCONT)
    status = learner.trains_on()
    assert [each["id"] for each in status["simulators"]] == [row["id"]]
    assert row["id"] not in [each["id"] for each in status["lost_simulators"]]


def test_train_replaces_a_simulator_that_crashes(shell):
    arguments = (
        "--env-arg",
        "how=crashes",
        "--env-arg",
        "where=step",
        "--steps",
        1000,
        "--listen",
        "127.0.0.1:0",
    )
    command = shell("train", f"{ENVS}:Fails", *arguments, "--json")
    assert command.json()["env_steps"] == 1000
    assert command.stderr.count("warning") == 1


def test_one_malformed_observation_is_a_failure_like_any_other(learner, simulator):
    command = simulator("Glitches")
    learner.until(
        lambda status: any("does not fit its space" in row["last_error"] for row in status["simulators"])
    )
    learner.trains_on()
    assert "rebuilding a simulator" in command.stderr


def test_one_whose_every_episode_is_refused_is_not_rebuilt_for_ever(simulator):
    command = simulator("EndsInNotANumber", length=2).wait(1)
    assert "an observation is NaN" in command.stderr.splitlines()[-1]


def test_a_process_that_freezes_while_it_waits_is_replaced(learner, simulator):
    command = simulator("Counter")
    stepping(learner)
    learner.admin.pause()
    learner.until(lambda status: status["simulators"][0]["last_seen_seconds"] > 1)
    command.descendants()[0].suspend()
    learner.admin.resume()
    until(lambda: "was frozen" in command.stderr)
    learner.trains_on()
