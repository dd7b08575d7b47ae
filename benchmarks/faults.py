"""The long forms of the fault tests: random faults, kills during saves, and a disk that is really full."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import harness
from support.commands import Shell, until
from support.crashes import kill_during_saves
from support.faults import FaultyCluster
from thrust_rl_core.run_files import read_record


def random_faults(shell: Shell, seed: int, inference: str = "simulator") -> object:
    # The delay spreads the learning over the faults. A few of them outlast gRPC's keepalive.
    return FaultyCluster(shell, seed, delay=0.003, inference=inference).run(faults=207, long_share=0.04)


def random_faults_under_dqn(shell: Shell, seed: int) -> object:
    return FaultyCluster(shell, seed, delay=0.003, algo="dqn").run(faults=108, long_share=0.04, target=100)


def kills(shell: Shell, seed: int) -> object:
    kill_during_saves(shell, 50, seed)
    return "whole after 50 kills, each in the middle of a save"


def full_disk(shell: Shell, seed: int) -> object:
    if sys.platform != "linux" or os.geteuid():
        return "not run, since mounting a small disk needs root on Linux"
    disk = shell.cwd / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
    try:
        arguments = ("train", "CartPole-v1", "--run-dir", disk / "run", "--set", "checkpoint.interval=0.2s")
        run = shell.serve(*arguments, "--seed", seed)
        until(lambda: list(disk.glob("run/checkpoints/*.ckpt")))
        with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        until(lambda: "No space left" in run.command.stderr)
        reserved = read_record(disk / "run").next_version
        until(lambda: run.admin.status()["policy_version"] > reserved, seconds=1800, pause=1)
        trained = run.trains_on(500)["updates"]
        run.command.process.terminate()
        error = run.command.wait(1).stderr.splitlines()[-1]
        (disk / "ballast").unlink()
        resumed = shell.serve(*arguments)
        resumed.trains_on()
        assert "resumed from" in resumed.command.stderr
        assert "warning: cannot" not in resumed.command.stderr
        return f"trained on to update {trained:,}, ended with {error!r}, and resumed once there was room"
    finally:
        shell.__exit__()
        subprocess.run(["umount", "--lazy", disk], check=True)


CASES = {
    "random": random_faults,
    "random-inference": partial(random_faults, inference="learner"),
    "random-dqn": random_faults_under_dqn,
    "kills": kills,
    "full-disk": full_disk,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(harness.machine())
    for name in options.cases or CASES:
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as directory, Shell(Path(directory)) as shell:
            print(f"{name}: {CASES[name](shell, options.seed)} ({time.monotonic() - start:.0f} s)")


if __name__ == "__main__":
    main()
