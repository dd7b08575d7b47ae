"""Other people's environments, each trained by the command that `check` prints, and with no code of ours."""

import importlib.util
import json
import re
import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import sumo
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

import thrust_rl
from support.commands import ANY_PORT
from support.hidden import without_velocities

CROSSING = (
    Path(importlib.util.find_spec("sumo_rl").origin).parent / "nets/single-intersection/single-intersection"
)
SUMO_ARGUMENTS = (f"net_file={CROSSING}.net.xml", f"route_file={CROSSING}.rou.xml", "num_seconds=300")
PACKAGES = {
    "highway-env": ["highway_env:highway-fast-v0"],
    "sumo-rl": ["sumo_rl:sumo-rl-v0", *(word for each in SUMO_ARGUMENTS for word in ("--env-arg", each))],
    "minigrid": ["minigrid:MiniGrid-Empty-5x5-v0"],
    "robotics": ["gymnasium_robotics:FetchReach-v4"],
    "popgym": ["popgym:popgym-RepeatPreviousEasy-v0"],
    "dm_control": ["shimmy:dm_control/cartpole-balance-v0"],
    "old-gym": ["gym:make", "--env-arg", "id=CartPole-v1", "--env-arg", "disable_env_checker=true"],
    "stable-baselines3": [
        "stable_baselines3.common.env_util:make_vec_env",
        *("--env-arg", "env_id=CartPole-v1", "--env-arg", "n_envs=4"),
    ],
}


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_is_checked_trained_evaluated_and_exported(shell, monkeypatch, package):
    monkeypatch.setenv("SUMO_HOME", sumo.SUMO_HOME)
    monkeypatch.setenv("MUJOCO_GL", "disable")  # there may be no display
    check = shell("check", *PACKAGES[package], "--json")
    check.process.wait()
    assert check.stdout, check.stderr
    report = json.loads(check.stdout)
    assert report["command"], report["findings"]

    steps = 2100 if package == "robotics" else 700  # beyond the warm-up
    result = shell(
        *shlex.split(report["command"])[1:], "--steps", steps, "--run-dir", "run", *ANY_PORT, "--json"
    )
    assert result.json()["updates"] > 0
    assert np.isfinite(shell("eval", "run", "--episodes", 1, "--json").json()["mean_return"])

    shell("export", "run", "policy.onnx").wait()
    policy, model = (
        thrust_rl.load_policy(shell.cwd / "run"),
        onnxruntime.InferenceSession(shell.cwd / "policy.onnx"),
    )
    space = policy.spaces.observation
    leaves = [
        np.clip(0.5, each.low, each.high).astype(each.wire_dtype).reshape(each.shape) for each in space.leaves
    ]
    inputs = {each.name: leaf[None] for each, leaf in zip(model.get_inputs(), leaves, strict=True)}
    np.testing.assert_allclose(model.run(None, inputs)[0][0], policy.act(space.join(leaves)), atol=1e-4)


@pytest.mark.parametrize(
    "env",
    [
        spec.id
        for spec in gym.registry.values()
        if re.match(r"gymnasium\.envs\.(classic_control|box2d|mujoco\.\w+_v5)", str(spec.entry_point))
    ],
)
def test_gymnasiums_own_tasks_get_no_warning(env):
    problems = [each["problem"] for each in thrust_rl.check(env, algo="a2c", max_time=2)["findings"]]
    # Box2D's walker really does not repeat an episode in a world that has been used.
    assert [each for each in problems if not ("BipedalWalker" in env and "the seed is" in each)] == []


def test_stable_baselines3_evaluates_a_policy_with_memory_as_we_do(train):
    run = train(without_velocities, algo="ppo", memory={"kind": "gru"}, steps=5000, simulators=0).run_dir
    policy, envs = thrust_rl.load_policy(run), DummyVecEnv([lambda: Monitor(without_velocities())])
    envs.seed(7)
    theirs, _ = evaluate_policy(policy, envs, 5, return_episode_rewards=True)

    env, ours = without_velocities(), []
    for seed in (7, None, None, None, None):
        policy.reset()
        (observation, _), total, done = env.reset(seed=seed), 0, False
        while not done:
            observation, reward, *flags, _ = env.step(policy.act(observation))
            total, done = total + reward, any(flags)
        ours.append(total)
    assert theirs == ours
