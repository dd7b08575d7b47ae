"""What release 0.2.0 newly stored opens in every later one. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import thrust_rl
from thrust_rl_core import run_files

RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.2.0"
ACTIONS = json.loads((RELEASE / "actions.json").read_text())
QUIET = {"simulators": 0, "listen": "127.0.0.1:0", "progress": False}


@pytest.mark.parametrize("name", ACTIONS)
def test_a_policy_acts_as_it_did(name):
    policy = thrust_rl.load_policy(RELEASE / name)
    actions = [policy.act(np.array(each)) for each in ACTIONS[name]["observations"]]
    np.testing.assert_allclose(actions, ACTIONS[name]["actions"], atol=1e-5)


@pytest.mark.parametrize("name", ACTIONS)
def test_a_run_resumes_and_keeps_its_history(tmp_path, name):
    run = shutil.copytree(RELEASE / name, tmp_path / name)
    before = run_files.read_metrics(run)
    env = json.loads((run / "config.json").read_text())["env"]  # named, since another account signed the run
    result = thrust_rl.train(env, run_dir=run, steps=before[-1]["env_steps"] + 100, **QUIET)
    assert result.history[: len(before)] == before
    assert result.updates > before[-1]["updates"]
    assert result.history[-1].get("env/g") == before[-1].get("env/g")


def test_kept_steps_are_data(tmp_path):
    report = thrust_rl.imitate(RELEASE / "dqn", out=tmp_path / "clone.policy", updates=1)
    assert report["episodes"] + report["held_out_episodes"] == 10  # nine whole ones, and the start of another


def test_a_study_resumes_with_its_trials(tmp_path):
    study = shutil.copytree(RELEASE / "study", tmp_path / "study")
    settings = {"search": "lr=1e-3..1e-2:log", "steps": 128, "a2c": {"hidden": [4], "batch_size": 32}}
    first, second = thrust_rl.tune("CartPole-v1", trials=2, run_dir=study, **settings, **QUIET)["trials"]
    assert first["settings"]["lr"] == json.loads((RELEASE / "study/trial-0/config.json").read_text())["lr"]
    assert (first["state"], second["state"]) == ("complete", "complete")
