"""Greedy scores by steps, under the defaults of DQN and SAC, beside SB3 with the RL Zoo's settings."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import harness
import tasks
from harness import kept
from thrust_rl import Admin, ThrustError, load_policy


class Task(NamedTuple):
    env: str
    algo: str
    steps: int
    target: float
    seeds: int = 5


TASKS = {
    "cartpole": Task("CartPole-v1", "dqn", 10_000, 475),
    "acrobot": Task("Acrobot-v1", "dqn", 15_000, -100),
    "mountain-car": Task("MountainCar-v0", "dqn", 20_000, -115),
    "lunar-lander": Task("LunarLander-v3", "dqn", 50_000, 200),
    "pendulum": Task("Pendulum-v1", "sac", 2500, -200),
    "mountain-car-continuous": Task("MountainCarContinuous-v0", "sac", 20_000, 90),
    "lunar-lander-continuous": Task("LunarLanderContinuous-v3", "sac", 30_000, 200),
    "hopper": Task("Hopper-v5", "sac", 50_000, 2500, 2),
    "walker": Task("Walker2d-v5", "sac", 50_000, 2000, 2),
    "half-cheetah": Task("HalfCheetah-v5", "sac", 50_000, 6000, 2),
}
PLOTTED = ("cartpole", "acrobot", "mountain-car", "pendulum")
RACES = {"cartpole": "PPO", "acrobot": "DQN", "pendulum": "SAC"}
PEER_SEEDS = 3
POINTS = 10
CHANGED = f"{harness.HERE / 'tasks.py'}:Changed"


def policies_of(task: Task, seed: int, every: int, *arguments: object) -> list[tuple[int, float, Any]]:
    """Train, and return the steps, the seconds and the policy at intervals, and at the end."""
    address, start, policies, due = harness.free_address(), time.perf_counter(), [], every
    common = ("--algo", task.algo, "--steps", task.steps, "--seed", seed, "--listen", address, "--json")
    common += ("--set", "evaluation.episodes=0")  # whose steps would be trained on, and not counted here
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.started("train", *arguments, *common, "--run-dir", f"{folder}/run") as process,
        Admin(address) as admin,
    ):
        while process.poll() is None:
            time.sleep(0.25)
            with suppress(ThrustError):
                if admin.status()["env_steps"] >= due:
                    policy = load_policy(admin.pull(f"{folder}/pulled.policy")["path"])
                    steps = admin.status()["env_steps"]  # after the pull, so that it is never too low
                    policies.append((steps, time.perf_counter() - start, policy))
                    due = (steps // every + 1) * every
        steps = json.loads(process.communicate()[0])["env_steps"]
        return [*policies, (steps, time.perf_counter() - start, load_policy(f"{folder}/run"))]


def ours(task: Task, seed: int, every: int, *arguments: object) -> dict[str, Any]:
    *earlier, (steps, seconds, last) = policies_of(task, seed, every, *arguments)
    curve = [(at, tasks.score(task.env, policy.act, 10)) for at, _, policy in earlier if at < steps]
    return {"curve": [*curve, (steps, tasks.score(task.env, last.act, 50))], "seconds": seconds}


def theirs(task: Task, seed: int, algo: str, *arguments: object) -> dict[str, Any]:
    return harness.peer("stable_baselines3", algo, task.env, "--seed", seed, *arguments)


def report(label: str, task: Task, results: list[dict[str, Any]]) -> float:
    """Print the last scores, and return their median."""
    scores = [round(each["curve"][-1][1]) for each in results]
    seconds = statistics.median(each["seconds"] for each in results)
    print(f"{label}: {scores} at {task.steps:,} steps in {seconds:.0f} s", flush=True)
    return statistics.median(scores)


def scores(name: str) -> list[dict[str, Any]]:
    task = TASKS[name]._replace(steps=harness.size(TASKS[name].steps, least=520))
    every = task.steps // (POINTS if name in PLOTTED else 1)
    results = [
        kept(f"{name}-{seed}", partial(ours, task, seed, every, task.env))
        for seed in range(harness.size(task.seeds))
    ]
    harness.judge(f"{name}, the median", report(name, task, results), task.target)
    return results


def variation(label: str, *arguments: object, seeds: int = 3) -> None:
    for name in ("cartpole", "acrobot"):
        task = TASKS[name]
        changed = (task.steps, CHANGED, "--env-arg", f"task={task.env}", *arguments)
        results = [
            kept(f"{name}-{label}-{seed}", partial(ours, task, seed, *changed)) for seed in range(seeds)
        ]
        harness.judge(f"{name}, {label}", report(f"{name}, {label}", task, results), task.target)


def more_updates() -> None:
    """Compare one update for each step with four, at a budget that is too small for the task."""
    for name, steps in {"pendulum": 1000, "cartpole": 2500}.items():
        task = TASKS[name]._replace(steps=steps)
        for ratio in (1, 4):
            options = (steps, task.env, "--set", f"{task.algo}.updates_per_step={ratio}")
            results = [
                kept(f"{name}-{ratio}-updates-{seed}", partial(ours, task, seed, *options))
                for seed in range(3)
            ]
            report(f"{name}, {ratio} updates for each step", task, results)


def plot() -> None:
    figure = Figure((3.2 * len(PLOTTED), 3), layout="constrained")
    for name, axes in zip(PLOTTED, figure.subplots(1, len(PLOTTED)), strict=True):
        task = TASKS[name]
        options = (task.algo.upper(), "--steps", task.steps, "--score-every", task.steps // POINTS)
        peers = [
            kept(f"{name}-sb3-{seed}", partial(theirs, task, seed, *options)) for seed in range(PEER_SEEDS)
        ]
        report(f"{name}, SB3", task, peers)
        steps = np.linspace(task.steps / POINTS, task.steps, POINTS)
        for label, results in {"thrust-rl": scores(name), "Stable-Baselines3": peers}.items():
            curves = [np.interp(steps, *np.transpose(each["curve"])) for each in results]
            axes.plot(steps, np.median(curves, 0), label=label)
            axes.fill_between(steps, np.min(curves, 0), np.max(curves, 0), alpha=0.2)
        axes.set(title=f"{task.env}, {task.algo.upper()}", xlabel="steps")
        axes.locator_params("x", nbins=4)
    figure.axes[0].set_ylabel("greedy return")
    figure.axes[0].legend(loc="center right")
    figure.savefig(harness.BUILD / "few-steps.png", dpi=90)


def first_to_reach(task: Task, seed: int, *arguments: object) -> dict[str, Any]:
    """Find the first policy of a run that reaches the score. They are scored afterwards, at full speed."""
    policies = policies_of(task, seed, task.steps // 20, CHANGED, "--env-arg", f"task={task.env}", *arguments)
    first = next((each for each in policies if tasks.reaches(task.env, each[2].act, task.target)), None)
    steps, seconds, _ = first or policies[-1]
    return {"reached": first is not None, "env_steps": steps, "seconds_to_score": seconds}


def race(name: str, algo: str) -> None:
    """Time whole commands on 8 processes at 20 ms a step, until a policy would reach the score."""
    task = TASKS[name]
    options = ("--steps", 5 * task.steps, "--score-every", task.steps // 20, "--score", task.target)
    entrants = {
        "thrust-rl": lambda seed: first_to_reach(task, seed, "--env-arg", "delay=0.02", "--simulators", 8),
        f"sb3-{algo}": lambda seed: theirs(task, seed, algo, *options, "--delay", 0.02),
    }
    for label, run in entrants.items():
        results = [kept(f"{name}-race-{label}-{seed}", partial(run, seed)) for seed in range(PEER_SEEDS)]
        seconds = harness.spread([each["seconds_to_score"] for each in results])
        steps = harness.spread([each["env_steps"] for each in results])
        reached = sum(each["reached"] for each in results)
        print(f"{name}, {label}: {seconds} s, {steps} steps, {reached} of {PEER_SEEDS} reached", flush=True)


CASES: dict[str, Callable[[], object]] = {
    **{name: partial(scores, name) for name in TASKS},
    "fleet": partial(variation, "16-simulators", "--simulators", 16),
    "small-rewards": partial(variation, "times-1e-4", "--env-arg", "factor=1e-4"),
    "large-rewards": partial(variation, "times-1e4", "--env-arg", "factor=1e4"),
    "more-updates": more_updates,
    "plot": plot,
    **{f"race-{name}": partial(race, name, algo) for name, algo in RACES.items()},
}

if __name__ == "__main__":
    harness.main(__doc__, CASES)
