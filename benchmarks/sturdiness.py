"""The long forms of the fault tests, and runs that are stopped often, starved of bandwidth or very long."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil

import harness
from support.commands import Shell, until
from support.crashes import kill_during_saves
from support.faults import FaultyCluster
from support.relay import Relay
from thrust_rl import Admin
from thrust_rl_core.run_files import read_record

LINK_SECONDS = 240
PROCESSES, THREADS = 4, 50
ENDLESS = {"env": f"{harness.SUPPORT}/envs.py:Counter", "env_args": {"length": 0}}


def in_shell(case: Callable[..., object], **options: str) -> None:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as directory, Shell(Path(directory)) as shell:
        print(f"{case(shell, seed=0, **options)} ({time.monotonic() - start:.0f} s)")


def random_faults(shell: Shell, seed: int, inference: str = "simulator") -> object:
    # The delay spreads the learning over the faults. A few of them outlast gRPC's keepalive.
    return FaultyCluster(shell, seed, delay=0.003, inference=inference).run(faults=207, long_share=0.04)


def random_faults_under_dqn(shell: Shell, seed: int) -> object:
    return FaultyCluster(shell, seed, delay=0.003, algo="dqn").run(faults=108, long_share=0.04, target=100)


def kills(shell: Shell, seed: int) -> object:
    kill_during_saves(shell, count := harness.size(50), seed)
    return f"whole after {count} kills, each in the middle of a save"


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


def stops() -> None:
    """Count the updates of PPO in 11 sittings and in one. Every second sitting ends with SIGTERM."""
    task, address = ("train", "CartPole-v1", "--algo", "ppo", "--seed", 0), harness.free_address()
    with tempfile.TemporaryDirectory() as directory:
        task, steps = (*task, "--run-dir", directory, "--listen", address), 0
        for sitting in range(10):
            if sitting % 2:
                with harness.started(*task, "--json") as process, Admin(address) as admin:
                    harness.wait_for_simulators(admin, 1)
                    while admin.status()["env_steps"] == steps:
                        time.sleep(0.01)
                    process.terminate()
                    steps = json.loads(process.communicate()[0])["env_steps"]
            else:
                steps = harness.run(*task, "--steps", steps + 1000)["env_steps"]
        stopped = harness.run(*task, "--steps", steps + 1000)
    whole = harness.train(*task[1:6], "--steps", steps + 1000)
    for name, result in (("stopped ten times", stopped), ("not stopped", whole)):
        print(
            f"{name}: {result['env_steps']:,} steps, {result['updates']} updates, "
            f"{result['dropped_steps']} dropped"
        )


def link() -> None:
    """Train a policy of 4 MB with six simulators that share 5 Mbit/s."""
    slow = (f"{harness.ROOT}/envs/slow_cartpole.py:SlowCartPole",)
    address = harness.free_address()
    with (
        tempfile.TemporaryDirectory() as directory,
        harness.started(
            "learner", "--set", "a2c.hidden=1000,1000", "--listen", address, "--run-dir", directory
        ),
        Relay(address, bits_per_second=5e6) as relay,
        Admin(address) as admin,
        tempfile.TemporaryFile("w+") as log,
    ):
        command = [*harness.COMMAND, "simulator", "--learner", relay.address, "--env", *slow, "--processes=6"]
        with subprocess.Popen(command, stdout=log, stderr=log) as simulators:
            harness.wait_for_simulators(admin, 6)
            statuses = [time.sleep(1) or admin.status() for _ in range(LINK_SECONDS)]
            simulators.terminate()
        size = Path(admin.pull(Path(directory, "pulled"))["path"]).stat().st_size
        log.seek(0)
        last, joins = statuses[-1], log.read().count("joined run")
    network = statistics.fmean(each["bottleneck"] == "network" for each in statuses)
    print(
        f"a policy of {size / 1e6:.1f} MB, for {LINK_SECONDS} s: {last['env_steps']:,} steps, "
        f"{last['updates']} updates, {last['dropped_steps']} dropped, {joins - 6} reconnections. "
        f"Status named the network {network:.0%} of the time. "
        f"Steps of each simulator: {[each['env_steps'] for each in last['simulators']]}"
    )


def history() -> None:
    """Time a resume that takes no step, with an hour and with a week of metrics."""
    peak = (
        "import atexit, resource, thrust_rl.cli; "
        "atexit.register(lambda: print(resource.getrusage(0).ru_maxrss)); thrust_rl.cli.main()"
    )
    for name, rows in (("an hour", 3600), ("a week", 604_800)):
        with tempfile.TemporaryDirectory() as directory:
            task = ("train", "CartPole-v1", "--simulators", "0", "--run-dir", directory, "--reopen")
            steps = harness.run(*task, "--steps", 604_800)["env_steps"]
            metrics = Path(directory, "metrics.jsonl")
            row = json.loads(metrics.read_text().splitlines()[-1])
            with metrics.open("w") as file:
                file.writelines(
                    json.dumps(row | {"env_steps": steps * i // rows}) + "\n" for i in range(rows)
                )
            seconds, megabytes = [], []
            for _ in range(5):
                start = time.perf_counter()
                command = [sys.executable, "-c", peak, *task, "--steps", str(steps)]
                output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
                seconds.append(time.perf_counter() - start)
                megabytes.append(int(output.split()[-1]) / 1000)
            size = metrics.stat().st_size / 1e6
        print(f"{name} ({size:.0f} MB): {harness.spread(seconds, 2)} s, {harness.spread(megabytes)} MB")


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


def soak(minutes: float = 10) -> None:
    """Run 200 simulators in endless episodes against a slowed learner. They are threads, 50 to a process."""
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
    harness.judge("the slowest status, in ms", max(latencies), 200, at_most=True)
    # The history of snapshots takes the first few minutes to fill.
    growth = max(late / early for early, late in zip(tenths[3], tenths[9], strict=True))
    harness.judge("the growth of memory", growth, 1.02, at_most=True)


CASES = {
    "random": partial(in_shell, random_faults),
    "random-inference": partial(in_shell, random_faults, inference="learner"),
    "random-dqn": partial(in_shell, random_faults_under_dqn),
    "kills": partial(in_shell, kills),
    "full-disk": partial(in_shell, full_disk),
    **{case.__name__: case for case in (stops, link, history, soak)},
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--be-learner"]:
        be_slow_learner()
    elif sys.argv[1:2] == ["--be-simulators"]:
        be_simulators(sys.argv[2])
    else:
        harness.main(__doc__, CASES)
