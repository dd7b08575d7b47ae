"""Running the real commands, as a user would."""

import json
import platform
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import Any

import psutil

from thrust_rl import Admin, ThrustError

COMMAND = [sys.executable, "-m", "thrust_rl"]


def machine() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "gymnasium", "grpcio"))
    return f"{psutil.cpu_count()} cores, Python {platform.python_version()}, {packages}"


def run(*arguments: object) -> dict[str, Any]:
    """Run a command to its end, and return its JSON with the time that the whole command took."""
    start = time.perf_counter()
    done = subprocess.run(
        [*COMMAND, *map(str, arguments), "--json"], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout) | {"wall_seconds": time.perf_counter() - start}


@contextmanager
def started(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def wait_for_simulators(admin: Admin, count: int) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(ThrustError):
            status = admin.status()
            if status["device"] and len(status["simulators"]) == count:
                return
        time.sleep(0.01)
    raise SystemExit(f"the learner did not come to {count} simulators")


def train(*arguments: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        return run("train", *arguments, "--run-dir", directory)


def train_with_separate_simulators(count: int, *arguments: object) -> dict[str, Any]:
    """Start a learner, and simulators that are given nothing but its address."""
    address, start = free_address(), time.perf_counter()
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(started("simulator", "--learner", address))
        result = run("learner", *arguments, "--listen", address, "--run-dir", directory)
    return result | {"wall_seconds": time.perf_counter() - start}
