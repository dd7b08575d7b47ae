"""What release 0.2.0 newly stored opens in every later one. The fixtures are never regenerated."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import thrust_rl
from support.commands import EXAMPLES
from support.small import replay_of
from thrust_rl_core import archive, run_files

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


def transitions(replay):
    """Count a replay's steps, each with the observation of the step that it is linked to."""
    seen = replay["frames/0"][replay["observation/0"]] if "frames/0" in replay else replay["observation/0"]
    steps = zip(seen, *(replay[name] for name in ("action", "reward", "terminated", "next")), strict=True)
    return Counter(
        (*(each.tobytes() for each in step), link >= 0 and seen[link].tobytes()) for *step, link in steps
    )


@pytest.mark.parametrize("name", ["dqn", "frames", "history", "sac", "hindsight", "default-search"])
def test_a_replay_that_a_checkpoint_held_is_whole_after_it_has_moved_to_the_runs_files(
    tmp_path, monkeypatch, name
):
    monkeypatch.syspath_prepend(EXAMPLES)
    run = shutil.copytree(RELEASE / name, tmp_path / name)
    before, steps = replay_of(run), run_files.read_metrics(run)[-1]["env_steps"]
    env = json.loads((run / "config.json").read_text())["env"]
    thrust_rl.train(env, run_dir=run, steps=steps + 1, envs=1, evaluation={"episodes": 0}, **QUIET)
    assert "replay/reward" not in str(archive.read(run_files.file_of(run), "checkpoint")[1].keys())
    assert transitions(before) < transitions(replay_of(run))


def test_the_default_search_of_a_population_resumes_from_its_directory_alone(tmp_path):
    run = shutil.copytree(RELEASE / "default-search", tmp_path / "run")
    assert thrust_rl.train(run_dir=run, steps=200, **QUIET).env_steps == 200


@pytest.mark.parametrize(
    ("name", "more", "trials"), [("study", {"trials": 2}, 2), ("evolved", {"steps": 280}, 1)]
)
def test_a_study_resumes_from_its_directory_alone(tmp_path, name, more, trials):
    study = shutil.copytree(RELEASE / name, tmp_path / name)
    report = thrust_rl.tune(run_dir=study, **more, **QUIET)
    assert [each["state"] for each in report["trials"]] == ["complete"] * trials


def test_an_evaluated_best_policy_is_named_until_a_later_one_beats_it(tmp_path):
    run = shutil.copytree(RELEASE / "evaluated", tmp_path / "run")
    assert thrust_rl.evaluate(run, episodes=1)["better"]["mean_return"] == 26.2
    best = thrust_rl.train(run_dir=run, steps=11_500, **QUIET).best
    assert best["mean_return"] >= 26.2


def test_a_dataset_is_read_and_continued(tmp_path):
    data = shutil.copytree(RELEASE / "dataset", tmp_path / "dataset")
    assert thrust_rl.record("random", "CartPole-v1", out=data, episodes=2, progress=False)["steps"] == 48
    assert thrust_rl.record("random", "CartPole-v1", out=data, episodes=3, progress=False)["episodes"] == 3
