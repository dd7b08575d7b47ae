"""What steps, replays, simulators and checkpoints cost in time, bytes and memory."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from gymnasium.spaces import Box

import harness
import thrust_rl
from support.data import make_fragment, make_spaces
from thrust_rl_core import run_files
from thrust_rl_core.fragment import Segment
from thrust_rl_learner.buffers.step_store import StepStore

TASKS = {
    "CartPole, A2C": ("CartPole-v1",),
    "CartPole, PPO": ("CartPole-v1", "--algo", "ppo"),
    "CartPole, DQN": ("CartPole-v1", "--algo", "dqn"),
    "Pendulum, SAC": ("Pendulum-v1",),
    "HalfCheetah, SAC": ("HalfCheetah-v5",),
    "Pong, A2C": ("ale_py:ALE/Pong-v5", "--preset", "atari"),
}


def wire() -> None:
    for name, arguments in TASKS.items():
        with harness.served("train", *arguments) as admin, tempfile.TemporaryDirectory() as folder:
            harness.wait_for_simulators(admin, 1)
            while admin.status()["updates"] < 10:
                time.sleep(0.2)
            time.sleep(5)
            status, snapshot = admin.status(), Path(admin.pull(Path(folder, "pulled"))["path"]).stat().st_size
            admin.shutdown()
        rate = status["steps_per_second"]
        print(
            f"{name}: {rate / status['learner_busy']:,.0f} steps in a busy second, "
            f"{status['bytes_per_second'] / rate:,.0f} bytes a step, "
            f"compressed {status['compression']:.1f} times, a snapshot of {snapshot / 1e3:,.0f} kB"
        )


def footprint() -> None:
    """Measure a simulator's memory, and the time from its start until a running learner lists it."""
    seconds, megabytes, private = [], [], []
    with harness.served("learner", "CartPole-v1") as admin:
        for _ in range(harness.size(10)):
            harness.wait_for_simulators(admin, 0)
            start = time.perf_counter()
            with harness.started("simulator", "--learner", admin.address) as simulator:
                harness.wait_for_simulators(admin, 1)
                seconds.append(time.perf_counter() - start)
                time.sleep(3)
                supervisor = psutil.Process(simulator.pid)
                both = [each.memory_full_info() for each in [supervisor, *supervisor.children()]]
                megabytes.append(sum(each.rss for each in both) / 1e6)
                private.append(sum(each.uss for each in both) / 1e6)
    print(f"joins after {harness.spread(seconds, 2)} s, and has at most {max(private):.0f} MB of its own")
    harness.judge("seconds to join", statistics.median(seconds), 1, at_most=True)
    harness.judge("resident MB, with its supervisor", max(megabytes), 100, at_most=True)


def image_replay() -> None:
    """Measure the memory of a million steps, each a stack of four frames of 84 × 84 pixels."""
    steps, length, stack, frame = harness.size(1_000_000, least=2000), 1000, 4, (84, 84)
    spaces = make_spaces(observation=Box(0, 255, (stack, *frame), np.uint8))
    fragment, store = make_fragment(spaces, [length]), StepStore(spaces, steps, share_frames=True)
    random, before = np.random.default_rng(0), psutil.Process().memory_info().rss
    for episode in range(steps // length):
        frames = random.integers(256, size=(length + stack, *frame), dtype=np.uint8)  # no two are alike
        fragment.segments[0] = Segment(0, episode, 0, length)
        fragment.observations[0][:] = [frames[step : step + stack] for step in range(length + 1)]
        store.add(fragment, "one")
    held = psutil.Process().memory_info().rss - before
    print(
        f"{len(store):,} steps take {held / 1e9:.2f} GB, or {held / steps / np.prod(frame):.2f} frames each"
    )


def saving() -> None:
    """Measure a checkpoint and a resume beside a replay of 400 MB."""
    quiet = {"listen": "127.0.0.1:0", "progress": False, "simulators": 0, "evaluation": {"episodes": 0}}
    for width in (10_000, 400):
        with tempfile.TemporaryDirectory() as directory:
            run, steps = Path(directory), 100_000_000 // width
            settings = {"algo": "dqn", "dqn": {"warmup_steps": 10**6}, "env_args": {"width": width}}
            thrust_rl.train(
                f"{harness.SUPPORT}/plants.py:Wide", run_dir=run, steps=steps, **settings, **quiet
            )
            before, start = psutil.Process().io_counters().write_chars, time.perf_counter()
            thrust_rl.train(run_dir=run, steps=steps + 4, **quiet)
            written, seconds = (
                psutil.Process().io_counters().write_chars - before,
                time.perf_counter() - start,
            )
            networks = run_files.file_of(run).stat().st_size + (run / run_files.BEST).stat().st_size
        print(
            f"{steps:,} steps of {width:,} features. A resume, four steps and a checkpoint take "
            f"{seconds:.1f} s, and write {(written - networks) / 1e6:.2f} MB beside the networks"
        )


CASES = {"wire": wire, "footprint": footprint, "image-replay": image_replay, "saving": saving}


if __name__ == "__main__":
    harness.main(__doc__, CASES)
