"""A simulator of release 0.1.0 works for every later learner, so a fleet need not be upgraded at once.

The fixture holds that release's source, as far as a simulator needs it, and is never regenerated.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.commands import SUPPORT

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "release-0.1.0" / "simulator.zip"
WITNESS = SUPPORT / "witness.py"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    shutil.unpack_archive(ARCHIVE, folder := tmp_path_factory.mktemp("released"))
    return folder


def start_released(shell, source, *arguments):
    path = os.pathsep.join(filter(None, (str(source), os.environ.get("PYTHONPATH"))))
    return shell(*arguments, program=("-P", WITNESS), variables={"PYTHONPATH": path})


def released_processes(shell, source):
    """Return what each process has noted, after checking that all of its thrust-rl is the fixture's."""
    notes = [json.loads(line) for line in (shell.cwd / "loaded").read_text().splitlines()]
    for note in notes:
        assert {"thrust_rl_core", "thrust_rl_simulator"} <= note["files"].keys()
        assert not [file for file in note["files"].values() if not Path(file).is_relative_to(source)]
    return notes


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("cartpole", ()),
        ("pendulum", ("--set", "sac.warmup_steps=100", "--set", "sac.hidden=16,16")),
    ],
    ids=["discrete", "continuous"],
)
def test_a_released_simulator_trains_evaluates_and_ends_with_the_run(shell, source, env, settings):
    terms = ("--set", "evaluation.interval=0.1", "--set", "evaluation.episodes=2", "--set", "linger=0")
    learner = shell.serve("learner", *settings, *terms)
    simulator = start_released(
        shell,
        source,
        *("thrust_rl", "simulator", "--learner", learner.address, "--json"),
        *("--env", f"{WITNESS}:{env}", "--envs", 2),
    )

    def has_trained(status):
        assert simulator.process.poll() is None, simulator.stderr
        followed = any(each["policy_version"] > 3 for each in status["simulators"])
        return followed and status["episodes"] and (status["evaluation"] or {}).get("policy_version")

    status = learner.until(has_trained)
    assert (status["refused_steps"], status["evaluation"]["episodes"]) == (0, 2)
    assert [(each["copies"], each["last_error"]) for each in status["simulators"]] == [(2, "")]
    learner.admin.shutdown()
    assert simulator.json() == {"reason": "finished"}
    assert learner.command.json()["updates"] > 3
    assert "warning" not in simulator.stderr

    notes = released_processes(shell, source)
    assert [each["pid"] for each in notes if each["role"] == "command"] == [simulator.process.pid]
    children = {each["pid"] for each in notes} - {simulator.process.pid}
    assert len(children) >= 2, "one child steps, and another evaluates"


def test_a_released_own_loop_trains_and_ends_with_the_run(shell, source):
    learner = shell.serve("learner", "--set", "a2c.batch_size=64", "--set", "linger=0")
    loop = start_released(shell, source, source / "own_loop.py", learner.address)

    def has_trained(status):
        assert loop.process.poll() is None, loop.stderr
        return any(each["policy_version"] > 3 for each in status["simulators"])

    status = learner.until(has_trained)
    assert (status["refused_steps"], status["episodes"] > 0) == (0, True)
    assert status["info"]["final/is_success"] == pytest.approx(status["mean_return"])
    learner.admin.shutdown()
    loop.wait()
    assert [each["pid"] for each in released_processes(shell, source)] == [loop.process.pid]
