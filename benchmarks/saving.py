"""How long does saving a full replay of 1M steps hold training up?"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from thrust_rl_learner.storage.run_writer import RunWriter

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import harness
from support.data import make_fragment, make_spaces, specs_of
from thrust_rl_core.config import load_config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.messages.inbox import Arrival
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.storage.run_directory import RunDirectory
from thrust_rl_learner.training.state import TrainingState

SIZES = {"Pendulum": (3, 1), "HalfCheetah": (17, 6), "Ant": (105, 8)}


def measure(directory: str, observations: int, actions: int) -> str:
    spaces = make_spaces(Box(-1, 1, (actions,)), Box(-np.inf, np.inf, (observations,)))
    run = RunDirectory(load_config({"run_dir": directory}))
    training = TrainingState(
        run, AlgorithmFactory(run.config, 0), 1, specs_of(spaces), EnvironmentSpec("Task-v0")
    )
    for seed in range(100):
        training.receive(Arrival("one", 1, make_fragment(spaces, [1000] * 10, seed), []))
    saver, pauses, writes = RunWriter(run, Group()), [], []
    for _ in range(3):
        training.update()
        times = [time.perf_counter()]
        writing = saver.save(training.checkpoint, "full.ckpt", asked_by=0)
        while len(times) < 2 or not writing.done():
            training.receive(Arrival("one", 1, make_fragment(spaces, [1]), []))
            training.update()
            times.append(time.perf_counter())
        pauses.append(np.diff(times).max())
        writes.append(times[-1] - times[0])
    run.close()
    size = writing.result().stat().st_size / 1e6
    return f"{size:.0f} MB written in {statistics.median(writes):.1f} s, longest gap {max(pauses):.2f} s"


if __name__ == "__main__":
    print(harness.machine())
    for name, size in SIZES.items():
        with tempfile.TemporaryDirectory() as directory:
            print(f"the spaces of {name}: {measure(directory, *size)}")
