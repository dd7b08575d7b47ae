"""A2C on a CartPole that sleeps 50 ms a step, as simulators are added."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil

import harness
from thrust_rl import Admin

ENV, SLEEP = f"{harness.HERE.parent}/envs/slow_cartpole.py:SlowCartPole", ("--env-arg", "delay=0.05")
SCORE, SEEDS, SECONDS = ("--target-return", 50, "--return-window", 20), 3, 15


def rate() -> None:
    address, running, rates = harness.free_address(), 0, {}
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack, Admin(address) as admin:
        options = ("--listen", address, "--run-dir", directory, "--set", "evaluation.episodes=0")
        learner = psutil.Process(stack.enter_context(harness.started("learner", *options)).pid)
        for count in (1, 16, 64):
            options = ("--learner", address, "--env", ENV, *SLEEP, "--processes", count - running)
            stack.enter_context(harness.started("simulator", *options))
            running = count
            harness.wait_for_simulators(admin, count)
            time.sleep(3)
            learner.cpu_percent()
            samples = [(time.sleep(0.25), admin.status())[1] for _ in range(4 * SECONDS)]
            # Steps arrive in lumps, which a fitted line evens out.
            times, steps = ([each[key] for each in samples] for key in ("seconds", "env_steps"))
            rates[count] = statistics.linear_regression(times, steps).slope
            load = f"the learner takes {learner.cpu_percent():.1f}% of a core"
            print(f"{count} simulators: {rates[count]:,.1f} steps/s, {load}, {samples[-1]['verdict']}")
    harness.judge("16 simulators over 1", rates[16] / rates[1], 14)
    harness.judge("64 simulators over 1", rates[64] / rates[1], 56)


def score() -> None:
    def run(simulators: int, seed: int) -> float:
        result = harness.train(ENV, *SLEEP, *SCORE, "--simulators", simulators, "--seed", seed)
        return float(result["wall_seconds"])

    with ThreadPoolExecutor(SEEDS) as pool:  # these sleep nearly all the time, so they can share the machine
        one = list(pool.map(run, [1] * SEEDS, range(SEEDS)))
    many = [run(16, seed) for seed in range(SEEDS)]
    print(f"to the score: {harness.spread(one)} s with 1 simulator, and {harness.spread(many)} s with 16")
    harness.judge("times sooner", statistics.median(one) / statistics.median(many), 8)


CASES = {"rate": rate, "score": score}

if __name__ == "__main__":
    for case in harness.choose(__doc__, CASES):
        CASES[case]()
