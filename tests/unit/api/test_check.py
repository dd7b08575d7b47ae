import shlex
import sys

import numpy as np
import pytest
from gymnasium import spaces

import thrust_rl
from support.commands import ENVS, GAMES, QUIRKS, TASKS
from support.envs import Counter
from thrust_rl.cli.options import config_from
from thrust_rl.cli.run import train
from thrust_rl_core.config import load_config
from thrust_rl_core.config.command import train_command


class Outside(Counter):
    observation_space = spaces.Box(0, 3, (2,), np.float64)


class Unbounded(Counter):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class OldReset(Counter):
    def reset(self):
        return super().reset()[0]


class Worded(Counter):
    observation_space = spaces.Text(5)


@pytest.mark.parametrize(
    ("env", "severity", "problem", "remedy"),
    [
        (f"{ENVS}:OldStyle", "error", "five values", "terminated, truncated"),
        (OldReset, "error", "reset does not follow", "(observation, info)"),
        (Worded, "error", "is not supported", "Box, Discrete"),
        (Outside, "warning", "element 0 of Box(0, 3, (2,), float64) is 4", "Widen observation_space"),
        (f"{ENVS}:NotANumber", "error", "a reward is nan", "division by zero"),
        (f"{ENVS}:EndsInNotANumber", "error", "holds NaN", "nan_to_num"),
        (Unbounded, "warning", "unbounded", "finite bounds"),
        (f"{ENVS}:DrawsGlobally", "warning", "the seed is ignored", "self.np_random"),
        (f"{ENVS}:Raises", "error", "the boiler burst", "traceback"),
    ],
)
def test_each_mistake_is_found_with_its_remedy(env, severity, problem, remedy):
    report = thrust_rl.check(env, steps=30)
    (finding,) = (each for each in report["findings"] if problem in each["problem"])
    assert (finding["severity"], report["ok"]) == (severity, severity == "warning")
    assert remedy in finding["remedy"]


@pytest.mark.parametrize(
    ("env", "arguments", "algorithms"),
    [
        ("CartPole-v1", {}, ["a2c", "ppo", "dqn"]),
        ("Pendulum-v1", {}, ["sac", "a2c", "ppo"]),
        (f"{TASKS}:Doors", {"where": "info"}, ["a2c", "ppo", "dqn"]),
        (f"{GAMES}:Signal", {}, ["a2c", "ppo", "dqn"]),
        ("pettingzoo.classic.tictactoe_v3:env", {}, ["a2c", "ppo", "dqn"]),
    ],
)
def test_a_sound_environment_has_no_findings(env, arguments, algorithms):
    report = thrust_rl.check(env, env_args=arguments, steps=50)
    assert (report["findings"], report["algorithms"], report["algo"]) == ([], algorithms, algorithms[0])
    assert report["action_masks"] == ("Doors" in env or "tictactoe" in env)


def test_a_slow_step_is_measured_and_more_simulators_pay():
    report = thrust_rl.check(f"{ENVS}:Counter", env_args={"delay": 0.02}, steps=5, algo="ppo")
    assert report["step_seconds"] >= 0.02
    assert (
        report["simulators_that_pay"]
        == np.ceil(report["learner_steps_per_second"] / report["steps_per_second"])
        > 1
    )


def test_the_command_fails_on_an_error_and_prints_its_report(shell):
    text = shell("check", f"{ENVS}:OldStyle").wait(2).stdout
    assert "action         Discrete(2)" in text
    assert "It will not train" in text


def warnings_of(env, **settings):
    report = thrust_rl.check(f"{QUIRKS}:{env}", **{"simulators": 0, "steps": 250} | settings)
    return " | ".join(f"{each['problem']}. {each['remedy']}" for each in report["findings"]), report


@pytest.mark.parametrize(
    ("env", "arguments", "warning"),
    [
        ("Dimmed", {}, "values that uint8 cannot hold"),
        ("Overflowing", {}, "values that uint8 cannot hold"),
        ("Transposed", {}, "has the shape (3, 2), so its elements are mixed up"),
        ("Timestamped", {}, "varies too little beside its size"),
        ("Dark", {}, "never changes"),
        ("Dial", {}, "--wrapper ClipAction"),
        ("Fuses", {}, "return 2 * flags"),
        ("Fuses", {"dtype": "int8"}, "never leaves a choice. For MultiBinary"),
        ("Duo", {"pays_late": True}, "paid after its episode has ended"),
        ("Turns", {"sums": False}, "_accumulate_rewards()"),
        ("Turns", {"clears": False}, "counted twice"),
    ],
)
def test_whatever_would_garble_or_lose_a_signal_is_named(env, arguments, warning):
    assert warning in warnings_of(env, env_args=arguments)[0]


@pytest.mark.parametrize(
    ("env", "arguments"), [("Column", {}), ("Fuses", {"factor": 2}), ("Duo", {}), ("Grid", {})]
)
def test_their_sound_siblings_get_no_warning(env, arguments):
    assert warnings_of(env, env_args=arguments)[0] == ""


@pytest.mark.parametrize("env", ["Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "FrozenLake-v1"])
def test_nor_do_gymnasiums_tasks(env):
    assert thrust_rl.check(env, algo="a2c")["findings"] == []


STACK = {"name": "FrameStackObservation", "args": {"stack_size": 2}}


@pytest.mark.parametrize(
    ("env", "wrappers", "finding", "mended"),
    [
        ("Captioned", [], "key 'caption'", ["FilterObservation"]),
        ("Guarded", ["FlattenObservation"], "--wrapper MaskInInfo", ["MaskInInfo", "FlattenObservation"]),
        ("Guarded", [STACK], "--wrapper MaskInInfo", ["MaskInInfo", STACK["name"]]),
        ("Lamps", ["NormalizeObservation"], "missing from a saved policy", []),
    ],
)
def test_the_command_has_the_wrappers_that_mend_a_finding(env, wrappers, finding, mended):
    text, report = warnings_of(env, wrappers=wrappers)
    assert finding in text
    assert len(report["findings"]) == 1
    config = config_of(report["command"])
    assert [each.name for each in config.wrappers] == mended
    assert warnings_of(env, wrappers=config.wrapper_list)[0] == ""


def config_of(command):
    _, _, *words = shlex.split(command)
    flags = train.make_context("train", words).params
    return config_from(
        **{key: flags[key] for key in flags.keys() - {"as_json", "quiet", "fail_if_interrupted"}}
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "classic", "algo": "ppo", "ppo": {"hidden": [3, 4]}, "simulators": 3, "lr": 1e-5},
        {"env_args": {"text": "it's $5", "number": "5", "table": {"a.b": [None]}}, "wrappers": [STACK]},
        {"policies": {"red.*": "red"}, "info_keys": ["a", "b"], "evaluation": {"interval": "2m"}},
    ],
)
def test_a_command_gives_back_its_config(settings):
    config = load_config({"env": "my envs.py:Maze"} | settings, environ={})
    assert config_of(train_command(config)).model_dump() == config.model_dump()


@pytest.mark.parametrize(
    ("env", "file", "problem"),
    [
        ("Remote", "one", "same outside world"),
        ("Licensed", "one", "FileExistsError"),
        ("Remote", "{index}", ""),
    ],
)
def test_copies_that_cannot_run_side_by_side_are_found(tmp_path, env, file, problem):
    report = thrust_rl.check(f"{QUIRKS}:{env}", env_args={"file": f"{tmp_path}/{file}"}, steps=50)
    assert [problem in each["problem"] for each in report["findings"]] == [True] * bool(problem)
    many = thrust_rl.check(f"{QUIRKS}:{env}", env_args={"file": f"{tmp_path}/{file}"}, steps=50, simulators=4)
    assert ("--simulators 4" in many["command"]) == (not problem)


def test_a_file_that_parses_the_command_line_is_checked_from_python(tmp_path, monkeypatch):
    text = "import argparse\nfrom support.quirks import Lamps\nargparse.ArgumentParser().parse_args()\n"
    (tmp_path / "parsing.py").write_text(text)
    monkeypatch.setattr("sys.argv", ["script.py", "--fast"])
    assert thrust_rl.check(f"{tmp_path}/parsing.py:Lamps", steps=5, evaluation={"episodes": 0})["ok"]
    assert sys.argv == ["script.py", "--fast"]
