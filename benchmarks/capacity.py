"""What a step and a snapshot cost on the wire, and how many steps a learner can train on."""

import tempfile
import time
from pathlib import Path

import harness
from thrust_rl import Admin

TASKS = {
    "CartPole, A2C": ("CartPole-v1",),
    "CartPole, PPO": ("CartPole-v1", "--algo", "ppo"),
    "Pendulum, SAC": ("Pendulum-v1", *harness.CLASSIC_SAC),
    "HalfCheetah, SAC": ("HalfCheetah-v5", *harness.CLASSIC_SAC),
    "Pong, A2C": ("ale_py:ALE/Pong-v5", "--preset", "atari"),
}


def measure(*arguments: str) -> str:
    address = harness.free_address()
    with (
        tempfile.TemporaryDirectory() as directory,
        harness.started("train", *arguments, "--listen", address, "--run-dir", directory),
        Admin(address) as admin,
    ):
        harness.wait_for_simulators(admin, 1)
        while admin.status()["updates"] < 10:
            time.sleep(0.2)
        time.sleep(5)
        status, snapshot = admin.status(), Path(admin.pull(Path(directory, "pulled"))["path"]).stat().st_size
        admin.shutdown()
    rate = status["steps_per_second"]
    return (
        f"{rate / status['learner_busy']:,.0f} steps in a busy second, "
        f"{status['bytes_per_second'] / rate:,.0f} bytes a step, "
        f"compressed {status['compression']:.1f} times, a snapshot of {snapshot / 1e3:,.0f} kB"
    )


if __name__ == "__main__":
    print(harness.machine())
    for name, arguments in TASKS.items():
        print(f"{name}: {measure(*arguments)}", flush=True)
