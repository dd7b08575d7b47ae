"""What does a checkpoint cost beside a replay of 400 MB, and how long does a resume take?"""

import tempfile
import time
from pathlib import Path

import psutil

import harness
import thrust_rl
from thrust_rl_core import run_files

WIDE = f"{harness.HERE.parent / 'tests/support/plants.py'}:Wide"
REPLAY_BYTES = 400e6
QUIET = {"listen": "127.0.0.1:0", "progress": False, "simulators": 0, "evaluation": {"episodes": 0}}


def measure(run: Path, width: int) -> str:
    steps = int(REPLAY_BYTES / (4 * width))
    settings = {"algo": "dqn", "dqn": {"warmup_steps": 10**6}, "env_args": {"width": width}}
    thrust_rl.train(WIDE, run_dir=run, steps=steps, **settings, **QUIET)
    before, start = psutil.Process().io_counters().write_chars, time.perf_counter()
    thrust_rl.train(run_dir=run, steps=steps + 4, **QUIET)
    written, seconds = psutil.Process().io_counters().write_chars - before, time.perf_counter() - start
    networks = run_files.file_of(run).stat().st_size + (run / run_files.BEST).stat().st_size
    return (
        f"{steps:,} steps. A resume, four steps and a checkpoint take {seconds:.1f} s, and write "
        f"{networks / 1e6:.1f} MB of networks and {(written - networks) / 1e6:.2f} MB beside them"
    )


if __name__ == "__main__":
    print(harness.machine())
    for width in (10_000, 400):
        with tempfile.TemporaryDirectory() as directory:
            print(f"{width:,} features: {measure(Path(directory), width)}", flush=True)
