"""Scores with memory, with mixed actions and with a central critic.

Each result is kept in `build/hidden-state`, and is measured again only once that file is removed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import harness

HIDDEN = harness.HERE.parent / "tests" / "support" / "hidden.py"
POPGYM = "popgym:popgym-RepeatPreviousEasy-v0"
SEEDS = range(3)
PPO, GRU, HISTORY = ("--algo", "ppo"), ("--set", "memory.kind=gru"), ("--set", "memory.kind=history")
kept = partial(harness.kept, harness.HERE.parent / "build" / "hidden-state")


def train(env: str, steps: int, seed: int, *arguments: object) -> dict[str, Any]:
    """Train, and score the last policy on 100 new greedy episodes."""
    evaluate = ("--episodes", 100, "--seed", 10_000)
    return harness.train(env, "--steps", steps, "--seed", seed, *arguments, evaluate=evaluate)


def until(score: float, every: int) -> tuple[object, ...]:
    """Return the options that stop a run once 20 greedy episodes reach a score."""
    settings = (
        "decides_target=true",
        "episodes=20",
        "share=1000",
        "trained_on=false",
        f"interval_steps={every}",
    )
    return "--target-return", score, *(word for each in settings for word in ("--set", f"evaluation.{each}"))


def report(label: str, measure: Callable[[int], dict[str, Any]], score: str = "mean_return") -> None:
    results = [kept(f"{label}-{seed}", partial(measure, seed)) for seed in SEEDS]
    reached = sum(each["reason"] == "target" for each in results)
    scores = [round(each["eval"][score], 2) for each in results if "eval" in each]
    steps, seconds = ([round(each[key]) for each in results] for key in ("env_steps", "wall_seconds"))
    print(
        f"{label}: {reached} stopped at the target, scores {scores}, steps {steps}, {seconds} s", flush=True
    )


def ours(label: str, env: str, steps: int, *arguments: object, score: str = "mean_return") -> None:
    report(label, lambda seed: train(env, steps, seed, *arguments), score)


def cartpole() -> None:
    env = f"{HIDDEN}:without_velocities"
    ours("cartpole-gru", env, 100_000, *PPO, *GRU, *until(490, 5000))
    ours("cartpole-history", env, 25_000, "--algo", "dqn", *HISTORY, *until(490, 1000))


def cue() -> None:
    ours("cue-gru", f"{HIDDEN}:Cue", 100_000, *PPO, *GRU, *until(1, 5000))
    ours("cue-none", f"{HIDDEN}:Cue", 100_000, *PPO)


def popgym() -> None:
    """Race until the last 20 training episodes average 0.8, where 1 is perfect and chance is -0.5."""
    target = ("--target-return", 0.8)
    tuned = ("lr=3e-3", "memory.steps=8", "ppo.batch_size=512", "ppo.minibatch_size=256")
    tuned += ("ppo.epochs=8", "ppo.gae_lambda=0.3")
    as_the_peer = ("ppo.gamma=0.98", "ppo.entropy_coef=0", "ppo.activation=relu", "return_window=20")
    settings = (word for each in (*tuned, *as_the_peer) for word in ("--set", each))
    ours("popgym-gru", POPGYM, 100_000, *PPO, *GRU, *target, *settings)
    peer = ("sb3_contrib", "RecurrentPPO", POPGYM, "--steps", 100_000, *target)
    report("popgym-recurrent-ppo", lambda seed: harness.peer(*peer, "--seed", seed))


def mixed() -> None:
    ours("gears-ppo", f"{HIDDEN}:Gears", 50_000, *PPO)
    ours("gears-sac", f"{HIDDEN}:Gears", 5000, "--algo", "sac")


def critics(label: str, env: str, steps: int, score: str) -> None:
    for critic in ("own", "central"):
        ours(f"{label}-{critic}", env, steps, *PPO, "--set", f"critic={critic}", score=score)


CASES: dict[str, Callable[[], None]] = {
    "cartpole": cartpole,
    "cue": cue,
    "popgym": popgym,
    "mixed": mixed,
    "market": partial(critics, "market", f"{HIDDEN}:Market", 10_000, "success_rate"),
    "spread": partial(critics, "spread", "mpe2.simple_spread_v4:parallel_env", 300_000, "mean_return"),
}

if __name__ == "__main__":
    for case in harness.choose(__doc__, CASES):
        CASES[case]()
