"""Do slow simulators, slow links and long runs cost any steps? Seeds are 0, 1, 2 and so on."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
from thrust_rl import Admin

sys.path.append(str(harness.HERE.parent / "tests"))
from support.relay import Relay

LATE = f"{harness.HERE.parent / 'tests' / 'support' / 'slow.py'}:Late"
ONE_STEP = ("--set", "delivery_interval=0")
LINK_SECONDS = 240


def late() -> None:
    """Learn a reward that comes seven steps after its cause, with 16 simulators."""
    paces = {"0 ms": (), "250 ms": ("--env-arg", "ms=250"), "one-step fragments": ONE_STEP}
    for algo, settings in {"a2c": (), "ppo": ("--set", "ppo.batch_size=128")}.items():
        for name, pace in paces.items():
            limits = ("--target-return", 0.9, "--steps", 30_000)
            arguments = (LATE, "--algo", algo, *settings, *pace, *limits, "--simulators", 16)
            report(f"{algo}, {name}", [harness.train(*arguments, "--seed", seed) for seed in range(3)])


def one_step() -> None:
    """Compare the steps to a target with one-step fragments and without."""
    tasks = {
        ("CartPole-v1", "--target-return", 475, "--steps", 300_000): 5,
        ("LunarLander-v3", "--algo", "ppo", "--target-return", 200, "--steps", 10**6): 10,
    }
    for task, seeds in tasks.items():
        usual, alone = (
            report(
                f"{task[0]}, {name}", [harness.train(*task, *pace, "--seed", seed) for seed in range(seeds)]
            )
            for name, pace in (("as usual", ()), ("one-step fragments", ONE_STEP))
        )
        print(f"{task[0]}: one-step fragments need {alone / usual:.2f} times the steps", flush=True)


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
    slow = (f"{harness.HERE.parent / 'envs' / 'slow_cartpole.py'}:SlowCartPole",)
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
        command = [
            *harness.COMMAND,
            "simulator",
            "--learner",
            relay.address,
            "--env",
            *slow,
            "--processes",
            "6",
        ]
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


def report(name: str, results: list[dict]) -> float:
    """Print how runs to a target went, and return the median of their steps."""
    steps, solved = (
        [each["env_steps"] for each in results],
        sum(each["reason"] == "target" for each in results),
    )
    dropped = sum(each["dropped_steps"] for each in results) / sum(steps)
    print(f"{name}: {solved} of {len(results)} solved in {steps} steps, {dropped:.2%} dropped", flush=True)
    return statistics.median(steps)


CASES = {"late": late, "one-step": one_step, "stops": stops, "link": link, "history": history}

if __name__ == "__main__":
    for case in harness.choose(__doc__, CASES):
        CASES[case]()
