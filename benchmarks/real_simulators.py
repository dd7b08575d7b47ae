"""Greedy scores by wall time on SUMO and highway-env, beside a controller and Stable-Baselines3's DQN."""

import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import harness
import thrust_rl

import controllers
import traffic_light

EXAMPLES = harness.ROOT / "examples"
SECONDS, POINTS, SEEDS, SIMULATORS = 120, 4, 3, 2


class Task(NamedTuple):
    env: str
    make: Callable[[], gym.Env]
    controller: Any
    recorded_episodes: int  # of the controller, which our run starts from
    scored_episodes: int  # of the last policy; an earlier one gets a third as many
    peer_settings: dict[str, Any]  # those of the simulator's own example for SB3


HIGHWAY = "highway_env:highway-fast-v0"
TASKS = {
    "traffic-light": Task(
        f"{EXAMPLES / 'traffic_light.py'}:Crossing",
        traffic_light.Crossing,
        traffic_light.FixedTime,
        recorded_episodes=2,
        scored_episodes=3,
        peer_settings={"learning_rate": 1e-3, "learning_starts": 0, "target_update_interval": 500}
        | {"exploration_initial_eps": 0.05, "exploration_final_eps": 0.01},
    ),
    "highway": Task(
        HIGHWAY,
        partial(gym.make, HIGHWAY),
        controllers.brake,
        recorded_episodes=0,
        scored_episodes=21,
        peer_settings={"learning_rate": 5e-4, "learning_starts": 200, "target_update_interval": 50}
        | {"buffer_size": 15_000, "gamma": 0.8, "policy_kwargs": {"net_arch": [256, 256]}},
    ),
}
Policies = list[tuple[float, int, Any]]  # the seconds, the steps, and a controller or a policy's file


def ours(task: Task, seed: int, folder: str) -> Policies:
    """Run the whole commands. Recording counts toward their time and their steps."""
    start, address, data, recorded, policies = time.monotonic(), harness.free_address(), (), 0, []
    if task.recorded_episodes:
        source, data = f"{EXAMPLES / 'traffic_light.py'}:FixedTime", ("--data", f"{folder}/data")
        episodes = ("--episodes", task.recorded_episodes, "--seed", 1 + seed)
        recorded = harness.run("record", source, "--env", task.env, *episodes, "--out", data[1])["steps"]
    options = ("--algo", "dqn", "--simulators", SIMULATORS, "--seed", seed, "--set", "evaluation.episodes=0")
    with (
        harness.started(
            "train", task.env, *options, *data, "--listen", address, "--run-dir", f"{folder}/run"
        ),
        thrust_rl.Admin(address) as admin,
    ):
        for seconds in np.linspace(SECONDS / POINTS, SECONDS, POINTS):
            time.sleep(max(0, start + seconds - time.monotonic()))
            with suppress(thrust_rl.ThrustError):  # there is no policy yet
                file = admin.pull(f"{folder}/{seconds:.0f}.policy")["path"]
                policies.append((seconds, recorded + admin.status()["env_steps"], file))
    return policies


def theirs(task: Task, seed: int, folder: str) -> Policies:
    """Train in this process, so that SB3 is not charged for its imports."""
    start, policies = time.monotonic(), []
    processes = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    envs = make_vec_env(task.make, SIMULATORS, seed, **processes)
    model = DQN("MlpPolicy", envs, seed=seed, train_freq=1, gradient_steps=-1, **task.peer_settings)

    def on_step(*_: object) -> bool:
        share = (time.monotonic() - start) / SECONDS
        model._total_timesteps = model.num_timesteps / share  # so that exploration falls with the time
        if share * POINTS >= len(policies) + 1:
            act = partial(greedy_action, deepcopy(model.policy))
            policies.append((SECONDS * (len(policies) + 1) / POINTS, model.num_timesteps, act))
        return share < 1

    model.learn(10**9, on_step)
    envs.close()
    return policies


def greedy_action(policy: Any, observation: np.ndarray) -> int:
    return int(policy.predict(observation, deterministic=True)[0])


def score(task: Task, source: Any, episodes: int) -> float:
    return thrust_rl.evaluate(source, task.env, episodes=episodes)["mean_return"]


def curve(train: Callable[..., Policies], task: Task, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        policies = train(task, seed, folder)
        counts = [*[task.scored_episodes // 3] * (len(policies) - 1), task.scored_episodes]
        scores = [score(task, each[2], count) for each, count in zip(policies, counts, strict=True)]
    return {"seconds": [each[0] for each in policies], "scores": scores, "env_steps": policies[-1][1]}


def compare(name: str) -> None:
    task, figure = TASKS[name], Figure((6, 3.2), layout="constrained")
    axes = figure.subplots()
    for label, train in {"thrust-rl": ours, "Stable-Baselines3": theirs}.items():
        results = [
            harness.kept(f"{name}-{label}-{seed}", partial(curve, train, task, seed)) for seed in range(SEEDS)
        ]
        print(f"{name}, {label}: {[(round(each['scores'][-1], 1), each['env_steps']) for each in results]}")
        points = min(len(each["scores"]) for each in results)
        seconds, scores = results[0]["seconds"][-points:], [each["scores"][-points:] for each in results]
        axes.plot(seconds, np.median(scores, 0), "o-", label=label)
        axes.fill_between(seconds, np.min(scores, 0), np.max(scores, 0), alpha=0.2)
    baseline = score(task, task.controller, task.scored_episodes)
    print(f"{name}, the controller: {baseline:.1f}", flush=True)
    axes.axhline(baseline, color="grey", linestyle="--", label="the controller")
    axes.set(xlabel="seconds from the first command", ylabel="greedy return")
    axes.legend()
    figure.savefig(harness.BUILD / f"{name}.png", dpi=90)


if __name__ == "__main__":
    harness.main(__doc__, {name: partial(compare, name) for name in TASKS})
