"""Every kind of space, and untidy environments, solved through the real cluster."""

import numpy as np
import onnxruntime
import pytest

import thrust_rl
from support import tasks
from support.commands import SUPPORT, TASKS

QUICK = {
    "a2c": {"batch_size": 32, "lr": 3e-3},
    "ppo": {"batch_size": 128, "minibatch_size": 64, "lr": 3e-3},
    "sac": {
        "hidden": [32, 32],
        "batch_size": 64,
        "warmup_steps": 200,
        "lr": 3e-3,
        "temperature": 0.02,
        "replay_size": 5000,
    },
    "envs": 4,
    "steps": 60_000,
    "target_return": 0.85,
}


def play_greedily(policy, env):
    observations, actions, rewards = [], [], []
    for seed in range(20):
        observations.append(policy.spaces.observation.split(observation := env.reset(seed=seed)[0]))
        actions.append(policy.act(observation))
        rewards.append(env.step(actions[-1])[1] / env.reward_scale)
    return observations, actions, np.mean(rewards)


def assert_solved_and_exported(result, env, tmp_path):
    """The run is solved, and ONNX Runtime and `load_policy` agree on actions that solve it.

    A target speaks of the policies that played its window. The last policy is newer than those and may
    have overshot, so the run goes on for a few more updates until that one solves the task itself.
    """
    assert result.reason == "target"
    limit = result.env_steps + 1024
    while True:
        policy = thrust_rl.load_policy(result.run_dir)
        observations, actions, score = play_greedily(policy, env)
        if score > 0.8:
            break
        assert result.env_steps < limit, f"the loaded policy scores {score}"
        result = thrust_rl.train(
            run_dir=result.run_dir, steps=result.env_steps + 128, envs=4, listen="127.0.0.1:0", progress=False
        )
    model = onnxruntime.InferenceSession(thrust_rl.export(result.run_dir, tmp_path / "policy.onnx"))
    leaves = map(np.array, zip(*observations, strict=True))
    (exported,) = model.run(None, dict(zip((each.name for each in model.get_inputs()), leaves, strict=True)))
    assert (exported.dtype, exported.shape) == (env.action_space.dtype, (20, *env.action_space.shape))
    np.testing.assert_allclose(
        exported, actions, rtol=1e-3 if exported.dtype == np.float16 else 1e-5, atol=1e-6
    )


@pytest.mark.parametrize("observation", [name for name in tasks.OBSERVATIONS if "reordered" not in name])
def test_every_kind_of_observation_is_learned(train, tmp_path, observation):
    result = train(f"{TASKS}:Sides", env_args={"observation": observation}, **QUICK)
    assert_solved_and_exported(result, tasks.Sides(observation), tmp_path)
    assert (thrust_rl.load_policy(result.run_dir).snapshot.actor.encoder is not None) == (
        "image" in observation
    )


@pytest.mark.parametrize(
    ("algo", "action"),
    [
        *(("ppo", name) for name in tasks.ACTIONS),
        *(("a2c", name) for name in ("multi-binary", "unbounded")),
        *(("sac", name) for name in ("float64 matrix", "float16 scalar")),
    ],
)
def test_every_kind_of_action_is_learned(train, tmp_path, algo, action):
    result = train(f"{TASKS}:Sides", env_args={"action": action}, algo=algo, **QUICK)
    assert_solved_and_exported(result, tasks.Sides(action=action), tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [{"observation": "around 1e4", "reward_scale": 1e5}, {"observation": "image"}],
    ids=["large numbers", "pixels"],
)
def test_sac_learns_from_large_numbers_and_from_pixels(train, tmp_path, arguments):
    arguments = arguments | {"action": "float16 scalar"}
    target = {"target_return": 0.85 * arguments.get("reward_scale", 1), "observations.encoder_args.width": 32}
    result = train(f"{TASKS}:Sides", env_args=arguments, **QUICK | target)
    assert_solved_and_exported(result, tasks.Sides(**arguments), tmp_path)


def test_an_environment_that_reuses_its_array_is_learned(train, tmp_path):
    assert_solved_and_exported(train(f"{TASKS}:ReusesItsArray", **QUICK), tasks.ReusesItsArray(), tmp_path)


def test_a_users_encoder_trains_and_acts_through_onnx(train, tmp_path):
    encoder = {"encoder": f"{SUPPORT}/encoders.py:Mixer", "encoder_args": {"width": 16}}
    result = train(f"{TASKS}:Sides", env_args={"observation": "nested"}, observations=encoder, **QUICK)
    assert_solved_and_exported(result, tasks.Sides("nested"), tmp_path)


def test_simulators_whose_keys_differ_in_order_train_one_policy(shell):
    learner = shell.serve("learner", "--set", "a2c.batch_size=32", "--lr", 3e-3)
    learner.admin.pause()
    for kind in ("nested", "nested, reordered"):
        learner("simulator", "--env", f"{TASKS}:Sides", "--env-arg", f"observation={kind}", "--envs", 4)
    learner.until(lambda status: len(status["simulators"]) == 2)
    learner.admin.resume()
    status = learner.until(
        lambda status: (
            (status["mean_return"] or 0) > 0.95
            and all(each["env_steps"] > 300 for each in status["simulators"])
        )
    )
    assert status["refused_steps"] == 0
    assert sorted("observation" in each["difference"] for each in status["simulators"]) == [False, True]


@pytest.mark.parametrize(("where", "algo"), [("info", "a2c"), ("observation", "ppo"), ("method", "a2c")])
def test_masks_are_honoured_in_training_in_eval_and_in_onnx(train, tmp_path, where, algo):
    target = {"target_return": 1.15, "return_window": 2000}  # which a mean of 1.1 cannot reach by chance
    result = train(f"{TASKS}:Doors", env_args={"where": where}, algo=algo, **QUICK | target)
    assert result.reason == "target"
    assert thrust_rl.evaluate(result.run_dir, episodes=200, simulators=0)["mean_return"] > 1.1
    policy, masks = (
        thrust_rl.load_policy(result.run_dir),
        np.int8([[1, 1, 0, 0, 0], [1, 0, 0, 0, 0], [0] * 5]),
    )
    model = onnxruntime.InferenceSession(thrust_rl.export(result.run_dir, tmp_path / "policy.onnx"))
    if where == "observation":
        ours, feed = [policy.act({"action_mask": mask}) for mask in masks], {"observation.action_mask": masks}
    else:
        ours, feed = (
            [policy.act(0, action_mask=mask) for mask in masks],
            {"observation": np.zeros(3, np.int64), "action_mask": masks > 0},
        )
        with pytest.warns(UserWarning, match="Pass action_mask"):
            policy.act(0)
    assert model.run(None, feed)[0].tolist() == ours
    assert ours[0] in (0, 1)
    assert ours[1] == 0


def test_pong_runs_with_the_atari_preset(train):
    result = train("ale_py:ALE/Pong-v5", preset="atari", envs=2, a2c={"batch_size": 16}, steps=48)
    policy = thrust_rl.load_policy(result.run_dir)
    assert result.updates >= 3
    assert [(leaf.shape, leaf.wire_dtype) for leaf in policy.spaces.observation.leaves] == [
        ((4, 84, 84), np.uint8)
    ]
    assert thrust_rl.evaluate(result.run_dir, episodes=1, max_steps=5)["mean_length"] == 5
