"""Steps and updates in a second, and whole commands' times. Entrants take turns, to meet the same noise."""

import json
import multiprocessing
import statistics
import sys
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

import harness
from thrust_rl_core.config import load_config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.learner_pb2 import Welcome
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.runtime.process import tuned_process
from thrust_rl_simulator.rollout.runner import RolloutRunner

TRANSPORT_STEPS = 800_000
SB3, SBX = partial(harness.peer, "stable_baselines3"), partial(harness.peer, "sbx")
# Each algorithm's task, its peers, and how many times SBX's updates it must make.
REPLAY = {
    "dqn": ("CartPole-v1", "DQN", "stable_baselines3", 2),
    "sac": ("Pendulum-v1", "CrossQ", "sb3_contrib", 1.5),
}
NO_EVALUATION = harness.settings("evaluation.episodes=0")


def in_turn(entrants: Mapping[str, Callable[[], float]], rounds: int, unit: str) -> dict[str, float]:
    rates, stolen = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for _ in range(harness.size(rounds)):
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


def our_updates(env: str, *arguments: object) -> float:
    """Return the pace of the last half of a run's updates."""
    history = [row for row in harness.train(env, *arguments, *NO_EVALUATION)["history"] if row["updates"]]
    last = history[-1]
    first = next(row for row in history if row["updates"] >= last["updates"] / 2)
    return (last["updates"] - first["updates"]) / (last["seconds"] - first["seconds"])


def products(env: str, algo: str) -> tuple[float, float]:
    """Return the operations in an update's products of matrices, and the seconds that those need at best."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    from support.data import make_fragment

    shapes = []

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func.overloadpacket.__name__ in ("mm", "addmm", "bmm", "baddbmm"):
                shapes.append((args[-2].shape, args[-1].shape))
            return func(*args, **(kwargs or {}))

    def best_seconds(a: np.ndarray, b: np.ndarray) -> float:
        calls = (partial(np.matmul, a, b), partial(torch.matmul, torch.from_numpy(a), torch.from_numpy(b)))
        return min(min(timeit.repeat(call, number=20, repeat=10)) / 20 for call in calls)

    config, updates = load_config({"fast_paths": False, "device": "cpu"}, environ={}), 6
    with closing(RolloutRunner(EnvironmentSpec(env))) as rollout, tuned_process():
        algorithm = AlgorithmFactory(config, 0).build(algo, spaces := rollout.agents[""])
        algorithm.receive(make_fragment(spaces, [600]), "one")
        with Products():
            for _ in range(updates):
                algorithm.update()
        best = {pair: best_seconds(*(np.ones(each, np.float32) for each in pair)) for pair in {*shapes}}
    return sum(2 * a.numel() * b[-1] for a, b in shapes) / updates, sum(map(best.get, shapes)) / updates


def in_new_process(function: Callable[[str], float], argument: str) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, [argument])


def rltools_updates(env: str) -> float:
    """Time RLtools' classic SAC, which it compiles from C++, with the actor in every second update."""
    import rltools

    sizes = {f"{part}_{size}": 128 for part in ("ACTOR", "CRITIC") for size in ("BATCH_SIZE", "HIDDEN_DIM")}
    make = lambda: gym.wrappers.RescaleAction(gym.make(env), -1, 1)  # noqa: E731
    state = rltools.SAC(make, enable_evaluation=False, ACTOR_TRAINING_INTERVAL=2, **sizes).State(0)
    timeit.timeit(state.step, number=300)
    return 2000 / timeit.timeit(state.step, number=2000)


def replay(algo: str) -> None:
    """Compare DQN or the default SAC with its peers, all at 2 × 128 and a batch of 128."""
    env, name, library, bar = REPLAY[algo]
    networks = {"net_arch": [128, 128] if algo == "dqn" else {"pi": [128, 128], "qf": [128, 128]}}

    def theirs(library: str, at_once: int, steps: int) -> float:
        sizes = {"batch_size": 128, "train_freq": at_once, "gradient_steps": at_once, "learning_starts": 200}
        terms = ("--warm-up", 320, "--steps", steps, "--threads", 2)
        return their_steps(library, name, env, *terms, **sizes, policy_kwargs=networks)

    ours = partial(our_updates, env, "--algo", algo, "--steps")
    entrants = {
        "thrust-rl": partial(ours, 4500),
        "thrust-rl without fast_paths": partial(ours, 1200, "--set", "fast_paths=false"),
        f"{library} {name}": partial(theirs, library, 1, 600),
        "SBX": partial(theirs, "sbx", 1, 2000),
        "SBX, 16 updates to a call": partial(theirs, "sbx", 16, 2000),
    }
    if algo == "sac":
        entrants["RLtools SAC"] = partial(in_new_process, rltools_updates, env)  # which torch would disturb
    rates = in_turn(entrants, 3, "updates")
    operations, seconds = products(env, algo)
    print(
        f"an update has {operations / 1e6:.0f} MFLOP of products. One core at best makes those at "
        f"{operations / seconds / 1e9:.0f} GFLOP/s, and we reach {seconds * rates['thrust-rl']:.0%} of that"
    )
    harness.judge(f"{algo} over SBX", rates["thrust-rl"] / rates["SBX"], bar)


def first_updates() -> None:
    """Time whole commands that make 5,000 updates."""
    updates = harness.size(5000, least=20)
    for algo, (env, *_) in REPLAY.items():
        ratio = harness.settings(f"{algo}.updates_per_step=1")
        result = harness.train(env, "--algo", algo, "--steps", 500 + updates, *ratio, *NO_EVALUATION)
        print("{}: {updates:,} updates in {seconds:.1f} s, of {wall_seconds:.1f}".format(algo, **result))


def gpu() -> None:
    """Compare each algorithm with SB3's on one GPU, at equal sizes."""
    replay = {"batch_size": 256, "train_freq": 1, "gradient_steps": 1, "learning_starts": 300}
    minibatches = {"n_steps": 256, "batch_size": 256, "n_epochs": 4}
    # The task, our settings, the peer's, and the steps that it takes for each update.
    entrants = {
        "a2c": ("CartPole-v1", ["batch_size=256"], {"copies": 32, "n_steps": 8}, 256),
        "ppo": ("CartPole-v1", ["batch_size=2048", "minibatch_size=256", "epochs=4"], minibatches, 2048),
        "dqn": ("CartPole-v1", ["batch_size=256", "hidden=256,256"], replay, 1),
        "sac": ("Pendulum-v1", ["batch_size=256", "hidden=256,256"], replay, 1),
    }
    for algo, (env, ours, theirs, steps) in entrants.items():
        settings = harness.settings(*(f"{algo}.{each}" for each in ours))
        rate = our_updates(env, "--algo", algo, "--device", "cuda", "--max-time", "15s", *settings)
        options = ("--device", "cuda", "--warm-up", 400, "--steps", max(800, 50 * steps))
        peer = their_steps("stable_baselines3", algo.upper(), env, *options, **theirs) / steps
        print(f"{algo}: {rate:,.1f} updates/s, and SB3 {peer:,.1f}", flush=True)


def race() -> None:
    """Time whole commands until CartPole is solved. A run that gives up counts with its time until then."""
    task = ("CartPole-v1", "--target-return", 475, "--return-window", 20)
    entrants = {
        "thrust-rl A2C": partial(harness.train, *task, "--steps", 500_000),
        "SB3 A2C": partial(SB3, "A2C", *task, "--steps", 500_000),
        "SB3 PPO": partial(SB3, "PPO", *task, "--steps", 100_000),
        "SBX PPO": partial(SBX, "PPO", *task, "--steps", 100_000),
    }
    results, times = defaultdict[str, list[dict[str, Any]]](list), {}
    for run in entrants.values():
        run("--steps", 256)  # so that nobody's first run fills the caches
    for seed in range(5):
        for label, run in entrants.items():
            results[label].append(run("--seed", seed))
    for label, runs in results.items():
        harness.report_runs(label, runs)
        times[label] = statistics.median(each["wall_seconds"] for each in runs)
    harness.draw("cartpole", results)
    harness.judge(
        "times sooner than SB3", min(times["SB3 A2C"], times["SB3 PPO"]) / times["thrust-rl A2C"], 2.5
    )


def start() -> None:
    """Time a whole command that makes one update, which is more than the time until that update."""
    commands = {
        "thrust-rl A2C": partial(harness.train, "CartPole-v1", "--steps", 256),
        "thrust-rl DQN": partial(harness.train, "CartPole-v1", "--algo", "dqn", "--steps", 501),
        "thrust-rl SAC": partial(harness.train, "Pendulum-v1", "--steps", 501),
        "SB3 A2C": partial(SB3, "A2C", "CartPole-v1", "--steps", 40),
    }
    for label, run in commands.items():
        print(f"one update, {label}: {harness.spread([run()['wall_seconds'] for _ in range(3)], 1)} s")


CASES = {algo: partial(replay, algo) for algo in REPLAY}
CASES |= {"first-updates": first_updates, "a2c": a2c, "transport": transport, "race": race, "start": start}

if __name__ == "__main__":
    harness.main(__doc__, CASES | ({"gpu": gpu} if "gpu" in sys.argv else {}))
