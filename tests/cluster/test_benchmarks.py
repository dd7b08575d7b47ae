"""Each benchmark script runs, in its shortest form, and fails when it misses a bar."""

import re

import pytest

from support.commands import DEADLINE, EXAMPLES

BENCHMARKS = EXAMPLES.parent / "benchmarks"
SMOKE = {
    "capacity": ("image-replay", r"2,000 steps take"),
    "few_steps": ("pendulum", r"at 520 steps.*\n.* MISSES the bar of -200"),
    "fleets": ("evaluation-share", r"eval_steps (\d+), and the environment counted \1\n"),
    "prior_data": ("clone-cartpole", r"rule: 500"),
    "scores": ("cartpole-1", r"\d of 1 solved"),
    "speed": ("first-updates", r"dqn: 20 updates.*\nsac: 20 updates"),
    "sturdiness": ("kills", r"whole after 1 kills"),
}


def test_no_script_is_left_out():
    helpers, needs_other_packages = {"harness", "peers", "tasks"}, {"real_simulators"}
    assert {each.stem for each in BENCHMARKS.glob("*.py")} == {*SMOKE, *helpers, *needs_other_packages}


@pytest.mark.parametrize("script", SMOKE)
def test_a_benchmark_runs_and_its_status_tells_of_a_miss(shell, script):
    case, expected = SMOKE[script]
    command = shell(case, "--smoke", program=[BENCHMARKS / f"{script}.py"])
    status = command.process.wait(DEADLINE)
    assert re.search(expected, command.stdout), command.stdout + command.stderr
    assert status == ("MISSES" in command.stdout), command.stderr
