"""Starting several simulator processes, and leaving none behind."""

import dataclasses
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from thrust_rl_core.errors import EnvironmentFailure, ThrustError, UsageError
from thrust_rl_simulator.settings import Settings

logger = logging.getLogger(__name__)

STOP_SECONDS = 5.0
# A simulator's matrices are small, and a thread pool in each of many processes only adds contention.
_DEFAULT_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "GRPC_VERBOSITY": "NONE"}


class _Child:
    def __init__(self, settings: Settings, log_level: int) -> None:
        self._report = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own, it does not get the terminal's Ctrl-C, and its children can be found.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "thrust_rl_simulator.child"],
            stdin=subprocess.PIPE,
            stdout=self._report,
            env=_DEFAULT_VARIABLES | dict(os.environ),
            start_new_session=True,
        )
        assert self.process.stdin
        self._orders = self.process.stdin
        order = {"settings": dataclasses.asdict(settings), "path": sys.path, "log_level": log_level}
        with suppress(OSError):  # it has died already, which `failure` will tell
            self._orders.write(json.dumps(order).encode() + b"\n")
            self._orders.flush()

    def failure(self) -> ThrustError | None:
        """Say what went wrong in a process that has ended."""
        code = self.process.returncode
        if code == 0:
            return None
        self._report.seek(0)
        try:
            report = json.loads(self._report.read().splitlines()[-1])
        except (ValueError, IndexError):
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            return ThrustError(
                f"a simulator process {how}. Check the environment, and the memory that it uses."
            )
        if report["exit_code"] == UsageError.exit_code:
            return UsageError(report["message"])
        return EnvironmentFailure(report["message"], report["trace"])

    def ask_to_stop(self) -> None:
        with suppress(OSError):
            self._orders.close()

    def reap(self, deadline: float) -> None:
        """Wait for it, and then end whatever is left of it and its children."""
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0, deadline - time.monotonic()))
        if hasattr(os, "killpg"):
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        self._report.close()


class SimulatorProcesses:
    def __init__(self, settings: Settings, count: int, log_level: int) -> None:
        self._children: list[_Child] = []
        self._failure: ThrustError | None = None
        self._any_succeeded = False
        try:
            for _ in range(count):
                self._children.append(_Child(settings, log_level))
        except BaseException:
            self.close()
            raise

    def running(self) -> bool:
        """Return whether any still runs. If every one has failed, raise the last failure."""
        for child in [child for child in self._children if child.process.poll() is not None]:
            failure = child.failure()
            self._children.remove(child)
            child.reap(0)
            self._any_succeeded |= failure is None
            is_news = str(failure) != str(self._failure) and not isinstance(failure, UsageError)
            if failure and self._children and is_news:
                logger.warning("a simulator has stopped, and the others go on: %s", failure)
            self._failure = failure or self._failure
        if not self._children and self._failure and not self._any_succeeded:
            raise self._failure
        return bool(self._children)

    def close(self) -> None:
        for child in self._children:
            child.ask_to_stop()
        deadline = time.monotonic() + STOP_SECONDS
        while self._children:
            self._children.pop().reap(deadline)
