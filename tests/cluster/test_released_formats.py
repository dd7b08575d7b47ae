"""Files that a release wrote open in every later one. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from thrust_rl import load_policy, train
from thrust_rl_core.run_files import read_metrics

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
OBSERVATIONS = {"a2c": [0.1, -0.2, 0.05, 0.3], "sac": [0.6, 0.8, -1.0]}


@pytest.mark.parametrize(
    ("source", "version", "outputs"),
    [
        ("a2c/best.policy", 9, [-0.00529385, 0.00260841]),
        ("a2c/checkpoints/version-000000010.ckpt", 10, [-0.00641364, 0.00368069]),
        ("sac/best.policy", 0, [0.03945248, -0.21881536]),
        ("sac", 20, [-0.00655986, -0.22590670]),
    ],
)
def test_a_policy_of_format_1_computes_what_it_did(source, version, outputs):
    policy = load_policy(FORMAT_1 / source)
    assert policy.version == version
    np.testing.assert_allclose(policy.outputs([np.float32([OBSERVATIONS[source[:3]]])]), [outputs], atol=1e-6)


@pytest.mark.parametrize(
    ("source", "name", "outputs"),
    [
        ("scaled-sac", None, [-0.11762437, -0.42358980]),
        ("agents/best.policy", "player_2", [-0.00300102, -0.00481642]),
        ("pixels", None, [0.00216364, -0.00211952]),
    ],
)
def test_so_does_one_with_scaling_in_a_bundle_or_with_an_encoder(source, name, outputs):
    policy = load_policy(FORMAT_1 / source, policy=name)
    ones = [np.ones((1, *leaf.shape), leaf.wire_dtype) for leaf in policy.spaces.observation.leaves]
    np.testing.assert_allclose(policy.outputs(ones)[0, :2], outputs, atol=1e-6)


@pytest.mark.parametrize("name", ["scaled-sac", "agents", "pixels"])
def test_a_run_with_those_resumes_and_keeps_its_history(tmp_path, name):
    run = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    before = read_metrics(run)
    steps = before[-1]["env_steps"] + 100
    stored = json.loads((run / "config.json").read_text())  # whose code is named, since it is not signed
    result = train(
        stored["env"],
        wrappers=stored["wrappers"],
        run_dir=run,
        steps=steps,
        simulators=0,
        envs=1,
        listen="127.0.0.1:0",
        progress=False,
    )
    assert result.history[: len(before)] == before
    assert result.updates > before[-1]["updates"]


@pytest.mark.parametrize(("name", "steps", "updates"), [("a2c", 640 + 100, 10 + 1), ("sac", 220 + 7, 20 + 7)])
def test_a_run_of_format_1_resumes(tmp_path, name, steps, updates):
    run = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    result = train(run_dir=run, steps=steps, simulators=0, envs=1, listen="127.0.0.1:0", progress=False)
    assert (result.env_steps, result.updates) == (steps, updates)
    assert [row["generation"] for row in result.history][:: len(result.history) - 1] == [1, 2]
