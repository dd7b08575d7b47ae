"""Scores and steps to a target: in any fleet, with several agents, with memory, and with a population."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import harness
import thrust_rl
from thrust_rl_core.config import load_config
from thrust_rl_core.config.search import search_ranges
from thrust_rl_learner.population.variation import first_settings

from curriculum import DIGITS, Lock, train_with_curriculum

SEEDS = 3
HIDDEN, POPGYM = harness.SUPPORT / "hidden.py", "popgym:popgym-RepeatPreviousEasy-v0"
PPO, GRU, HISTORY = ("--algo", "ppo"), ("--set", "memory.kind=gru"), ("--set", "memory.kind=history")

CARTPOLE, LANDER = "CartPole-v1 --target-return 475", "LunarLander-v3 --algo ppo"
# How each is run, its command, its number of seeds, and how many of them must reach the target.
TO_TARGETS: dict[str, tuple[Callable[..., dict[str, Any]], str, int, int]] = {
    **{
        f"cartpole-{n}": (harness.train, f"{CARTPOLE} --steps 2e5 --simulators {n}", 10, 9)
        for n in (1, 4, 16)
    },
    "cartpole-separate": (
        partial(harness.train_with_separate_simulators, 16),
        f"{CARTPOLE} --steps 2e5",
        10,
        9,
    ),
    "cartpole-episodes": (harness.train, f"{CARTPOLE} --steps 2e5 --set window.mode=episodes", 10, 9),
    "cartpole-group": (harness.train_in_group, f"{CARTPOLE} --steps 2e5", 3, 3),
    "cartpole-ppo": (harness.train, f"{CARTPOLE} --steps 1e5 --algo ppo", 5, 4),
    "acrobot": (harness.train, "Acrobot-v1 --target-return -100 --steps 2e5", 5, 5),
    "lunar-lander": (harness.train, f"{LANDER} --target-return 200 --steps 1e6", 5, 4),
    "pendulum-group": (
        harness.train_in_group,
        "Pendulum-v1 --target-return -200 --return-window 20 --steps 1e4",
        1,
        1,
    ),
}
PARTICLES = "mpe2.simple_{}_v4:parallel_env --algo ppo --envs 8 --set ppo.gamma=0.9".format
# Commands whose last policy is scored.
TO_THE_END = {
    "acrobot-a2c": "Acrobot-v1 --steps 2e5",
    "lunar-lander-a2c": "LunarLander-v3 --preset lunar-lander --steps 1.5e5",
    "lunar-lander-ppo": f"{LANDER} --steps 1e6 --set lr_decay_steps=1e6",
    "pendulum-a2c": "Pendulum-v1 --algo a2c --preset pendulum --steps 1e6",
    "spread-shared": f"{PARTICLES('spread')} --steps 2e5",
    "spread-separate": f"{PARTICLES('spread')} --steps 2e5 --set policies=separate",
    "speaker-listener": f"{PARTICLES('speaker_listener')} --steps 1e5",
}
POPULATION, LOCK_STEPS = 4, 15_000
SEARCH = "lr=1e-5..1e-3:log"  # it ends at the default rate
TUNED = {
    "cartpole": ("CartPole-v1", "dqn", 475, 10_000, 500),
    "pendulum": ("Pendulum-v1", "sac", -200, 4000, 200),
}


def to_target(name: str) -> None:
    run, command, seeds, needed = TO_TARGETS[name]
    results = [run(*command.split(), "--seed", seed) for seed in range(harness.size(seeds))]
    harness.judge(f"{name}, solved", harness.report_runs(name, results), harness.size(needed))


def to_the_end(name: str) -> None:
    command, trial = TO_THE_END[name], ("--episodes", 100, "--baseline")
    results = [harness.train(*command.split(), "--seed", seed, evaluate=trial) for seed in range(SEEDS)]
    scores, at_random = [round(each["eval"]["mean_return"], 1) for each in results], results[0]["eval"]
    seconds = harness.spread([each["wall_seconds"] for each in results])
    print(f"{command}: {scores} in {seconds} s, at random {at_random['random_mean_return']:.1f}", flush=True)
    harness.draw(name, {command: results})


def tic_tac_toe() -> None:
    command = "pettingzoo:classic/tictactoe-v3 --algo ppo --envs 16 --steps 2e5 --set self_play.enabled=true"
    for seed in range(SEEDS):
        match = ("--opponent", "random", "--episodes", 1000)
        result = harness.train(*command.split(), "--seed", seed, evaluate=match)
        print("{wins} wins, {draws} draws, {losses} losses".format(**result["eval"]), flush=True)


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
    return "--target-return", score, *harness.settings(*(f"evaluation.{each}" for each in settings))


def report(label: str, measure: Callable[[int], dict[str, Any]], score: str = "mean_return") -> None:
    results = [harness.kept(f"{label}-{seed}", partial(measure, seed)) for seed in range(SEEDS)]
    reached = sum(each["reason"] == "target" for each in results)
    scores = [round(each["eval"][score], 2) for each in results if "eval" in each]
    steps, seconds = ([round(each[key]) for each in results] for key in ("env_steps", "wall_seconds"))
    print(
        f"{label}: {reached} stopped at the target, scores {scores}, steps {steps}, {seconds} s", flush=True
    )


def ours(label: str, env: str, steps: int, *arguments: object, score: str = "mean_return") -> None:
    report(label, lambda seed: train(env, steps, seed, *arguments), score)


def hidden_cartpole() -> None:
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
    settings = harness.settings(*tuned, *as_the_peer)
    ours("popgym-gru", POPGYM, 100_000, *PPO, *GRU, *target, *settings)
    peer = ("sb3_contrib", "RecurrentPPO", POPGYM, "--steps", 100_000, *target)
    report("popgym-recurrent-ppo", lambda seed: harness.peer(*peer, "--seed", seed))


def mixed() -> None:
    ours("gears-ppo", f"{HIDDEN}:Gears", 50_000, *PPO)
    ours("gears-sac", f"{HIDDEN}:Gears", 5000, "--algo", "sac")


def critics(label: str, env: str, steps: int, score: str) -> None:
    for critic in ("own", "central"):
        ours(f"{label}-{critic}", env, steps, *PPO, "--set", f"critic={critic}", score=score)


def steps_to_target(name: str, seed: int, *arguments: object) -> dict[str, Any]:
    env, algo, target, limit, every = TUNED[name]
    goal = ("--target-return", target, "--greedy-target", "--eval-every", every, "--steps", limit)
    goal += ("--set", "evaluation.share=1000", "--set", "evaluation.trained_on=false")
    result = harness.train(env, "--algo", algo, "--seed", seed, "--simulators", 0, *goal, *arguments)
    return {key: result[key] for key in ("env_steps", "reason")}


def population(name: str) -> None:
    """Compare a population with separate runs of the settings that its members start from."""
    ranges, ratios = search_ranges(load_config({"search": SEARCH}), TUNED[name][1]), []
    for seed in range(SEEDS):
        run = partial(steps_to_target, name, seed)
        together = harness.kept(
            f"{name}-{seed}", partial(run, "--population", POPULATION, "--search", SEARCH)
        )
        rates = sorted(each["lr"] for each in first_settings(ranges, POPULATION, np.random.default_rng(seed)))
        apart = [harness.kept(f"{name}-{seed}-{rate:.1e}", partial(run, "--lr", rate)) for rate in rates]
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
            harness.kept(f"lock-{label}-{seed}", partial(lock_score, seed, label == "with"))
            for seed in range(SEEDS)
        ]
        print(f"{label} a curriculum: {results}", flush=True)


CASES: dict[str, Callable[[], None]] = {
    **{name: partial(to_target, name) for name in TO_TARGETS},
    **{name: partial(to_the_end, name) for name in TO_THE_END},
    "tic-tac-toe": tic_tac_toe,
    "hidden-cartpole": hidden_cartpole,
    "cue": cue,
    "popgym": popgym,
    "mixed": mixed,
    "market": partial(critics, "market", f"{HIDDEN}:Market", 10_000, "success_rate"),
    "spread-critics": partial(
        critics, "spread", "mpe2.simple_spread_v4:parallel_env", 300_000, "mean_return"
    ),
    **{f"population-{name}": partial(population, name) for name in TUNED},
    "curriculum": curriculum,
}


if __name__ == "__main__":
    harness.main(__doc__, CASES)
