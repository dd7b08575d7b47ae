"""Do the defaults solve the standard tasks, whatever the fleet? Seeds are 0, 1, 2 and so on."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import harness

CARTPOLE = ("CartPole-v1", "--target-return", 475, "--steps", 200_000)
PENDULUM = (
    "Pendulum-v1",
    "--target-return",
    -200,
    "--return-window",
    20,
    "--steps",
    10_000,
    *harness.CLASSIC_SAC,
)


PPO = ("--algo", "ppo")


# Each case has a way to run it, its number of seeds, and how many of them must be solved.
CASES: dict[str, tuple[Callable[..., dict[str, Any]], int, int]] = {
    "cartpole-1": (partial(harness.train, *CARTPOLE, "--simulators", 1), 10, 9),
    "cartpole-4": (partial(harness.train, *CARTPOLE, "--simulators", 4), 10, 9),
    "cartpole-16": (partial(harness.train, *CARTPOLE, "--simulators", 16), 10, 9),
    "cartpole-16-separate": (partial(harness.train_with_separate_simulators, 16, *CARTPOLE), 10, 9),
    "cartpole-episodes": (partial(harness.train, *CARTPOLE, "--set", "window.mode=episodes"), 10, 9),
    "acrobot": (partial(harness.train, "Acrobot-v1", "--target-return", -100, "--steps", 200_000), 5, 5),
    "pendulum": (partial(harness.train, *PENDULUM), 5, 5),
    "pendulum-bfloat16": (
        partial(harness.train, *PENDULUM, "--preset", "classic", "--set", "bfloat16=true", "--steps", 20_000),
        3,
        3,
    ),
    "ppo-cartpole": (partial(harness.train, *CARTPOLE, *PPO, "--steps", 100_000), 5, 4),
    "ppo-lunar-lander": (
        partial(harness.train, "LunarLander-v3", *PPO, "--target-return", 200, "--steps", 10**6),
        5,
        4,
    ),
    "group-cartpole": (partial(harness.train_in_group, *CARTPOLE), 3, 3),
    "group-pendulum": (partial(harness.train_in_group, *PENDULUM), 1, 1),
}


def measure(name: str) -> bool:
    run, seeds, needed = CASES[name]
    results = [run("--seed", seed) for seed in range(seeds)]
    solved = sum(each["reason"] == "target" for each in results)
    steps = [each["env_steps"] for each in results]
    dropped = sum(each["dropped_steps"] for each in results) / sum(steps)
    seconds = statistics.median(each["wall_seconds"] for each in results)
    print(
        f"{name}: {solved} of {seeds} solved, {dropped:.2%} dropped, median {seconds:.1f} s for the command"
    )
    print(f"  steps: median {statistics.median(steps):,.0f}, of {steps}", flush=True)
    return solved >= needed


def main() -> None:
    names = harness.choose(__doc__, CASES)
    if missed := [name for name in names if not measure(name)]:
        raise SystemExit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
