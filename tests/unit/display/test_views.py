"""Dashboards and plots of given figures."""

import io
import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import thrust_rl
from thrust_rl import UsageError
from thrust_rl.api.messages import as_json
from thrust_rl.cli.dashboard import dashboard
from thrust_rl.display.plots import band, compare
from thrust_rl_core.config import load_config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.v1.admin_pb2 import Status
from thrust_rl_learner.server.status import MOST_POINTS, Curve

HOSTILE = "[/red]\x1b[2J"


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("simulators", [0, 3, 200])
@pytest.mark.parametrize("points", [0, 1, 300])
def test_a_dashboard_fits_its_screen_and_shows_text_as_text(simulators, points, encoding):
    status = Status(
        state="training",
        env=HOSTILE * 9,
        stats=[{"policy_id": name, "entropy": 1e30} for name in "abcde"],
        curve=[{"env_steps": 10**9 * (index + 1), "mean_return": -index} for index in range(points)],
        simulators=[
            {"id": f"{n:012}", "host": "h" * 80, "last_error": HOSTILE * (n == 2)} for n in range(simulators)
        ],
        advice=["long " * 99],
        lost_simulators=[{"id": f"gone-{n}"} for n in range(9)],
    )
    screen = io.TextIOWrapper(io.BytesIO(), encoding, errors="replace")
    console = Console(file=screen, width=80, height=24)
    console.print(dashboard(as_json(status), console))
    screen.seek(0)
    text = screen.read()
    assert len(text.splitlines()) <= 24
    assert "[/red]" in text and "\x1b" not in text
    assert ("#" if encoding == "ascii" else "█") in text or points < 2
    assert "long long" in text and "gone-8" in text
    assert ("000000000002" in text) == (simulators > 0)


def test_a_curve_stays_short_and_even_and_goes_back_with_its_run():
    curve = Curve({"env_steps": steps, "mean_return": steps / 2} for steps in range(10, 500_000, 10))
    steps = [x for x, _ in curve.points]
    assert (MOST_POINTS / 4 < len(steps) <= MOST_POINTS, steps[-1]) == (True, 499_990)
    assert max(b - a for a, b in pairwise([0, *steps])) < 500_000 / 80
    curve.add(100_000, 7.0)
    assert max(curve.points) == curve.points[-1] == (100_000, 7.0)


@pytest.fixture
def make_run(tmp_path):
    def make_run(name, returns, steps=None, **settings):
        (directory := tmp_path / name).mkdir()
        config = load_config({"env": "Maze-v0", "run_dir": name} | settings, environ={})
        (directory / "config.json").write_text(config.model_dump_json())
        (directory / "run.json").write_text("{}")
        places = zip(steps or range(1, 99), returns, strict=False)
        rows = [{"env_steps": 100 * x, "seconds": x, "mean_return": y} for x, y in places]
        (directory / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"env_st')
        return directory

    return make_run


def test_runs_that_differ_only_in_seed_are_a_mean_with_a_band(make_run, tmp_path):
    runs = [
        make_run("a", [None, 0, 2, 4], seed=1),
        make_run("b", [1, 2, 8], seed=2, steps=[1, 2, 3], max_time=5),
        make_run("c", [1, 9, 2, 3], steps=[1, 3, 2, 3], seed=1, lr=0.01, env_args={"cost": "$5 or $^_"}),
        make_run("empty", [None], lr=0.5),
    ]
    (first, seeds), (second, (alone,)) = compare(runs, "mean_return")
    assert (first, second) == ("Maze-v0 (2 seeds)", "Maze-v0, lr=0.01, env_args.cost=$5 or $^_")
    assert alone.values.tolist() == [1, 2, 3]
    lines = band([each.env_steps for each in seeds], [each.values for each in seeds])
    assert np.array(lines)[:, [0, -1]].tolist() == [[200, 300], [1, 5], [0, 2], [2, 8]]
    report = thrust_rl.plot(*runs, out=tmp_path / "new/a.svg")
    assert [len(each["runs"]) for each in report["curves"]] == [2, 1]
    assert second in (tmp_path / "new/a.svg").read_text()


def test_an_environment_is_told_by_its_module_and_not_by_its_folder(make_run):
    names = ["games.chess:env", "games.go:env", "here/maze.py:Maze", "C:\\there\\maze.py:Maze"]
    runs = [make_run(str(seed), [1], env=name, seed=seed) for seed, name in enumerate(names)]
    assert [label for label, _ in compare(runs, "mean_return")] == [*names[:2], "maze.py:Maze (2 seeds)"]
    assert EnvironmentSpec(names[0]).difference(EnvironmentSpec(names[1]))
    assert not EnvironmentSpec(names[2]).difference(EnvironmentSpec(names[3]))


def test_plot_writes_a_png_of_real_runs(train, shell):
    for seed in (0, 1):
        train("CartPole-v1", steps=3000, simulators=0, seed=seed, run_dir=shell.cwd / str(seed))
    report = shell("plot", "0", "1", "--out", "a.png", "--metric", "entropy", "--json").json()
    assert [each["label"] for each in report["curves"]] == ["CartPole-v1 (2 seeds)"]
    assert (shell.cwd / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_that_cannot_be_drawn_is_explained(make_run, tmp_path):
    run, out = make_run("a", [1]), tmp_path / "a.png"
    with pytest.raises(UsageError, match="not a run directory"):
        thrust_rl.plot(tmp_path, out=out)
    with pytest.raises(UsageError, match=r"no run has any mean_retrun\..*mean_return"):
        thrust_rl.plot(run, out=out, metric="mean_retrun")
    with pytest.raises(UsageError, match=r"ends in \.png"):
        thrust_rl.plot(run, out=run / "config.json")
    assert not out.exists()


def test_bash_completes_commands_and_options():
    script = """
        eval "$(thrust-rl completion bash)"
        COMP_WORDS=(thrust-rl wa) COMP_CWORD=1; _thrust_rl_completion thrust-rl
        COMP_WORDS=(thrust-rl train --targ) COMP_CWORD=2; _thrust_rl_completion thrust-rl
        echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.stdout == "watch --target-return\n"
