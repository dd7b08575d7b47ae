"""Train with Stable-Baselines3 or SBX, as their users would, and print the result as JSON."""

import argparse
import importlib
import json
import statistics
import time
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

# The copies and the settings that RL Baselines3 Zoo has for these tasks. Its schedules end at 100,000 steps.
ZOO: dict[tuple[str, str], tuple[int, dict[str, Any]]] = {
    ("A2C", "CartPole-v1"): (8, {"ent_coef": 0.0}),
    ("PPO", "CartPole-v1"): (
        8,
        {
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
}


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("peer", "algo", "env"):
        parser.add_argument(name)
    for name, default in {"seed": 0, "threads": 1, "steps": 1000, "warm-up": 0, "return-window": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--target-return", type=float, default=float("inf"))
    parser.add_argument("--settings", type=json.loads, default={}, help="JSON, over the Zoo's")
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    copies, settings = ZOO[given.algo, given.env]
    settings = settings | given.settings
    if given.peer == "sbx" and given.algo == "PPO":
        settings |= {"learning_rate": 1e-3, "clip_range": 0.2}  # held constant for SBX
    envs = make_vec_env(given.env, settings.pop("copies", copies), seed=given.seed)
    kind = getattr(importlib.import_module(given.peer), given.algo)
    model = kind("MlpPolicy", envs, seed=given.seed, device="cpu", **settings)
    if given.warm_up:
        model.learn(given.warm_up)
    watch, start, before = (
        Watch(given.target_return, given.return_window),
        time.perf_counter(),
        model.num_timesteps,
    )
    model.learn(given.steps, watch, reset_num_timesteps=False)
    result = {"env_steps": model.num_timesteps - before, "seconds": time.perf_counter() - start}
    print(json.dumps(result | {"reason": "target" if watch.reached else "steps", "history": watch.curve}))


if __name__ == "__main__":
    main()
