"""A simulator's memory, and the time from its start until a running learner lists it."""

import statistics
import tempfile
import time

import psutil

import harness
from thrust_rl import Admin

ROUNDS = 10


def main() -> None:
    print(harness.machine())
    address, seconds, megabytes, private = harness.free_address(), [], [], []
    with (
        tempfile.TemporaryDirectory() as directory,
        harness.started("learner", "CartPole-v1", "--listen", address, "--run-dir", directory),
        Admin(address) as admin,
    ):
        for _ in range(ROUNDS):
            harness.wait_for_simulators(admin, 0)
            start = time.perf_counter()
            with harness.started("simulator", "--learner", address) as simulator:
                harness.wait_for_simulators(admin, 1)
                seconds.append(time.perf_counter() - start)
                time.sleep(3)
                supervisor = psutil.Process(simulator.pid)
                both = [each.memory_full_info() for each in [supervisor, *supervisor.children()]]
                megabytes.append(sum(each.rss for each in both) / 1e6)
                private.append(sum(each.uss for each in both) / 1e6)
    print(f"joins after {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")
    print(f"resident memory, with its supervisor, after 3 s of stepping: at most {max(megabytes):.1f} MB")
    print(f"of which private: at most {max(private):.0f} MB")
    if statistics.median(seconds) >= 1 or max(megabytes) >= 100:
        raise SystemExit("missed: under 100 MB, and joined within a second")


if __name__ == "__main__":
    main()
