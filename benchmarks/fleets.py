"""Slow simulators: how they scale, whether their pace costs steps, and what acting for them costs."""

import asyncio
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import grpc
import numpy as np
import psutil

import few_steps
import harness
import thrust_rl
from support.client import SPACES, observation, token_of
from support.relay import Relay
from thrust_rl import Admin
from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_core.v1.experience_pb2 import TimeStep
from thrust_rl_core.v1.learner_pb2_grpc import LearnerStub

MODES = ("simulator", "learner")
STEP_SECONDS, SECONDS = 0.05, 15
SLOW_CARTPOLE = (f"{harness.ROOT}/envs/slow_cartpole.py:SlowCartPole", "--env-arg", f"delay={STEP_SECONDS}")
LATE, GUESS = f"{harness.SUPPORT}/slow.py:Late", f"{harness.SUPPORT}/plants.py:Guess"
ONE_STEP = ("--set", "delivery_interval=0")
CLOCK = 2500  # times as fast as that of a plant at 5 s a step
QUIET = {"listen": "127.0.0.1:0", "progress": False, "seed": 0}


def learner(*arguments: object) -> AbstractContextManager[Admin]:
    return harness.served("learner", *arguments, "--set", "evaluation.episodes=0")


def pace_of(admin: Admin, simulators: int) -> float:
    harness.wait_for_simulators(admin, simulators)
    time.sleep(5)
    return harness.pace(admin, SECONDS)


def scaling() -> None:
    running, rates = 0, {}
    with learner() as admin, ExitStack() as stack:
        (process,) = psutil.Process().children()
        for count in (1, 16, 64):
            options = ("--learner", admin.address, "--processes", count - running, "--env", *SLOW_CARTPOLE)
            stack.enter_context(harness.started("simulator", *options))
            harness.wait_for_simulators(admin, running := count)
            process.cpu_percent()
            rates[count] = pace_of(admin, count)
            load = f"the learner takes {process.cpu_percent():.1f}% of a core"
            print(f"{count} simulators: {rates[count]:,.1f} steps/s, {load}, {admin.status()['verdict']}")
    harness.judge("16 simulators over 1", rates[16] / rates[1], 14)
    harness.judge("64 simulators over 1", rates[64] / rates[1], 56)


def time_to_score() -> None:
    def run(simulators: int, seed: int) -> float:
        goal = ("--target-return", 50, "--return-window", 20)
        result = harness.train(*SLOW_CARTPOLE, *goal, "--simulators", simulators, "--seed", seed)
        return float(result["wall_seconds"])

    with ThreadPoolExecutor(3) as pool:  # these sleep nearly all the time, so they can share the machine
        one = list(pool.map(run, [1] * 3, range(3)))
    many = [run(16, seed) for seed in range(3)]
    print(f"to the score: {harness.spread(one)} s with 1 simulator, and {harness.spread(many)} s with 16")
    harness.judge("times sooner", statistics.median(one) / statistics.median(many), 8)


def late() -> None:
    """Learn a reward that comes seven steps after its cause, with 16 simulators."""
    paces = {"0 ms": (), "250 ms": ("--env-arg", "ms=250"), "one-step fragments": ONE_STEP}
    for algo, settings in {"a2c": (), "ppo": ("--set", "ppo.batch_size=128")}.items():
        for name, pace in paces.items():
            limits = ("--target-return", 0.9, "--steps", 30_000)
            arguments = (LATE, "--algo", algo, *settings, *pace, *limits, "--simulators", 16)
            harness.report_runs(
                f"{algo}, {name}", [harness.train(*arguments, "--seed", seed) for seed in range(3)]
            )


def one_step() -> None:
    """Compare the steps to a target with one-step fragments and without."""
    tasks = {
        ("CartPole-v1", "--target-return", 475, "--steps", 300_000): 5,
        ("LunarLander-v3", "--algo", "ppo", "--target-return", 200, "--steps", 10**6): 10,
    }
    for task, seeds in tasks.items():
        for name, pace in {"as usual": (), "one-step fragments": ONE_STEP}.items():
            results = [harness.train(*task, *pace, "--seed", seed) for seed in range(seeds)]
            harness.report_runs(f"{task[0]}, {name}", results)


def acting_pace() -> None:
    """Count the steps a second of 16 simulators at 50 ms a step."""
    for algo in ("a2c", "ppo"):
        rates = {}
        for mode in MODES:
            with learner("--algo", algo, "--inference", mode) as admin:
                options = ("--learner", admin.address, "--processes", 16, "--env", *SLOW_CARTPOLE)
                with harness.started("simulator", *options):
                    rates[mode] = pace_of(admin, 16)
            print(f"{algo}, the {mode} acts: {rates[mode]:.1f} steps/s")
        harness.judge("the share of the pace", rates["learner"] / rates["simulator"], 0.9)


def acting_steps() -> None:
    """Count the steps in which the same fleet solves CartPole under DQN."""
    for mode in MODES:
        options = ("--env-arg", f"delay={STEP_SECONDS}", "--simulators", 16, "--inference", mode)
        results = [few_steps.first_to_reach(few_steps.TASKS["cartpole"], seed, *options) for seed in range(3)]
        counts = [each["env_steps"] if each["reached"] else None for each in results]
        print(f"the {mode} acts: {counts} steps", flush=True)


def acting_traffic() -> None:
    """Count the bytes between a learner and 8 simulators of Pong."""
    sent = {}
    for mode in MODES:
        pong = ("ale_py:ALE/Pong-v5", "--preset", "atari")
        with learner(*pong, "--inference", mode) as admin:
            harness.wait_for_simulators(admin, 0)
            options = ("--processes", 8, "--envs", 1, "--env", *pong)
            with (
                Relay(admin.address) as relay,
                harness.started("simulator", "--learner", relay.address, *options),
            ):
                harness.wait_for_simulators(admin, 8)
                time.sleep(10)
                before, first = dict(relay.bytes), admin.status()["env_steps"]
                time.sleep(SECONDS)
                taken = admin.status()["env_steps"] - first
                sent[mode], back = ((relay.bytes[way] - before[way]) / taken for way in ("down", "up"))
        print(f"the {mode} acts: {sent[mode]:,.0f} bytes a step to the simulators, and {back:,.0f} back")
    harness.judge("times fewer bytes to the simulators", sent["simulator"] / sent["learner"], 100)


async def ask_for_a_while(address: str, name: str, delay: float) -> list[float]:
    """Take a step every 50 ms, as a client without a policy, and return the seconds of each round trip."""
    await asyncio.sleep(delay)
    join = pb.Join(
        protocol_version=1, simulator_id=name, spaces={"default": SPACES}, copies=1, wants_actions=True
    )
    async with grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        stream, trips, began = LearnerStub(channel).Stream(metadata=token_of(address)), [], time.monotonic()
        await stream.write(pb.SimulatorMessage(join=join))
        for sequence in range(1, sys.maxsize):
            step = TimeStep(
                observation=observation(np.sin(sequence)), reward=np.cos(sequence), first=sequence == 1
            )
            request, start = pb.ActionRequest(sequence=sequence, steps=[step]), time.monotonic()
            await stream.write(pb.SimulatorMessage(action_request=request))
            while not (await stream.read()).HasField("action_reply"):
                pass
            if start > began + 5:  # by when all have joined
                trips.append(time.monotonic() - start)
            if start > began + 5 + SECONDS:
                break
            await asyncio.sleep(STEP_SECONDS)
    return trips


def round_trips() -> None:
    async def ask_together(address: str, count: int) -> list[list[float]]:
        clients = (
            ask_for_a_while(address, f"client-{index}", 0.973 * index / count) for index in range(count)
        )
        return await asyncio.gather(*clients)

    for algo, count in [("a2c", 1), ("a2c", 16), ("a2c", 128), ("dqn", 1)]:
        with learner("--algo", algo, "--set", "dqn.warmup_steps=50") as admin:
            harness.wait_for_simulators(admin, 0)
            trips = np.concatenate(asyncio.run(ask_together(admin.address, count)))
            median, worst = 1000 * np.percentile(trips, [50, 99])
            work = f"{len(trips) / SECONDS:,.0f} steps/s and {admin.status()['updates']} updates"
        print(
            f"{algo}, {count} clients: median {median:.1f} ms, 99th percentile {worst:.1f} ms, {work}",
            flush=True,
        )


def evaluation_share() -> None:
    """Count the steps of evaluation at 5 s a step, on a scaled clock."""
    evaluation = {"interval": 60 / CLOCK}
    for length, steps in [(10, harness.size(5000, least=200)), (3000, 5000), (3000, 40_000)][
        : harness.size(3)
    ]:
        for simulators in (1, 8)[: harness.size(2)]:
            with tempfile.TemporaryDirectory() as folder:
                arguments = {"length": length, "step": 5 / CLOCK, "log": f"{folder}/log"}
                terms = {"steps": steps, "simulators": simulators, "evaluation": evaluation}
                result = thrust_rl.train(GUESS, env_args=arguments, run_dir=f"{folder}/run", **terms, **QUIET)
                counted = Path(folder, "log").stat().st_size - result.env_steps
            print(
                f"episodes of {length:,}, {simulators} simulators, {result.env_steps:,} steps: "
                f"eval_steps {result.eval_steps:,}, and the environment counted {counted:,}",
                flush=True,
            )


def seconds_to_evaluate(simulators: int) -> float:
    """Time the evaluation of a run's last policy, from the moment at which `status` tells of it."""
    seen: list[float] = []

    def watch(run: thrust_rl.Running) -> None:
        if run.status["verdict"].startswith("finishing"):
            seen.append(time.monotonic())

    with tempfile.TemporaryDirectory() as folder:
        terms = {
            "steps": 600 * simulators,
            "simulators": simulators,
            "evaluation": {"share": 1, "interval": "1h"},
        }
        arguments = {"length": 50, "step": 0.04}
        result = thrust_rl.train(GUESS, env_args=arguments, run_dir=folder, callback=watch, **terms, **QUIET)
    assert result.evaluation and result.evaluation["episodes"] == 10
    return seen[-1] - seen[0]


def evaluation_time() -> None:
    pairs = [(seconds_to_evaluate(1), seconds_to_evaluate(10)) for _ in range(3)]
    print("seconds on 1 and on 10 simulators:", ", ".join(f"{one:.1f} and {ten:.1f}" for one, ten in pairs))
    harness.judge("times sooner", statistics.median(one / ten for one, ten in pairs), 5)


CASES = {
    each.__name__.replace("_", "-"): each
    for each in (
        *(scaling, time_to_score, late, one_step, acting_pace, acting_steps, acting_traffic, round_trips),
        *(evaluation_share, evaluation_time),
    )
}


if __name__ == "__main__":
    harness.main(__doc__, CASES)
