"""What controllers, recorded episodes, kept steps and hindsight save, under the defaults, on three seeds."""

import statistics
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import harness
import tasks
import thrust_rl

EXAMPLES = harness.ROOT / "examples"
RULES, TASKS, BITS = EXAMPLES / "controllers.py", harness.HERE / "tasks.py", f"{EXAMPLES}/bit_flip.py:BitFlip"
LANDERS = {
    "lander": ("LunarLander-v3", "dqn", f"{TASKS}:land", 20_000),
    "continuous-lander": ("LunarLanderContinuous-v3", "sac", f"{TASKS}:land_continuously", 30_000),
}
Result = dict[str, Any]


def case(name: str, measure: Callable[[int, str], Result]) -> None:
    """Print the median and each seed's value of all that `measure` gives for a seed and an empty folder."""

    def in_folder(seed: int) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            return measure(seed, folder)

    results = [harness.kept(f"{name}-{seed}", partial(in_folder, seed)) for seed in range(harness.size(3))]
    for key in results[0]:
        values = [round(each[key], 3) for each in results]
        print(f"{name}, {key}: {statistics.median(values):g} of {values}", flush=True)


def score(source: str, env: str, key: str = "mean_return") -> float:
    return thrust_rl.evaluate(source, env, episodes=harness.size(50), seed=tasks.FIRST_SEED)[key]


def record(controller: str, env: str, seed: int, folder: str) -> str:
    return thrust_rl.record(
        controller, env, out=f"{folder}/data", episodes=harness.size(20, least=2), seed=seed, progress=False
    )["path"]


def clone(controller: str, env: str, seed: int, folder: str) -> Result:
    report = thrust_rl.imitate(
        record(controller, env, seed, folder), f"{folder}/clone.policy", seed=seed, progress=False
    )
    return {
        "rule": score(controller, env),
        "clone": score(report["path"], env),
        "error": report["held_out_error"],
    }


def train(env: str, seed: int, folder: str, **settings: Any) -> thrust_rl.Result:
    fixed = {"listen": "127.0.0.1:0", "progress": False, "evaluation": {"episodes": 0}}
    return thrust_rl.train(env, seed=seed, run_dir=f"{folder}/run", **fixed | settings)


def steps_to(
    target: float, every: int, env: str, seed: int, folder: str, stop: bool = True, **settings: Any
) -> Result:
    """Score the policy at intervals until it reaches the target. If it never does, the limit counts."""
    due, reached_at, address = every, None, harness.free_address()

    def watch(running: thrust_rl.Running) -> None:
        nonlocal due, reached_at
        if reached_at is not None or running.status["env_steps"] < due:
            return
        with (
            suppress(thrust_rl.ThrustError),
            thrust_rl.Admin(address) as admin,
        ):  # the run may just have ended
            admin.pause()
            steps = admin.status()["env_steps"]
            due = (steps // every + 1) * every
            reached_at = steps if tasks.reaches(env, running.policy().act, target) else None
            admin.resume()
        if reached_at and stop:
            running.stop()

    # In the learner's process no step is taken ahead of training, so the count is that of the scored policy.
    result = train(env, seed, folder, callback=watch, simulators=0, listen=address, **settings)
    last = {} if stop else {"last score": score(result.run_dir, env)}
    return {"steps": reached_at or result.env_steps, "reached": reached_at is not None, **last}


def lander(name: str, with_data: bool, seed: int, folder: str) -> Result:
    env, algo, controller, steps = LANDERS[name]
    if not with_data:
        return steps_to(200, 2000, env, seed, folder, algo=algo, steps=steps)
    data = record(controller, env, seed, folder)
    return steps_to(200, 500, env, seed, folder, stop=False, algo=algo, steps=6000, data=data)


def poor_data(seed: int, folder: str) -> Result:
    rule, env = f"{RULES}:lean", "CartPole-v1"
    result = train(env, seed, folder, algo="dqn", steps=10_000, data=record(rule, env, seed, folder))
    return {"rule": score(rule, env), "trained": score(result.run_dir, env)}


def improved_clone(algo: str, steps: int, seed: int, folder: str) -> Result:
    """Start from the clone of a rule that half works, and score the policy on its way."""
    env = "MountainCar-v0"
    scores = clone(f"{RULES}:swing", env, seed, folder)
    policies, every = [], steps // 10

    def watch(running: thrust_rl.Running) -> None:
        if running.status["env_steps"] >= len(policies) * every:
            policies.append(running.policy())

    result = train(
        env, seed, folder, algo=algo, steps=steps, init_from=f"{folder}/clone.policy", callback=watch
    )
    worst = min(tasks.score(env, policy.act, 20) for policy in policies)
    return {"clone": scores["clone"], "worst on the way": worst, "trained": score(result.run_dir, env)}


def new_reward(earlier_task: str, seed: int, folder: str) -> Result:
    """Keep the steps of a pendulum that is paid for something else, and then teach it Pendulum-v1."""
    earlier = train(f"{TASKS}:{earlier_task}", seed, f"{folder}/earlier", steps=4000, keep_steps=True)
    pendulum = partial(steps_to, -200, env="Pendulum-v1", seed=seed, steps=5000)
    fresh = pendulum(every=100, folder=f"{folder}/fresh")
    reused = pendulum(every=50, folder=folder, data=earlier.run_dir, reward=tasks.upright)
    return {
        "earlier policy": score(earlier.run_dir, "Pendulum-v1"),
        "fresh steps": fresh["steps"],
        "with kept steps": reused["steps"],
    }


def goals(env: str, algo: str, steps: int, hindsight: bool, seed: int, folder: str) -> Result:
    result = train(env, seed, folder, algo=algo, steps=steps, hindsight={"enabled": hindsight})
    return {"success": score(result.run_dir, env, "success_rate")}


def cost_of_keeping(seed: int, folder: str) -> Result:
    slow = {"env_args": {"task": "CartPole-v1", "delay": 0.005}, "simulators": 4, "max_time": 10}
    runs = [
        train(f"{TASKS}:Changed", seed, f"{folder}/{keep}", keep_steps=keep, **slow) for keep in (False, True)
    ]
    without, keeping = (each.env_steps / each.seconds for each in runs)
    size = sum(file.stat().st_size for file in Path(runs[1].run_dir, "steps").rglob("*.steps"))
    return {"share of the pace": keeping / without, "bytes a step": size / runs[1].env_steps}


CASES = {
    "clone-cartpole": partial(clone, f"{RULES}:balance", "CartPole-v1"),
    "clone-mountain-car": partial(clone, f"{RULES}:swing", "MountainCar-v0"),
    **{name: partial(lander, name, False) for name in LANDERS},
    **{f"{name}-with-data": partial(lander, name, True) for name in LANDERS},
    "poor-data": poor_data,
    "clone-then-dqn": partial(improved_clone, "dqn", 10_000),
    "clone-then-ppo": partial(improved_clone, "ppo", 100_000),
    "new-reward": partial(new_reward, "Spinning"),
    "mended-reward": partial(new_reward, "Leaning"),
    "fetch-reach": partial(goals, "gymnasium_robotics:FetchReach-v4", "sac", 5000, True),
    "bits": partial(goals, BITS, "dqn", 10_000, True),
    "bits-plain": partial(goals, BITS, "dqn", 10_000, False),
    "keeping": cost_of_keeping,
}

if __name__ == "__main__":
    harness.main(__doc__, {name: partial(case, name, each) for name, each in CASES.items()})
