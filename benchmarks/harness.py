"""Running the real commands as a user would, and judging and keeping the results."""

import argparse
import hashlib
import json
import os
import platform
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from thrust_rl import Admin, ThrustError
from thrust_rl.display import plots
from thrust_rl.display.plots import Series
from thrust_rl_core.files import write_for_user
from thrust_rl_core.run_files import read_metrics

COMMAND = [sys.executable, "-m", "thrust_rl"]
GROUP_PORT = 19_751  # and the one after it
HERE = Path(__file__).parent
ROOT = HERE.parent
SUPPORT, BUILD = ROOT / "tests" / "support", ROOT / "build"
sys.path += [str(ROOT / "tests"), str(ROOT / "examples")]
_options, _misses = argparse.Namespace(smoke=False), []
# Users have bytecode. Without it, every start would compile its libraries, which costs the larger ones more.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def machine() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "gymnasium", "grpcio"))
    return f"{psutil.cpu_count()} cores, Python {platform.python_version()}, {packages}"


def run(*arguments: object) -> dict[str, Any]:
    """Run a command to its end, and return its JSON with when it began and how long it took."""
    return _timed([*COMMAND, *map(str, arguments), "--json"])


def peer(*arguments: object) -> dict[str, Any]:
    """Do the same for `peers.py`."""
    return _timed([sys.executable, str(HERE / "peers.py"), *map(str, arguments)])


def _timed(command: list[str]) -> dict[str, Any]:
    began, start = time.time(), time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]) | {
        "began": began,
        "wall_seconds": time.perf_counter() - start,
    }


def size(count: int, least: int = 1) -> int:
    """Return a number of steps, seeds or rounds, or under `--smoke` the least that runs."""
    return least if _options.smoke else count


def settings(*assignments: str) -> list[str]:
    return [word for each in assignments for word in ("--set", each)]


@cache
def _code_digest() -> str:
    """Return a digest of all that a result depends on: the product, the benchmarks and their tasks."""
    folders = ("thrust_rl", "thrust_rl_core", "services", "benchmarks", "examples", "envs", "tests/support")
    files = sorted(file for folder in folders for file in (ROOT / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files)) + machine().encode()).hexdigest()[:12]


def kept(name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return a long measurement, from `build/results` if the same code has made it before."""
    if _options.smoke:
        return measure()
    path = BUILD / "results" / _code_digest() / Path(sys.argv[0]).stem / f"{name}.json"
    if not path.exists():
        write_for_user(path, json.dumps(measure()).encode())
    return json.loads(path.read_text())


def spread(values: Sequence[float], digits: int = 0) -> str:
    """Give the median and the range."""
    middle, low, high = (f"{each(values):,.{digits}f}" for each in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def report_runs(name: str, results: Sequence[dict[str, Any]]) -> int:
    """Print how runs to a target went, and return how many reached it."""
    solved, steps = (
        sum(each["reason"] == "target" for each in results),
        [each["env_steps"] for each in results],
    )
    dropped = sum(each.get("dropped_steps", 0) for each in results) / sum(steps)
    seconds = spread([each["wall_seconds"] for each in results], 1)
    print(
        f"{name}: {solved} of {len(results)} solved in {steps} steps and {seconds} s, {dropped:.2%} dropped"
    )
    return solved


def judge(what: str, value: float, bar: float, at_most: bool = False) -> None:
    """Compare a figure with its bar. After a miss, the script goes on and then exits with status 1."""
    meets = value <= bar if at_most else value >= bar
    print(f"{what}: {value:.2f}, which {'meets' if meets else 'MISSES'} the bar of {bar:g}", flush=True)
    _misses.extend([] if meets else [what])


def main(description: str | None, cases: Mapping[str, Callable[[], object]]) -> None:
    """Run the cases that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(cases)}; by default all")
    parser.add_argument("--smoke", action="store_true", help="shorten the cases that can be, to try them")
    names = parser.parse_args(namespace=_options).cases or list(cases)
    if unknown := set(names) - set(cases):
        parser.error(f"there is no case {min(unknown)}")
    print(machine(), flush=True)
    for name in names:
        cases[name]()
    if _misses:
        raise SystemExit(f"missed: {'; '.join(_misses)}")


def draw(name: str, curves: Mapping[str, Sequence[dict[str, Any]]]) -> None:
    """Draw results, by label, into `build/`. Time runs from the start of each command."""

    def series(result: dict[str, Any]) -> Series:
        rows = [row for row in result["history"] if row["mean_return"] is not None]
        points = [(row["env_steps"], row["time"] - result["began"], row["mean_return"]) for row in rows]
        return Series(Path(), *np.transpose(points))

    sets = [(label, [series(each) for each in results]) for label, results in curves.items()]
    picture = plots.draw(sets, "mean return", "png", "seconds from the start of the command")
    print(f"drew {write_for_user(BUILD / f'{name}.png', picture)}")


@contextmanager
def started(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def served(*arguments: object) -> Iterator[Admin]:
    """Start `train` or `learner` in a run directory of its own."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Admin(address := free_address()) as admin,
        started(*arguments, "--listen", address, "--run-dir", directory),
    ):
        yield admin


def pace(admin: Admin, seconds: int) -> float:
    """Return a run's steps a second. They arrive in lumps, which a fitted line evens out."""
    samples = [time.sleep(0.25) or admin.status() for _ in range(4 * seconds)]
    times, steps = ([each[key] for each in samples] for key in ("seconds", "env_steps"))
    return statistics.linear_regression(times, steps).slope


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def wait_for_simulators(admin: Admin, count: int) -> None:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with suppress(ThrustError):
            status = admin.status()
            if status["device"] and len(status["simulators"]) == count:
                return
        time.sleep(0.01)
    raise SystemExit(f"the learner did not come to {count} simulators")


def train(*arguments: object, evaluate: Sequence[object] = ()) -> dict[str, Any]:
    """With `evaluate`, run `eval` on the last policy with those options too."""
    with tempfile.TemporaryDirectory() as directory:
        result = run("train", *arguments, "--run-dir", directory)
        evaluation = {"eval": run("eval", directory, *evaluate)} if evaluate else {}
        return result | evaluation | {"history": read_metrics(Path(directory))}


def train_with_separate_simulators(count: int, *arguments: object) -> dict[str, Any]:
    """Start a learner, and simulators that are given nothing but its address."""
    address, start = free_address(), time.perf_counter()
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(started("simulator", "--learner", address))
        result = run("learner", *arguments, "--listen", address, "--run-dir", directory)
    return result | {"wall_seconds": time.perf_counter() - start}


def train_in_group(*arguments: object) -> dict[str, Any]:
    """Start two learners with torchrun, and a simulator for each."""
    host, port = free_address().split(":")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", host]
    addresses = [f"{host}:{GROUP_PORT + rank}" for rank in (0, 1)]
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        for address in addresses:
            stack.enter_context(started("simulator", "--learner", address))
        learner = [
            "learner",
            *map(str, arguments),
            "--listen",
            addresses[0],
            "--run-dir",
            directory,
            "--json",
        ]
        variables = ["env", "GLOO_SOCKET_IFNAME=lo"]
        return _timed([*variables, sys.executable, *launcher, "--master-port", port, *COMMAND[1:], *learner])
