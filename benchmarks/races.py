"""A whole command's time to a score, beside the peers'. They take turns, on the same seeds."""

import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import harness

WINDOW = ("--return-window", 20)
SB3, SBX = partial(harness.peer, "stable_baselines3"), partial(harness.peer, "sbx")


def race(name: str, entrants: Mapping[str, Callable[..., dict[str, Any]]], seeds: int) -> dict[str, float]:
    """Return the median times. A run that misses the target counts with the time at which it gave up."""
    results: dict[str, list[dict[str, Any]]] = {label: [] for label in entrants}
    for seed in range(seeds):
        for label, run in entrants.items():
            results[label].append(run(*WINDOW, "--seed", seed))
    times = {label: [each["wall_seconds"] for each in runs] for label, runs in results.items()}
    for label, runs in results.items():
        solved, steps = sum(each["reason"] == "target" for each in runs), [each["env_steps"] for each in runs]
        print(
            f"{name}, {label}: {harness.spread(times[label], 1)} s, "
            f"{harness.spread(steps)} steps, {solved} of {seeds} solved"
        )
    harness.draw(name, results)
    return {label: statistics.median(each) for label, each in times.items()}


def cartpole() -> None:
    task = ("CartPole-v1", "--target-return", 475)
    entrants = {
        "thrust-rl A2C": partial(harness.train, *task, "--steps", 500_000),
        "SB3 A2C": partial(SB3, "A2C", *task, "--steps", 500_000),
        "SB3 PPO": partial(SB3, "PPO", *task, "--steps", 100_000),
        "SBX PPO": partial(SBX, "PPO", *task, "--steps", 100_000),
    }
    times = race("cartpole", entrants, 5)
    harness.judge(
        "times sooner than the better of SB3's",
        min(times["SB3 A2C"], times["SB3 PPO"]) / times["thrust-rl A2C"],
        2.5,
    )


def pendulum() -> None:
    task = ("Pendulum-v1", "--target-return", -200, "--steps", 20_000)
    entrants = {
        "thrust-rl SAC": partial(harness.train, *task, *harness.CLASSIC_SAC),
        "SB3 SAC": partial(SB3, "SAC", *task, "--threads", 2),
        "SBX SAC": partial(SBX, "SAC", *task),
    }
    times = race("pendulum", entrants, 3)
    harness.judge("times sooner than SB3", times["SB3 SAC"] / times["thrust-rl SAC"], 4)
    harness.judge("times sooner than SBX", times["SBX SAC"] / times["thrust-rl SAC"], 1)


def start() -> None:
    """Time a whole command that makes one update, which is more than the time until that update."""
    commands = {
        "thrust-rl A2C": partial(harness.train, "CartPole-v1", "--steps", 256),
        "thrust-rl SAC": partial(harness.train, "Pendulum-v1", "--steps", 501, *harness.CLASSIC_SAC),
        "thrust-rl A2C in torch": partial(
            harness.train, "CartPole-v1", "--steps", 256, "--set", "fast_paths=false"
        ),
        "SB3 A2C": partial(SB3, "A2C", "CartPole-v1", "--steps", 40),
    }
    for label, run in commands.items():
        print(f"one update, {label}: {harness.spread([run()['wall_seconds'] for _ in range(3)], 1)} s")


CASES = {"start": start, "cartpole": cartpole, "pendulum": pendulum}

if __name__ == "__main__":
    cases = harness.choose(__doc__, CASES)
    for warm_up in (
        partial(harness.train, "CartPole-v1"),
        partial(SBX, "PPO", "CartPole-v1"),
        partial(SB3, "A2C", "CartPole-v1"),
    ):
        warm_up("--steps", 256)  # so that nobody's first run fills the caches
    for case in cases:
        CASES[case]()
