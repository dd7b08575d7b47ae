"""A run that release 0.1.0 began goes on under every later one, with the command that began it.

These tests use public names alone, so that no move of a module is a reason to edit them.
The fixtures were written by that release, and are never regenerated.
"""

import dataclasses
import json
import shutil
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from safetensors import safe_open

import thrust_rl
from support import surface

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"
RUNS = json.loads((RELEASE / "runs.json").read_text())
FOLDERS = json.loads((RELEASE / "folders.json").read_text())


@pytest.fixture(params=RUNS)
def run(request, tmp_path, monkeypatch):
    """A released run, copied to where its command looks for it."""
    run = RUNS[request.param]
    shutil.copytree(RELEASE / "runs" / request.param, tmp_path / run["folder"])
    monkeypatch.chdir(tmp_path)
    return run | {"released": RELEASE / "runs" / request.param, "path": (tmp_path / run["folder"]).resolve()}


def repeat(run, shell, steps):
    """Give the command or the call that made the run, and return its result."""
    if "command" in run:
        return shell(*run["command"].split(), "--steps", steps, "--json").json()
    settings = run["call"] | {"algo": resolve_name(run["call"]["algo"])}
    return dataclasses.asdict(thrust_rl.train(**settings, steps=steps, progress=False))


def record(folder):
    return json.loads((folder / "run.json").read_text())


def history(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def container(file):
    with safe_open(file, "numpy") as opened:
        names = opened.keys()
        return json.loads(opened.metadata()["thrust_rl"]), {name: opened.get_tensor(name) for name in names}


def checkpoint(folder):
    return container(folder / record(folder)["resume_from"][0])


def stored_names(folder):
    """Name the files of a run, the keys in them, and the tensors.

    The replay's tensors are left out: a later release must read them, but may write another layout.
    """
    names = {f"file {path.name}" for path in folder.iterdir()}
    for file in ("run.json", "config.json", "versions.json"):
        keys = surface.keys(json.loads((folder / file).read_text()))
        names |= {f"{file} {key}" for key in keys if not key.startswith("packages.")}
    names |= {f"metrics.jsonl {key}" for key in history(folder)[-1]}
    for kind, (header, tensors) in {
        "checkpoint": checkpoint(folder),
        "snapshot": container(folder / "best.policy"),
    }.items():
        names |= {f"{kind} key {key}" for key in surface.keys(header) if ".values." not in key}
        names |= {f"{kind} tensor {name}" for name in tensors if "/replay/" not in name}
    return names


def test_a_finished_run_is_found_and_stays_finished(run, shell):
    added = {"run_dir": str(run["path"]), "eval_steps": 0, "evaluation": None, "best": None}
    assert repeat(run, shell, run["result"]["env_steps"]) == run["result"] | added
    assert history(run["path"]) == history(run["released"])


def test_a_run_resumes_in_its_folder_with_its_weights_its_history_and_its_stored_names(run, shell):
    path, released, before = run["path"], run["released"], run["result"]
    result = repeat(run, shell, before["env_steps"] + run["more_steps"])
    assert (Path(result["run_dir"]), list(path.parent.iterdir())) == (path, [path])
    assert record(path)["run_id"] == record(released)["run_id"]
    assert (result["env_steps"], result["updates"]) == (
        before["env_steps"] + run["more_steps"],
        before["updates"] + 1,
    )
    assert result["episodes"] >= before["episodes"]
    assert result["policy_version"] > before["policy_version"]

    *rows, last = history(path)
    assert (rows[: len(history(released))], last["env_steps"]) == (history(released), result["env_steps"])
    settings = dict(surface.dotted(json.loads((path / "config.json").read_text())))
    for key, value in surface.dotted(json.loads((released / "config.json").read_text())):
        if key.startswith(("a2c.", "ppo.", "sac.", "observations.", "window.")) and not isinstance(
            value, dict
        ):
            assert settings[key] == value, key
    gone = {"checkpoint key config.bfloat16", "config.json bfloat16"}  # as docs/upgrading.md says
    gone |= {"metrics.jsonl kl_divergence"} if "q_value" in last else set()
    assert not stored_names(released) - stored_names(path) - gone

    # One update moves a weight by a few learning rates, and a new start would move it much further.
    old, new = checkpoint(released)[1], checkpoint(path)[1]
    for name in (name for name in old if "/weights/actor." in name):
        np.testing.assert_allclose(new[name], old[name], atol=0.02, err_msg=name)
    for name in (name for name in old if "/adam/" in name and name.endswith("/steps")):
        assert new[name] > old[name] > 0, name


@pytest.mark.parametrize("preset", FOLDERS)
def test_a_preset_keeps_its_folder_under_a_root(shell, preset):
    """The name is a hash of all that the preset sets, so a new key there would abandon every such run."""
    learner = shell.serve("learner", "--preset", preset, "--set", "run_root=root")
    assert Path(learner.admin.status()["run_dir"]) == shell.cwd.resolve() / "root" / FOLDERS[preset]
