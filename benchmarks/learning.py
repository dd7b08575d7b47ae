"""Do the defaults solve the standard tasks, whatever the fleet? Seeds are 0, 1, 2 and so on."""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import harness

CARTPOLE = ("CartPole-v1", "--target-return", 475, "--steps", 200_000)
PENDULUM = ("Pendulum-v1", "--target-return", -200, "--return-window", 20, "--steps", 10_000)


def pendulum(*arguments: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        result = harness.run("train", *PENDULUM, *arguments, "--run-dir", directory)
        evaluation = harness.run("eval", directory, "--episodes", 50)
        steps = ("--steps", result["env_steps"] + 1000, "--return-window", 5)
        resumed = harness.run("train", PENDULUM[0], *steps, "--run-dir", directory)
    return result | {"eval": evaluation["mean_return"], "resumed": resumed["mean_return"]}


# Each case has a way to run it, its number of seeds, and how many of them must be solved.
CASES: dict[str, tuple[Callable[..., dict[str, Any]], int, int]] = {
    "cartpole-1": (partial(harness.train, *CARTPOLE, "--simulators", 1), 10, 9),
    "cartpole-4": (partial(harness.train, *CARTPOLE, "--simulators", 4), 10, 9),
    "cartpole-16": (partial(harness.train, *CARTPOLE, "--simulators", 16), 10, 9),
    "cartpole-16-separate": (partial(harness.train_with_separate_simulators, 16, *CARTPOLE), 10, 9),
    "cartpole-episodes": (partial(harness.train, *CARTPOLE, "--set", "window.mode=episodes"), 10, 9),
    "acrobot": (partial(harness.train, "Acrobot-v1", "--target-return", -100, "--steps", 200_000), 5, 5),
    "pendulum": (pendulum, 5, 5),
}


def measure(name: str) -> bool:
    run, seeds, needed = CASES[name]
    results = [run("--seed", seed) for seed in range(seeds)]
    solved = sum(each["reason"] == "target" and each.get("eval", 0) > -200 for each in results)
    steps = [each["env_steps"] for each in results]
    dropped = sum(each["dropped_steps"] for each in results) / sum(steps)
    seconds = statistics.median(each["wall_seconds"] for each in results)
    print(
        f"{name}: {solved} of {seeds} solved, {dropped:.2%} dropped, median {seconds:.1f} s for the command"
    )
    print(f"  steps: median {statistics.median(steps):,.0f}, of {steps}")
    if "eval" in results[0]:
        print(f"  eval: {[round(each['eval']) for each in results]}")
        print(f"  the first 5 episodes after a resume: {[round(each['resumed']) for each in results]}")
    return solved >= needed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    names = parser.parse_args().cases or list(CASES)
    print(harness.machine())
    if missed := [name for name in names if not measure(name)]:
        raise SystemExit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
