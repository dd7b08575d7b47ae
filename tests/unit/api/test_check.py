import numpy as np
import pytest
from gymnasium import spaces

import thrust_rl
from support.commands import ENVS, GAMES, TASKS
from support.envs import Counter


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
