"""What a population and a curriculum save. Each result is kept in `build/tuning` until that is removed."""

import statistics
import sys
import tempfile
from functools import partial
from typing import Any

import numpy as np

import harness
import thrust_rl
from thrust_rl_core.config import load_config
from thrust_rl_core.config.search import search_ranges
from thrust_rl_learner.population.variation import first_settings

sys.path.append(str(harness.HERE.parent / "examples"))
from curriculum import DIGITS, Lock, train_with_curriculum

SIZE, SEEDS, LOCK_STEPS = 4, 3, 15_000
# Each range ends at the default rate, and reaches a hundred times lower.
TASKS = {
    "cartpole": ("CartPole-v1", "dqn", 475, 10_000, 500),
    "pendulum": ("Pendulum-v1", "sac", -200, 4000, 200),
}
SEARCH = "lr=1e-5..1e-3:log"
kept = partial(harness.kept, harness.HERE.parent / "build" / "tuning")


def steps_to_target(name: str, seed: int, *arguments: object) -> dict[str, Any]:
    env, algo, target, limit, every = TASKS[name]
    goal = ("--target-return", target, "--greedy-target", "--eval-every", every, "--steps", limit)
    goal += ("--set", "evaluation.share=1000", "--set", "evaluation.trained_on=false")
    result = harness.train(env, "--algo", algo, "--seed", seed, "--simulators", 0, *goal, *arguments)
    return {key: result[key] for key in ("env_steps", "reason")}


def population(name: str) -> None:
    """Compare a population with separate runs of the settings that its members start from."""
    ranges, ratios = search_ranges(load_config({"search": SEARCH}), TASKS[name][1]), []
    for seed in range(SEEDS):
        run = partial(steps_to_target, name, seed)
        together = kept(f"{name}-{seed}", partial(run, "--population", SIZE, "--search", SEARCH))
        rates = sorted(each["lr"] for each in first_settings(ranges, SIZE, np.random.default_rng(seed)))
        apart = [kept(f"{name}-{seed}-{rate:.1e}", partial(run, "--lr", rate)) for rate in rates]
        has_reached = together["reason"] == "target"
        ratios.append(has_reached * sum(each["env_steps"] for each in apart) / together["env_steps"])
        print(f"{name}, seed {seed}: together {together}, apart {apart}", flush=True)
    harness.judge("times fewer steps", statistics.median(ratios), 3)


def lock_score(seed: int, with_curriculum: bool) -> dict[str, Any]:
    train = train_with_curriculum if with_curriculum else partial(thrust_rl.train, Lock)
    with tempfile.TemporaryDirectory() as folder:
        result = train(
            algo="dqn", steps=LOCK_STEPS, seed=seed, run_dir=folder, listen="127.0.0.1:0", progress=False
        )
        whole = (row["env_steps"] for row in result.history if row.get("env/digits") == DIGITS)
        score = thrust_rl.evaluate(folder, Lock, env_args={"digits": DIGITS})["mean_return"]
        return {"score": score, "whole_from": next(whole, None)}


def curriculum() -> None:
    for label in ("with", "without"):
        results = [
            kept(f"lock-{label}-{seed}", partial(lock_score, seed, label == "with")) for seed in range(SEEDS)
        ]
        print(f"{label} a curriculum: {results}", flush=True)


CASES = {name: partial(population, name) for name in TASKS} | {"curriculum": partial(curriculum)}

if __name__ == "__main__":
    for case in harness.choose(__doc__, CASES):
        CASES[case]()
