"""Environments as people really write them, through the real commands."""

import json
import shlex
import shutil

import numpy as np
import psutil
import pytest

import thrust_rl
from support.commands import ANY_PORT, QUIRKS, is_gone, options, until

SHORT = ("--steps", 300, "--run-dir", "run", *ANY_PORT)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Glitching", {}),
        ("Grid", {"steps": 8000}),
        ("Lamps", {"env_args": {"worth": 1e-6}}),
        ("Dial", {"algo": "ppo", "wrappers": ["ClipAction"]}),
    ],
)
def test_awkward_sensors_rewards_and_bounds_are_learned(train, env, settings):
    worth = settings.get("env_args", {}).get("worth", 1)
    result = train(
        f"{QUIRKS}:{env}", simulators=0, **{"steps": 15_000, "evaluation": {"episodes": 0}} | settings
    )
    assert thrust_rl.evaluate(result.run_dir, episodes=50, simulators=0)["mean_return"] > 9 * worth


def test_the_command_that_check_ends_with_trains(shell):
    *_, command = shell("check", f"{QUIRKS}:Captioned", "--steps", 20).wait(2).stdout.splitlines()
    assert shell(*shlex.split(command)[1:], *SHORT, "--json").json()["env_steps"] >= 300


@pytest.mark.parametrize(("mode", "lag"), [("NextStep", 0), ("VecEnv", 8)])
def test_a_vectorised_environment_trains(shell, mode, lag):
    arguments = (
        f"{QUIRKS}:vectorized",
        "--env-arg",
        f"mode={mode}",
        *options(a2c__max_policy_lag=lag),
        *SHORT,
    )
    result = shell("train", *arguments, "--json").json()
    assert result["updates"] > 0
    assert 3 < result["mean_return"] < 4


def test_train_gives_a_warning_once_for_all_simulators_and_export_repeats_it(shell):
    command = shell(
        "train", f"{QUIRKS}:Dimmed", "--wrapper", "NormalizeObservation", "--simulators", 2, *SHORT
    )
    assert command.wait().stderr.count("warning: NormalizeObservation keeps statistics") == 1
    assert "warning: NormalizeObservation" in shell("export", "run", "model.onnx").wait().stderr


def test_a_run_that_cannot_learn_says_why(shell):
    learner = shell.serve("train", f"{QUIRKS}:Dimmed", "--env-arg", "worth=0")
    causes = ["Every reward so far is 0", "The observation Box(0, 2"]

    def diagnosis(status):  # On a busy host, any environment's steps may be found slow.
        return [line[:24] for line in status["advice"] if not line.startswith("Steps are slow")]

    learner.until(lambda status: diagnosis(status) == causes)
    until(lambda: "values that uint8 cannot hold" in learner.command.stderr)
    assert learner.command.stderr.count("warning: Every reward so far is 0") == 1


@pytest.mark.parametrize("command", [("train", *SHORT), ("eval", "random", "--env")])
def test_a_forked_helper_can_be_terminated(shell, command):
    shell(*command, f"{QUIRKS}:Forking", "--env-arg", "file=saved").wait()
    assert (shell.cwd / "saved").read_text() == "-15"


@pytest.mark.parametrize(
    ("hangs", "warning"), [(False, "the licence server is gone"), (True, "did not finish")]
)
def test_a_close_that_fails_is_reported(shell, hangs, warning):
    settings = options(env_args__hangs=hangs, close_timeout=0.5)
    assert warning in shell("train", f"{QUIRKS}:BadClose", *settings, *SHORT).wait().stderr


def test_an_environment_finds_no_arguments_on_the_command_line(shell):
    assert shell("eval", "random", "--env", f"{QUIRKS}:ReadsFlags", "--json").json()["episodes"] == 10


def test_eval_points_to_sampled_actions_where_they_do_far_better(shell, train):
    run = train(f"{QUIRKS}:Alternating", simulators=0, steps=600).run_dir
    assert "add --stochastic" in shell("eval", run).wait().stdout
    assert thrust_rl.evaluate(run, stochastic=True)["advice"] is None


def test_what_an_environment_prints_goes_to_a_file(shell):
    command = shell("train", f"{QUIRKS}:Chatty", *SHORT).wait()
    assert "teleported" not in command.stdout + command.stderr
    assert f"prints goes to {shell.cwd / 'run' / 'logs'}" in command.stderr
    assert (shell.cwd / "run/logs/simulator-0.log").read_bytes().count(b"vehicle teleported\n") >= 300


def test_an_error_quotes_the_end_of_it_as_plain_text(shell):
    settings = options(env_args__fails=True, max_failures=1)
    text = shell("train", f"{QUIRKS}:Chatty", *settings, *SHORT).wait(1).stderr
    assert "  vehicle teleported\n  \\x1b[31mcollision" in text
    assert "\\x1b]0;jam\\x07" in text
    assert not {"\x1b", "\x07"} & {*text}


def test_a_simulator_that_holds_the_gil_dies_with_its_parent(shell):
    file = shell.cwd / "pid"
    command = shell(
        "train", f"{QUIRKS}:Frozen", *options(env_args__file=file, close_timeout=0.1, step_timeout=5), *SHORT
    )
    simulator = psutil.Process(int(until(lambda: file.exists() and file.read_text())))
    command.process.kill()
    until(lambda: is_gone(simulator))


def test_the_code_of_another_accounts_run_is_imported_only_when_it_is_named(shell):
    marker = shell.cwd / "imported"
    (shell.cwd / "theirs.py").write_text("open('imported', 'w').close()\nWrapper = lambda env: env\n")
    wrapper, theirs = ("--wrapper", "theirs.py:Wrapper"), {"XDG_STATE_HOME": str(shell.cwd / "their-home")}
    shell("train", "CartPole-v1", *wrapper, *SHORT, variables=theirs).wait()
    marker.unlink()

    def resume(folder, steps, *more):
        return shell("train", "CartPole-v1", "--run-dir", folder, "--steps", steps, *ANY_PORT, *more)

    assert "--wrapper theirs.py:Wrapper" in resume("run", 2000).error(2)
    assert "--wrapper theirs.py:Wrapper" in shell("eval", "run").error(2)
    assert not marker.exists()

    resume("run", 2000, *wrapper).wait()
    shutil.copytree(shell.cwd / "run", shell.cwd / "copy")
    assert json.loads(resume("copy", 4000, "--json").wait().stdout)["env_steps"] >= 4000
    assert marker.exists()


def test_recorded_steps_are_refused_as_a_policy_to_start_from(shell):
    np.savez(shell.cwd / "steps.npz", observations=np.random.default_rng(0).random(99))
    text = shell("train", "CartPole-v1", "--init-from", "steps.npz", *SHORT).error(2)
    assert "not written by thrust-rl. --init-from takes a run" in text
