"""`check`, `eval`, `record` and `tune` play under supervision, and lose no more than an episode."""

import json
import shlex
import shutil

import pytest

import thrust_rl
from support.commands import ANY_PORT, GUESS, PLANTS
from thrust_rl_simulator.envs.adapters import copy_seeds

KNOWS, TANK, HOLD, NUDGE = (f"{PLANTS}:{name}" for name in ("knows", "Tank", "hold", "Nudge"))
HANGS = ("--env-arg", "hang_after=5", "--set", "step_timeout=0.5")


@pytest.mark.parametrize(
    "command",
    [
        ("check", GUESS),
        ("eval", KNOWS, "--env", GUESS),
        ("record", KNOWS, "--env", GUESS, "--out", "data"),
        ("tune", GUESS, "--steps", 100, "--set", "max_failures=1", *ANY_PORT),
    ],
    ids=lambda command: command[0],
)
def test_a_step_that_hangs_is_named(shell, command):
    assert "step hung for over 0.5 s" in shell(*command, *HANGS).wait(1).stderr


@pytest.mark.parametrize("fault", ["fail_in=10", "crash_after=95"])
def test_a_failure_costs_its_own_episode_and_names_its_seed(shell, fault):
    command = shell(
        "eval", KNOWS, "--env", GUESS, "--env-arg", fault, "--episodes", 12, "--seed", 3, "--json"
    )
    report = json.loads(command.wait(1).stdout)
    assert report["returns"] == [10] * 11
    (failure,) = report["failures"]
    assert (failure["episode"], failure["seed"]) == (10, copy_seeds(3, 10)[9])
    assert str(failure["seed"]) in command.stderr


def test_a_controller_gets_the_environment_that_it_was_written_for(train, tmp_path, caplog):
    alone = thrust_rl.evaluate(HOLD, TANK)["returns"]
    assert thrust_rl.evaluate(HOLD, TANK, wrappers=[NUDGE])["returns"] == alone
    assert "its actions fit only without" in caplog.text
    train(TANK, wrappers=[NUDGE], algo="a2c", steps=40, simulators=0)
    assert thrust_rl.evaluate([tmp_path / "run", HOLD])["sources"][1]["returns"] == alone


def test_actions_that_do_not_fit_are_named(caplog):
    report = thrust_rl.evaluate(lambda level: [99], TANK, episodes=2)
    assert report["clipped_actions"] == 40
    assert "40 of the 40 actions" in caplog.text


def test_eval_gives_an_interval_and_the_info_keys_of_the_run_which_record_inherits(train, shell):
    import minari

    train(GUESS, steps=40, simulators=0, info_keys=["right"])
    report = shell("eval", "run", "--json").json()
    assert report["info"]["info/right"] == pytest.approx(report["mean_return"] / 10)
    text = shell("eval", "run").wait().stdout
    assert "(95% interval " in text and "info/right: " in text and "±" not in text
    thrust_rl.record(shell.cwd / "run", out=shell.cwd / "data", episodes=1, progress=False)
    assert "right" in minari.MinariDataset(shell.cwd / "data/data")[0].infos


def test_check_names_a_time_limit_that_terminates_and_mends_it():
    assert not thrust_rl.check(TANK, steps=200)["findings"]
    report = thrust_rl.check(TANK, steps=200, env_args={"terminate": True})
    assert "every episode terminates after 20 steps" in report["findings"][0]["problem"]
    mend = {"name": "TruncateAt", "args": {"steps": 20}}
    assert "TruncateAt" in report["command"]
    assert not thrust_rl.check(TANK, steps=200, env_args={"terminate": True}, wrappers=[mend])["findings"]


@pytest.mark.parametrize("limit", [{"steps": 1}, {"steps": 7}, {"steps": 60}, {"max_time": 0.001}])
def test_check_takes_the_steps_that_it_says_and_no_more_than_it_may(tmp_path, limit):
    report = thrust_rl.check(GUESS, env_args={"log": str(tmp_path / "log"), "step": 0.002}, **limit)
    assert report["steps"] == (tmp_path / "log").stat().st_size <= limit.get("steps", 2)


def test_for_a_slow_task_check_gives_timeouts_that_fit_and_an_algorithm_that_does():
    report = thrust_rl.check(GUESS, env_args={"step": 0.6}, step_timeout=0.3, steps=2)
    words = shlex.split(report["command"])
    assert words[words.index("--algo") + 1] == "dqn"
    assert float(next(each for each in words if each.startswith("step_timeout=")).partition("=")[2]) > 1.2


def test_after_an_edit_record_and_tune_refuse_to_go_on(shell):
    code = shutil.copy(PLANTS, shell.cwd / "edited.py")
    record = ("record", "edited.py:knows", "--env", "edited.py:Guess", "--out", "data", "--episodes")
    tune = (
        "tune",
        "edited.py:Guess",
        "--steps",
        40,
        "--simulators",
        0,
        "--run-dir",
        "study",
        *ANY_PORT,
        "--trials",
    )
    for command in (record, tune):
        shell(*command, 1).wait()
    code.write_text(code.read_text().replace("observation[0] > 0", "observation[0] < 0"))
    assert "has changed since" in shell(*record, 2).error(2)
    assert "code was edited" in shell(*tune, 2).wait(2).stderr
