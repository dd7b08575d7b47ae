"""What it costs and saves when the learner acts for its simulators. Seeds are 0, 1, 2 and so on."""

import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import grpc
import numpy as np

import few_steps
import harness
from thrust_rl import Admin
from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_core.v1.experience_pb2 import TimeStep
from thrust_rl_core.v1.learner_pb2_grpc import LearnerStub

sys.path.append(str(harness.HERE.parent / "tests"))
from support.client import SPACES, observation, token_of
from support.relay import Relay

MODES = ("simulator", "learner")
CHANGED = f"{harness.HERE / 'tasks.py'}:Changed"
STEP_SECONDS = 0.05
SLOW_CARTPOLE = (CHANGED, "--env-arg", "task=CartPole-v1", "--env-arg", f"delay={STEP_SECONDS}")
SECONDS = 15


@contextmanager
def learner(*arguments: object) -> Iterator[Admin]:
    with tempfile.TemporaryDirectory() as directory, Admin(address := harness.free_address()) as admin:
        options = ("--listen", address, "--run-dir", directory, "--set", "evaluation.episodes=0")
        with harness.started("learner", *arguments, *options):
            yield admin


def pace_of(admin: Admin, simulators: int) -> float:
    harness.wait_for_simulators(admin, simulators)
    time.sleep(5)
    samples = [(time.sleep(0.25), admin.status())[1] for _ in range(4 * SECONDS)]
    times, steps = ([each[key] for each in samples] for key in ("seconds", "env_steps"))
    return statistics.linear_regression(times, steps).slope


def pace() -> None:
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


def steps() -> None:
    """Count the steps in which the same fleet solves CartPole under DQN."""
    for mode in MODES:
        options = ("--env-arg", f"delay={STEP_SECONDS}", "--simulators", 16, "--inference", mode)
        results = [few_steps.first_to_reach(few_steps.TASKS["cartpole"], seed, *options) for seed in range(3)]
        counts = [each["env_steps"] if each["reached"] else None for each in results]
        print(f"the {mode} acts: {counts} steps", flush=True)


def traffic() -> None:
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


CASES = {"pace": pace, "steps": steps, "traffic": traffic, "round-trips": round_trips}

if __name__ == "__main__":
    for case in harness.choose(__doc__, CASES):
        CASES[case]()
