"""A simulator as a child process. `process` is the other side.

It reads one line of JSON from its standard input, and stops when that pipe closes, so it never
outlives its parent. It writes each warning, and how it has ended, to its standard output as a line of JSON.
"""

import atexit
import base64
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, BinaryIO, TextIO

from thrust_rl_core import logs, secret_arguments
from thrust_rl_core.errors import EnvironmentFailure, ThrustError
from thrust_rl_core.user_code import findings, importing, signals
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.stop_request import StopRequest, interrupt_main_thread
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog

_pipe_closed = threading.Event()


def main() -> None:
    # The environment, and whatever it starts, must neither read our pipe nor write to our report.
    orders, report = os.fdopen(os.dup(0), encoding="utf-8"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    logs.ignore_lost_output()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    signals.restore_after_fork()
    if sys.platform == "win32":
        _enter_job()
    atexit.register(_end_group)  # before the environment registers anything, so that it runs last
    try:
        with findings.sent_to(lambda *warning: _report(report, {"warning": warning})):
            ending: dict[str, Any] = {"reason": _run(orders)}
    except KeyboardInterrupt:
        ending = {"message": "its process was told to stop.", "trace": ""}
    except EnvironmentFailure as error:
        ending = {"message": str(error), "trace": error.trace}
    except ThrustError as error:
        ending = {"message": str(error), "exit_code": error.exit_code}
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _report(report, ending)


def _report(descriptor: int, values: dict[str, Any]) -> None:
    os.write(descriptor, f"\n{json.dumps(values)}\n".encode())  # in one piece, since the parent is watching


def _run(orders: TextIO) -> str:
    order: dict[str, Any] = json.loads(orders.readline() or "null")
    if order is None:
        raise KeyboardInterrupt
    settings, watchdog_file = Settings(**order["settings"]), Path(order["watchdog"])
    with watchdog_file.open("r+b") as file:
        watchdog = Watchdog(file.fileno(), settings.step_timeout)
        _start_timer_outside(orders, file, settings.stop_seconds)
    with suppress(OSError):  # so that nothing is left if the parent is killed
        watchdog_file.unlink()
    threading.Thread(target=_stop_with_parent, args=[orders, watchdog, settings], daemon=True).start()
    threading.Thread(target=_tick, args=[watchdog], daemon=True).start()

    stop = StopRequest(watchdog)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop.on_signal)
    sys.path += [entry for entry in order["path"] if entry not in sys.path]
    logs.configure(order["log_level"])
    secret_arguments.known.update(order["secrets"])

    if order["objects"]:
        import pickle

        watchdog.enter(Phase.BUILD)
        with importing.user_code("rebuilding what was defined in the notebook or script"):
            importing.provided.update(pickle.loads(base64.b64decode(order["objects"])))
        watchdog.enter(Phase.OURS)
    try:
        if order["tasks"]:
            from thrust_rl_simulator.evaluation.workbench import serve

            return serve(settings, watchdog, order["tasks"])

        from thrust_rl_simulator.worker import simulate

        return simulate(settings, watchdog, stop, order["predecessor"])
    except EnvironmentFailure:
        if stop.was_raised:  # a solver has turned our interrupt into an error of its own
            raise KeyboardInterrupt from None
        raise


def _tick(watchdog: Watchdog) -> None:
    while True:
        watchdog.tick()
        time.sleep(1.0)


def _stop_with_parent(orders: TextIO, watchdog: Watchdog, settings: Settings) -> None:
    while os.read(orders.fileno(), 4096):
        pass
    _pipe_closed.set()
    seconds = watchdog.step_seconds + settings.stop_seconds
    interrupt_main_thread()
    time.sleep(seconds)
    _end_group()  # the environment hangs


def _start_timer_outside(orders: TextIO, watchdog: BinaryIO, seconds: float) -> None:
    """Have a shell end the group soon after the pipe closes. No thread can, while a step holds the GIL."""
    if _leads_group():
        wait = f'read -r _ <&3; read -r step <&1; sleep "$step"; sleep {math.ceil(seconds)}'
        script = f"trap '' INT TERM; exec 3<&0; ({wait}; kill -KILL 0) &"
        with suppress(OSError):
            subprocess.run(["sh", "-c", script], stdin=orders, stdout=watchdog, stderr=DEVNULL, check=False)


def _enter_job() -> None:
    """Have Windows end whatever this process starts, as soon as it ends itself, even by a crash."""
    import win32api
    import win32job

    job, kind = win32job.CreateJobObject(None, ""), win32job.JobObjectExtendedLimitInformation
    limits = win32job.QueryInformationJobObject(job, kind)
    limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
    win32job.SetInformationJobObject(job, kind, limits)
    win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
    job.Detach()  # so that only our end closes it


def _leads_group() -> bool:
    return hasattr(os, "killpg") and os.getpgrp() == os.getpid()


def _end_group() -> None:
    """Once the pipe has closed, end whatever the environment started, since the parent may be dead."""
    if not _pipe_closed.is_set():
        return
    with suppress(OSError):
        sys.stdout.flush()
    if _leads_group():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    main()
