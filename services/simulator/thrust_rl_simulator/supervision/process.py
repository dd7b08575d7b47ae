"""One simulator process, as its parent sees it. `child` is the other side."""

import base64
import dataclasses
import json
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from thrust_rl_core import secret_arguments
from thrust_rl_core.errors import EnvironmentFailure, ThrustError, UsageError
from thrust_rl_core.user_code import findings, importing
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.output_log import OutputLog
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog

REBUILD_DUE = "rebuild due"
# A simulator's matrices are small, and a thread pool in each of many processes only adds contention.
_DEFAULT_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "GRPC_VERBOSITY": "NONE"}
_LIMITS = {
    each: f"{each.name.lower()}_timeout" for each in (Phase.BUILD, Phase.RESET, Phase.STEP, Phase.CLOSE)
}
_LONGEST_TICK_SECONDS = 1.0
_EXIT_SECONDS = 1.0
FROZEN_SECONDS = 20.0
PROVEN_SECONDS = 60.0
LENIENCY = 30


class SimulatorProcess:
    """Starts a simulator as a child process, and notices when it ends, crashes or hangs."""

    def __init__(
        self,
        settings: Settings,
        log_level: int,
        predecessor: str = "",
        output: OutputLog | None = None,
        tasks: socket.socket | None = None,
        is_lenient: bool = False,
    ) -> None:
        """Start it, to step or to serve `tasks`. `predecessor` says how the one before failed.

        Without an `output`, it prints where this process does. If it `is_lenient`, calls may take longer than
        their timeouts, so that they can be measured.
        """
        self._output, self._leniency = output, LENIENCY * is_lenient
        self._partial_line = b""  # of its report
        self._ending: dict[str, Any] | None = None
        self._settings, objects = settings, packed(settings.code)
        writing, self._report_name = tempfile.mkstemp(prefix="thrust-rl-")
        self._report = Path(self._report_name).open("rb")  # noqa: SIM115
        with suppress(OSError):  # so that nothing is left if we are killed
            Path(self._report_name).unlink()
        descriptor, name = tempfile.mkstemp(prefix="thrust-rl-")
        self._watchdog, self._watchdog_file = Watchdog(descriptor), Path(name)
        os.close(descriptor)
        self._reading, self._polled_at = self._watchdog.read(), time.monotonic()
        self._call_seconds = self._stepping_seconds = self._still_seconds = 0.0
        # In a session of its own, it does not get the terminal's Ctrl-C, and its children can be found.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "thrust_rl_simulator.child"],
            stdin=subprocess.PIPE,
            stdout=writing,
            stderr=output.begin() if output else None,
            env=_DEFAULT_VARIABLES | dict(os.environ),
            start_new_session=True,
            pass_fds=[tasks.fileno()] if tasks and os.name == "posix" else (),
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same, on Windows
        )
        os.close(writing)
        assert self._process.stdin
        self._orders = self._process.stdin
        order = {
            "settings": dataclasses.asdict(settings),
            "path": sys.path,
            "log_level": log_level,
            "watchdog": name,
            "predecessor": predecessor,
            "tasks": tasks and _shared(tasks, self._process.pid),
            "objects": objects,
            "secrets": secret_arguments.known,
        }
        with suppress(OSError):  # it has died already, which `poll` will tell
            self._orders.write(json.dumps(order).encode() + b"\n")
            self._orders.flush()

    @property
    def proven(self) -> bool:
        """Whether its environment has shown that it can work: for an episode, or for a minute of steps."""
        return self._reading.proven or self._stepping_seconds >= PROVEN_SECONDS

    @property
    def stop_seconds(self) -> float:
        return self._watchdog.step_seconds + self._settings.stop_seconds

    def poll(self) -> str | ThrustError | None:
        """Return None while all is well, and then how it has ended or hung."""
        ending = self._poll()
        if self._output:
            self._output.tend()
            if isinstance(ending, EnvironmentFailure):
                ending.trace = self._output.quote() + ending.trace
        return ending

    def _poll(self) -> str | ThrustError | None:
        code, now = self._process.poll(), time.monotonic()
        before, self._reading = self._reading, self._watchdog.read()
        # A longer gap means that we were suspended too, which is no fault of the environment's.
        elapsed, self._polled_at = min(now - self._polled_at, _LONGEST_TICK_SECONDS), now
        if reported := self._reported():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            return reported
        if code is not None:
            return _crash(code)
        if self._reading.calls == before.calls:
            self._call_seconds += elapsed
        else:
            self._stepping_seconds += self._call_seconds + elapsed if before.phase == Phase.STEP else 0
            self._call_seconds = 0.0
        self._still_seconds = self._still_seconds + elapsed if self._reading == before else 0.0
        if self._reading.phase == Phase.OURS and self._still_seconds > FROZEN_SECONDS:
            return EnvironmentFailure(f"the simulator's process was frozen for {FROZEN_SECONDS:g} s.")
        setting = _LIMITS.get(self._reading.phase)
        limit = getattr(self._settings, setting) if setting else math.inf
        usual = self._watchdog.step_seconds if self._reading.phase == Phase.STEP else limit
        if setting and self._call_seconds > (limit := max(limit, self._leniency * usual)):
            call = self._reading.phase.name.lower()
            hang = f"the environment's {call} hung for over {limit:g} s. If it needs longer, raise {setting}."
            return EnvironmentFailure(hang)
        return None

    def ask_to_stop(self) -> None:
        with suppress(OSError):
            self._orders.close()

    def reap(self, deadline: float = 0.0) -> None:
        """Wait for it until `deadline`, and then end whatever is left of it and its children."""
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))
        self._read_report()
        if deadline and not self._ending and self._watchdog.read().phase == Phase.CLOSE:
            remedy = "What it saves there may be lost. If it needs longer, raise close_timeout."
            findings.warn("the environment's close did not finish", remedy)
        if hasattr(os, "killpg"):  # on Windows, the child's job ends them with it
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._report.close()
        self._watchdog.close()
        for file in (self._watchdog_file, Path(self._report_name)):
            with suppress(OSError):
                file.unlink()

    def _read_report(self) -> None:
        """Take the whole lines that are new: pass on each warning, and keep the ending."""
        *lines, self._partial_line = (self._partial_line + self._report.read()).split(b"\n")
        for line in lines:
            with suppress(ValueError, TypeError):
                if "warning" in (values := json.loads(line)):
                    findings.warn(*values["warning"])
                else:
                    self._ending = values

    def _reported(self) -> str | ThrustError | None:
        self._read_report()
        if (report := self._ending) is None:
            return None
        if "reason" in report:
            return str(report["reason"])
        if "trace" in report:
            return EnvironmentFailure(report["message"], trace=report["trace"])
        return (UsageError if report["exit_code"] == UsageError.exit_code else ThrustError)(report["message"])


def _shared(channel: socket.socket, pid: int) -> int | str:
    if sys.platform == "win32":
        return base64.b64encode(channel.share(pid)).decode()
    return channel.fileno()


def packed(names: list[str]) -> str:
    """Pack the objects that cannot be imported. They go down a pipe to our own child, and nowhere else."""
    if not (objects := {name: importing.provided[name] for name in names if name in importing.provided}):
        return ""
    import cloudpickle

    try:
        return base64.b64encode(cloudpickle.dumps(objects)).decode()
    except Exception as error:
        raise UsageError(
            f"{', '.join(objects)} cannot be handed to another process: {error}",
            "Create such things inside its constructor, or use simulators=0.",
        ) from error


def _crash(code: int) -> EnvironmentFailure:
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    remedy = "Check the environment, and the memory that it uses."
    return EnvironmentFailure(f"the simulator's process {how}", remedy)
