"""Steps and updates in a second, without start-up. The entrants take turns, and so meet the same noise."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial

import psutil

import harness
from thrust_rl_core.config import load_config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.learner_pb2 import Welcome
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.runtime.process import tuned_process
from thrust_rl_simulator.rollout.runner import RolloutRunner

SAC_UPDATES, SAC_WARM_UP = 500, 1000
TRANSPORT_STEPS = 800_000


def in_turn(entrants: Mapping[str, Callable[[], float]], rounds: int, unit: str) -> dict[str, float]:
    rates, stolen = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for _ in range(rounds):
        for label, measure in entrants.items():
            psutil.cpu_times_percent()
            rates[label].append(measure())
            stolen[label].append(getattr(psutil.cpu_times_percent(), "steal", 0))
    for label in entrants:
        share = statistics.median(stolen[label])
        print(f"{label}: {harness.spread(rates[label])} {unit}/s ({share:.0f}% steal time)")
    return {label: statistics.median(rates[label]) for label in entrants}


def our_steps(*arguments: object) -> float:
    result = harness.train("CartPole-v1", *arguments)
    return (result["env_steps"] - result["dropped_steps"]) / result["seconds"]


def their_steps(*arguments: object, **settings: float) -> float:
    result = harness.peer(*arguments, "--settings", json.dumps(settings))
    return result["env_steps"] / result["seconds"]


def a2c() -> None:
    sb3 = partial(their_steps, "stable_baselines3", "A2C", "CartPole-v1", "--warm-up", 256, "--steps")
    fleets = {
        f"thrust-rl, {n} simulators": partial(our_steps, "--steps", 250_000, "--simulators", n)
        for n in (1, 4, 16)
    }
    peers = {"SB3": partial(sb3, 15_000), "SB3 at our batch": partial(sb3, 50_000, copies=32, n_steps=8)}
    rates = in_turn(peers | fleets, 5, "steps")
    for label in fleets:
        harness.judge(f"{label}, over SB3", rates[label] / rates["SB3"], 15)


def update_alone(batch: int, copies: int) -> float:
    """Collect real steps first, and then time the algorithm on them, in this process."""
    config = load_config(
        {"a2c": {"batch_size": batch, "entropy_guard": {"threshold": 0}}, "device": "cpu"}, environ={}
    )
    with closing(RolloutRunner(EnvironmentSpec("CartPole-v1"))) as rollout:
        algorithm = AlgorithmFactory(config, 0).build("a2c", spaces := rollout.agents[""])
        rollout.begin(Welcome(copies=copies))
        snapshots = {"default": Snapshot(0, algorithm.actor(), spaces.to_json())}
        rounds = range(TRANSPORT_STEPS // batch)
        chunks = [chunk for _ in rounds for chunk in rollout.collect(snapshots, batch, lambda: False)]
    with tuned_process():
        updates, start = 0, time.perf_counter()
        for fragment, _ in chunks:
            algorithm.receive(fragment, "one")
            while not algorithm.steps_wanted():
                updates += bool(algorithm.update())
        return updates * batch / (time.perf_counter() - start)


def transport() -> None:
    for batch in (1024, 4096):
        copies = batch // 4  # so that one simulator keeps up
        served = partial(
            our_steps, "--steps", TRANSPORT_STEPS, "--set", f"a2c.batch_size={batch}", "--envs", copies
        )
        entrants = {
            f"batch {batch}, alone": partial(update_alone, batch, copies),
            f"batch {batch}, over gRPC": served,
        }
        alone, over_grpc = in_turn(entrants, 3, "steps").values()
        harness.judge("the share that gRPC leaves", over_grpc / alone, 0.6)


def our_updates(*arguments: object) -> float:
    steps = SAC_WARM_UP + SAC_UPDATES
    history = harness.train("Pendulum-v1", "--preset", "classic", "--steps", steps, *arguments)["history"]
    first, last = next(row for row in history if row["updates"] > 10), history[-1]
    return (last["updates"] - first["updates"]) / (last["seconds"] - first["seconds"])


def sac() -> None:
    def theirs(library: str, threads: int) -> float:
        steps = ("--warm-up", SAC_WARM_UP + 10, "--steps", SAC_UPDATES, "--threads", threads)
        return their_steps(
            library, "SAC", "Pendulum-v1", *steps, learning_rate=3e-4, learning_starts=SAC_WARM_UP
        )

    entrants = {
        **{f"thrust-rl, {n} threads": partial(our_updates, "--set", f"threads={n}") for n in (1, 2)},
        "thrust-rl in bfloat16": partial(our_updates, "--set", "bfloat16=true"),
        "thrust-rl in torch": partial(our_updates, "--set", "fast_paths=false"),
        **{f"SB3, {n} threads": partial(theirs, "stable_baselines3", n) for n in (1, 2)},
        "SBX": partial(theirs, "sbx", 2),
    }
    rates = in_turn(entrants, 3, "updates")
    for n in (1, 2):
        harness.judge(
            f"over SB3, with {n} threads each",
            rates[f"thrust-rl, {n} threads"] / rates[f"SB3, {n} threads"],
            1.8,
        )
    harness.judge("over SB3, in bfloat16", rates["thrust-rl in bfloat16"] / rates["SB3, 1 threads"], 1.8)
    harness.judge("over SBX, with both cores each", rates["thrust-rl, 2 threads"] / rates["SBX"], 1)


def replay_updates(env: str, algo: str, *settings: str) -> float:
    """Return the pace of the last half of 2,000 updates, so that compiling is left out."""
    options = [word for each in settings for word in ("--set", each)]
    history = harness.train(env, "--algo", algo, "--steps", 2500, *options)["history"]
    first, last = next(row for row in history if row["updates"] > 700), history[-1]
    return (last["updates"] - first["updates"]) / (last["seconds"] - first["seconds"])


def replay() -> None:
    """Compare DQN and the default SAC with their peers, all at 2 × 128 and a batch of 128."""
    peers = {
        ("CartPole-v1", "dqn"): [("stable_baselines3", "DQN"), ("sbx", "DQN")],
        ("Pendulum-v1", "sac"): [("sb3_contrib", "CrossQ"), ("sbx", "CrossQ")],
    }
    sizes = {"batch_size": 128, "train_freq": 1, "gradient_steps": 1, "learning_starts": 200}
    for (env, algo), libraries in peers.items():
        plain = partial(replay_updates, env, algo)
        entrants = {
            f"thrust-rl {algo}": plain,
            f"thrust-rl {algo}, compiled": partial(plain, "compile_after=0"),
        }
        for library, name in libraries:
            steps = ("--warm-up", 220, "--steps", 600, "--threads", 2)
            networks = {"net_arch": [128, 128] if algo == "dqn" else {"pi": [128, 128], "qf": [128, 128]}}
            entrants[f"{library} {name}"] = partial(
                their_steps, library, name, env, *steps, **sizes, policy_kwargs=networks
            )
        in_turn(entrants, 2, "updates")


CASES = {"a2c": a2c, "transport": transport, "sac": sac, "replay": replay}

if __name__ == "__main__":
    for case in harness.choose(__doc__, CASES):
        CASES[case]()
