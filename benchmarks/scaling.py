"""Steps a second on the slow example, as simulators are added to a running learner."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import harness
from thrust_rl import Admin

ENV = f"{Path(__file__).parents[1]}/envs/slow_cartpole.py:SlowCartPole"


def main() -> None:
    print(harness.machine())
    address, running = harness.free_address(), 0
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack, Admin(address) as admin:
        stack.enter_context(harness.started("learner", "--listen", address, "--run-dir", directory))
        for count in (1, 6, 16):
            options = ("--learner", address, "--env", ENV, "--processes", count - running)
            stack.enter_context(harness.started("simulator", *options))
            running = count
            harness.wait_for_simulators(admin, count)
            time.sleep(3)
            first = admin.status()
            time.sleep(10)
            last = admin.status()
            rate = (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])
            print(f"{count} simulators: {rate:,.0f} steps/s, and the bottleneck is the {last['bottleneck']}")


if __name__ == "__main__":
    main()
