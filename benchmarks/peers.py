"""Train with Stable-Baselines3 or SBX, as their users would, and print the result as JSON."""

import argparse
import importlib
import json
import statistics
import time
from functools import partial
from typing import Any

import psutil
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import tasks

SUBPROCESSES = 8


def _dqn(*values: float) -> tuple[int, dict[str, Any]]:
    names = (
        "learning_rate",
        "batch_size",
        "buffer_size",
        "learning_starts",
        "gamma",
        "target_update_interval",
    )
    names += (
        "train_freq",
        "gradient_steps",
        "exploration_fraction",
        "exploration_final_eps",
        "schedule_steps",
    )
    return 1, dict(zip(names, values, strict=True), policy_kwargs={"net_arch": [256, 256]})


# The copies and the settings that RL Baselines3 Zoo has for these tasks. Schedules end at `schedule_steps`.
ZOO: dict[tuple[str, str], tuple[int, dict[str, Any]]] = {
    ("A2C", "CartPole-v1"): (8, {"ent_coef": 0.0}),
    ("PPO", "CartPole-v1"): (
        8,
        {
            "schedule_steps": 100_000,
            "n_steps": 32,
            "batch_size": 256,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "learning_rate": lambda left: 1e-3 * left,
            "clip_range": lambda left: 0.2 * left,
        },
    ),
    ("SAC", "Pendulum-v1"): (1, {"learning_rate": 1e-3}),
    ("CrossQ", "Pendulum-v1"): (1, {}),
    ("DQN", "CartPole-v1"): _dqn(2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04, 50_000),
    ("DQN", "Acrobot-v1"): _dqn(6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1, 100_000),
    ("DQN", "MountainCar-v0"): _dqn(4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07, 120_000),
}
# The Zoo has nothing for POPGym, so these are its settings for CartPole without velocities.
ZOO["RecurrentPPO", "popgym:popgym-RepeatPreviousEasy-v0"] = (
    8,
    ZOO["PPO", "CartPole-v1"][1]
    | {
        "policy": "MlpLstmPolicy",
        "policy_kwargs": {
            "ortho_init": False,
            "activation_fn": torch.nn.ReLU,
            "lstm_hidden_size": 64,
            "net_arch": [64],
        },
    },
)


class Watch(BaseCallback):
    def __init__(self, target: float, window: int) -> None:
        super().__init__()
        self.target, self.window, self.reached = target, window, False
        self.returns: list[float] = []
        self.curve: list[dict[str, float]] = []

    def _on_step(self) -> bool:
        for episode in (info["episode"] for info in self.locals["infos"] if "episode" in info):
            self.returns.append(float(episode["r"]))
            mean = statistics.fmean(self.returns[-self.window :])
            self.curve.append({"env_steps": self.num_timesteps, "time": time.time(), "mean_return": mean})
            self.reached |= len(self.returns) >= self.window and mean >= self.target
        return not self.reached


class Score(BaseCallback):
    """Scores the greedy policy at intervals, with the clock stopped, until `steps` or a `target`."""

    def __init__(self, task: str, every: int, steps: int, target: float | None) -> None:
        super().__init__()
        self.task, self.every, self.steps, self.target = task, every, steps, target
        self.began = psutil.Process().create_time()
        self.result: dict[str, Any] = {"curve": [], "reached": False}

    def _on_step(self) -> bool:
        steps, start = self.num_timesteps, time.time()
        if steps % self.every < self.training_env.num_envs:
            self.result["seconds_to_score"] = start - self.began
            if self.target is None:
                episodes = 50 if steps >= self.steps else 10
                self.result["curve"].append((steps, tasks.score(self.task, self._act, episodes)))
            else:
                self.result["reached"] = tasks.reaches(self.task, self._act, self.target)
            self.began += time.time() - start
        return steps < self.steps and not self.result["reached"]

    def _act(self, observation: Any) -> Any:
        return self.model.predict(observation, deterministic=True)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("peer", "algo", "env"):
        parser.add_argument(name)
    for name, default in {"seed": 0, "threads": 1, "steps": 1000, "warm-up": 0, "return-window": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--target-return", type=float, default=float("inf"))
    parser.add_argument("--settings", type=json.loads, default={}, help="JSON, over the Zoo's")
    parser.add_argument("--score-every", type=int, help="steps between two greedy scores")
    parser.add_argument("--score", type=float, help="stop at this greedy score")
    parser.add_argument("--delay", type=float, help="seconds for a step, in 8 subprocesses")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    copies, settings = ZOO[given.algo, given.env]
    settings = settings | given.settings
    if given.peer == "sbx" and given.algo == "PPO":
        settings |= {"learning_rate": 1e-3, "clip_range": 0.2}  # held constant for SBX
    copies, schedule_steps = settings.pop("copies", copies), settings.pop("schedule_steps", given.steps)
    if given.delay:
        if given.algo != "PPO":  # as many updates for each step as with the Zoo's one copy
            settings["gradient_steps"] = -1
        slow = partial(tasks.Changed, given.env, given.delay)
        envs = make_vec_env(
            slow,
            SUBPROCESSES,
            seed=given.seed,
            vec_env_cls=SubprocVecEnv,
            vec_env_kwargs={"start_method": "fork"},
        )
    else:
        envs = make_vec_env(given.env, copies, seed=given.seed)
    kind = getattr(importlib.import_module(given.peer), given.algo)
    model = kind(settings.pop("policy", "MlpPolicy"), envs, seed=given.seed, device=given.device, **settings)
    if given.warm_up:
        model.learn(given.warm_up)
    watch, start, before = (
        Watch(given.target_return, given.return_window),
        time.perf_counter(),
        model.num_timesteps,
    )
    if given.score_every:
        score = Score(given.env, given.score_every, given.steps, given.score)
        model.learn(max(schedule_steps, given.steps), score)
    else:
        model.learn(given.steps, watch, reset_num_timesteps=False)
    result = (score.result if given.score_every else {}) | {
        "env_steps": model.num_timesteps - before,
        "seconds": time.perf_counter() - start,
    }
    print(json.dumps(result | {"reason": "target" if watch.reached else "steps", "history": watch.curve}))


if __name__ == "__main__":
    main()
