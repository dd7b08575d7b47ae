"""200 simulators in episodes that never end, against a slowed learner: is memory flat, and status quick?

The simulators are real ones, but threads, 50 to a process. Each has its own connection.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

import harness
from thrust_rl import Admin

PROCESSES, THREADS = 4, 50
ENDLESS = {"env": f"{Path(__file__).parents[1]}/tests/support/envs.py:Counter", "env_args": {"length": 0}}


def be_slow_learner() -> None:
    from thrust_rl.cli import main
    from thrust_rl_learner.algorithms.common.on_policy import OnPolicy

    update = OnPolicy.update
    OnPolicy.update = lambda self: time.sleep(0.5) or update(self)
    del sys.argv[1]
    main()


def be_simulators(address: str) -> None:
    from thrust_rl_core.config import load_config
    from thrust_rl_core.environment import EnvironmentSpec
    from thrust_rl_simulator.envs.factory import EnvironmentFactory
    from thrust_rl_simulator.settings import Settings
    from thrust_rl_simulator.supervision.stop_request import StopRequest
    from thrust_rl_simulator.supervision.watchdog import Watchdog
    from thrust_rl_simulator.worker import simulate

    settings = Settings.of(load_config(ENDLESS | {"learner": address}))
    EnvironmentFactory(EnvironmentSpec(ENDLESS["env"]))  # imports it once, before the threads do
    for _ in range(THREADS):
        watchdog = Watchdog()
        threading.Thread(target=simulate, args=[settings, watchdog, StopRequest(watchdog), ""]).start()


def measure(minutes: float) -> None:
    address = harness.free_address()
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack, Admin(address) as admin:

        def start(*arguments: str) -> psutil.Process:
            process = stack.enter_context(
                subprocess.Popen([sys.executable, __file__, *arguments], stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return psutil.Process(process.pid)

        learner = start("--be-learner", "learner", "--listen", address, "--run-dir", directory, "--quiet")
        simulators = [start("--be-simulators", address) for _ in range(PROCESSES)]
        harness.wait_for_simulators(admin, PROCESSES * THREADS)
        latencies, memory, begin = [], [], time.monotonic()
        while time.monotonic() - begin < 60 * minutes:
            time.sleep(0.2)
            asked = time.perf_counter()
            status = admin.status()
            latencies.append(1000 * (time.perf_counter() - asked))
            memory.append(
                (learner.memory_info().rss / 1e6, sum(p.memory_info().rss for p in simulators) / 1e6)
            )
            if len(status["simulators"]) != PROCESSES * THREADS:
                raise SystemExit(f"missed: only {len(status['simulators'])} are connected")

    tenths = [memory[len(memory) * tenth // 10 - 1] for tenth in range(1, 11)]
    print(
        f"{status['env_steps']:,} steps, {status['dropped_steps']:,} dropped, {status['episodes']} episodes"
    )
    print(f"MB at each tenth of the time: learner {[round(each[0]) for each in tenths]}")
    print(f"  all simulators {[round(each[1]) for each in tenths]}")
    print(f"status: median {statistics.median(latencies):.0f} ms, worst {max(latencies):.0f} ms")
    # The history of snapshots takes the first few minutes to fill.
    if max(latencies) >= 200 or any(
        late > 1.02 * early for early, late in zip(tenths[3], tenths[9], strict=True)
    ):
        raise SystemExit("missed: flat memory, and status within 200 ms")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--be-learner"]:
        be_slow_learner()
    elif sys.argv[1:2] == ["--be-simulators"]:
        be_simulators(sys.argv[2])
    else:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("--minutes", type=float, default=10)
        print(harness.machine())
        measure(parser.parse_args().minutes)
