"""A simulator as a child process.

It reads one line of JSON settings from its standard input, and stops when that pipe closes, so it
never outlives its parent. If it fails, it writes one line of JSON to its standard output.
"""

import json
import os
import signal
import sys
import threading
import time
from typing import TextIO

from thrust_rl_core import logs
from thrust_rl_core.errors import ThrustError
from thrust_rl_simulator.settings import Settings

STOP_SECONDS = 5.0
_dismissed = threading.Event()


def main() -> int:
    # The environment, and whatever it starts, must neither read our pipe nor write to our parent's output.
    orders, report = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        order = json.loads(orders.readline() or "null")
        if order is None:
            return 0
        threading.Thread(target=_stop_with_parent, args=[orders], daemon=True).start()
        sys.path += [entry for entry in order["path"] if entry not in sys.path]
        logs.configure(order["log_level"])

        from thrust_rl_simulator.simulator import simulate

        simulate(Settings(**order["settings"]))
    except KeyboardInterrupt:
        pass
    except ThrustError as error:
        trace = getattr(error, "trace", "")[-6000:]
        print(
            json.dumps({"message": str(error)[:2000], "exit_code": error.exit_code, "trace": trace}),
            file=report,
            flush=True,
        )
        return error.exit_code
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if _dismissed.is_set():
            _end_group()
    return 0


def _stop_with_parent(orders: TextIO) -> None:
    while os.read(orders.fileno(), 4096):
        pass
    _dismissed.set()
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)
    time.sleep(STOP_SECONDS)
    _end_group()  # the environment hangs


def _end_group() -> None:
    """End this process and whatever its environment started, since the parent may be dead."""
    sys.stdout.flush()
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    sys.exit(main())
