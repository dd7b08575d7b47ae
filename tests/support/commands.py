"""Running the real commands as real processes."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from support.warm_start import WarmProcess
from thrust_rl import Admin, ThrustError

SUPPORT = Path(__file__).parent
EXAMPLES = SUPPORT.parents[1] / "examples"
ENVS, TASKS, GAMES, HIDDEN = (str(SUPPORT / f"{name}.py") for name in ("envs", "tasks", "games", "hidden"))
QUIRKS, PLANTS = (str(SUPPORT / f"{name}.py") for name in ("quirks", "plants"))
GUESS = f"{PLANTS}:Guess"
DEADLINE = 120
COLD = ("-m", "thrust_rl")
PORTS, BLOCK, MOST_CLAIMS = range(10_000, 20_000), 4, 64
_next_ports, _claims = itertools.cycle(PORTS[::BLOCK]), []


def until(condition, what="the condition", seconds=DEADLINE, pause=0.02):
    """Wait for `condition` to give something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause)
    return value


def all_fall_silent():
    """Make a condition on statuses: each simulator has, at some time, sent nothing for over a second."""
    silent = set()

    def condition(status):
        silent.update(row["id"] for row in status["simulators"] if row["last_seen_seconds"] > 1.2)
        return all(row["id"] in silent for row in status["simulators"])

    return condition


def free_ports(count):
    """Reserve ports in a row, which stay free until a test listens on them, and through its restarts.

    They lie below those that the system hands out. Tests in other processes pass them over, since each
    is claimed by a UDP socket of the same number, which leaves it open to TCP.
    """
    for first in itertools.islice(_next_ports, len(PORTS) // BLOCK):
        with suppress(OSError), ExitStack() as claims:
            for port in range(first, first + count):
                claims.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            _claims.append(claims.pop_all())
            if len(_claims) > MOST_CLAIMS:
                _claims.pop(0).close()
            return list(range(first, first + count))
    raise AssertionError("no ports are free")


def free_address():
    return f"127.0.0.1:{free_ports(1)[0]}"


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Command:
    def __init__(self, arguments, cwd, variables=None, program=None):
        """Start `thrust-rl`, or in a new interpreter a `program`, such as `COLD`."""
        self._out, self._err = (tempfile.NamedTemporaryFile() for _ in range(2))  # noqa: SIM115
        arguments, variables = [*map(str, arguments)], os.environ | (variables or {})
        if program is None:
            self.process = WarmProcess(arguments, [self._out.name, self._err.name], cwd, variables)
            return
        self.process = subprocess.Popen(
            [sys.executable, *program, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._err,
            cwd=cwd,
            env=variables,
            start_new_session=True,
        )

    @property
    def stdout(self):
        return os.pread(self._out.fileno(), 1 << 24, 0).decode()

    @property
    def stderr(self):
        return os.pread(self._err.fileno(), 1 << 24, 0).decode()

    def wait(self, code=0):
        assert self.process.wait(DEADLINE) == code, self.stderr
        return self

    def json(self):
        return json.loads(self.wait().stdout)

    def error(self, code):
        """Return the error, which must be all that was printed, and short."""
        text = self.wait(code).stderr
        assert text.startswith("error: "), text
        assert len(text.splitlines()) <= 2, text
        assert not self.stdout
        return text

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def signal_all(self, number):
        """Signal the command and every process below it, as the loss or pause of a host would."""
        with suppress(psutil.NoSuchProcess):
            for process in [psutil.Process(self.process.pid), *self.descendants()]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

    def kill(self):
        if self.process.poll() is None:
            self.signal_all(signal.SIGKILL)
        self.process.wait()


class Shell:
    """Starts commands in a directory, and ends whichever of them are left."""

    def __init__(self, cwd):
        self.cwd, self._commands = cwd, []

    def __call__(self, *arguments, **options):
        self._commands.append(Command(arguments, self.cwd, **options))
        return self._commands[-1]

    def serve(self, *arguments, address=None, variables=None, tls=None):
        """Start `train` or `learner`, and wait until it answers."""
        address = address or free_address()
        command = self(*arguments, "--listen", address, "--json", variables=variables)
        return Served(self, command, address, (variables or {}).get("THRUST_RL_ADMIN_TOKEN"), tls)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for command in self._commands:
            command.kill()


class Served:
    def __init__(self, shell, command, address, token, tls):
        self.shell, self.command, self.address = shell, command, address
        self.admin = Admin(address, token=token, tls=tls)
        self.until(lambda status: True)

    def __call__(self, *arguments, **options):
        """Run a command against this learner."""
        return self.shell(*arguments, "--learner", self.address, **options)

    def until(self, condition):
        """Wait for a status that meets the condition, and return it."""

        def check():
            assert self.command.process.poll() is None, self.command.stderr
            with suppress(ThrustError):
                status = self.admin.status()
                return condition(status) and status

        return until(check, "a status")

    def trains_on(self, updates=3):
        start = self.admin.status()["updates"]
        return self.until(lambda status: status["updates"] >= start + updates)


ANY_PORT = ("--listen", "127.0.0.1:0")


def options(**settings):
    """Turn settings into `--set` options. Two underscores stand for a dot."""
    pairs = (("--set", f"{key.replace('__', '.')}={value}") for key, value in settings.items())
    return [word for pair in pairs for word in pair]
