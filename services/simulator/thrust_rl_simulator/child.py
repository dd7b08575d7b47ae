"""A simulator as a child process. `process` is the other side.

It reads one line of JSON from its standard input, and stops when that pipe closes, so it never
outlives its parent. It writes how it has ended to its standard output, as one line of JSON.
"""

import atexit
import base64
import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from thrust_rl_core import importing, logs
from thrust_rl_core.errors import ThrustError
from thrust_rl_simulator.pulse import Phase, Pulse
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.stop_request import StopRequest, interrupt_main_thread

_dismissed = threading.Event()


def main() -> None:
    # The environment, and whatever it starts, must neither read our pipe nor write to our report.
    orders, report = os.fdopen(os.dup(0), encoding="utf-8"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    logs.ignore_lost_output()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    atexit.register(_end_group)  # before the environment registers anything, so that it runs last
    try:
        ending = {"reason": _obey(orders)}
    except KeyboardInterrupt:
        ending = {"kind": "EnvironmentFailure", "message": "its process was told to stop.", "trace": ""}
    except ThrustError as error:
        ending = {"kind": type(error).__name__, "message": str(error), "trace": getattr(error, "trace", "")}
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.write(report, b"\n" + json.dumps(ending).encode())  # in one piece, since the parent is watching


def _obey(orders: TextIO) -> str:
    order: dict[str, Any] = json.loads(orders.readline() or "null")
    if order is None:
        raise KeyboardInterrupt
    settings, pulse_file = Settings(**order["settings"]), Path(order["pulse"])
    with pulse_file.open("r+b") as file:
        pulse = Pulse(file.fileno())
    with suppress(OSError):  # so that nothing is left if the parent is killed
        pulse_file.unlink()
    threading.Thread(target=_stop_with_parent, args=[orders, settings.stop_seconds], daemon=True).start()
    threading.Thread(target=_tick, args=[pulse], daemon=True).start()

    stop = StopRequest(pulse)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop.on_signal)
    sys.path += [entry for entry in order["path"] if entry not in sys.path]
    logs.configure(order["log_level"])

    if order["objects"]:
        import pickle

        pulse.enter(Phase.BUILD)
        with importing.user_code("rebuilding what was defined in the notebook or script"):
            importing.provided.update(pickle.loads(base64.b64decode(order["objects"])))
        pulse.enter(Phase.OURS)
    if order["exam"]:
        from thrust_rl_simulator.evaluator import sit_exam

        return sit_exam(settings, pulse, order["exam"])

    from thrust_rl_simulator.simulator import simulate

    return simulate(settings, pulse, stop, order["predecessor"])


def _tick(pulse: Pulse) -> None:
    while True:
        pulse.tick()
        time.sleep(1.0)


def _stop_with_parent(orders: TextIO, seconds: float) -> None:
    while os.read(orders.fileno(), 4096):
        pass
    _dismissed.set()
    interrupt_main_thread()
    time.sleep(seconds)
    _end_group()  # the environment hangs


def _end_group() -> None:
    """Once the pipe has closed, end whatever the environment started, since the parent may be dead."""
    if not _dismissed.is_set():
        return
    with suppress(OSError):
        sys.stdout.flush()
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    main()
