"""Starts `thrust-rl` by forking a process that has its imports behind it.

Imports are most of what a short command costs. The command still has a process and a session of its own.
"""

import atexit
import multiprocessing
import os
import secrets
import signal
import subprocess
import sys
import threading
from functools import cache
from multiprocessing import forkserver
from unittest import mock

PRELOADED = [
    *("thrust_rl.cli", "thrust_rl.api.train", "thrust_rl.api.evaluate", "thrust_rl.api.check"),
    *("thrust_rl.algorithms", "thrust_rl_simulator.worker"),
]


@cache
def _context():
    from thrust_rl.cli import _DEFAULT_VARIABLES

    forkserver.set_forkserver_preload(PRELOADED)
    with mock.patch.dict(os.environ, _DEFAULT_VARIABLES):  # as the command sets them before its imports
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


class WarmProcess:
    """The part of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, output_files, cwd, variables):
        self._process = _context().Process(target=_run, args=[arguments, output_files, cwd, variables])
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("thrust-rl", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, output_files, cwd, variables):
    import numpy as np

    from thrust_rl.cli import main
    from thrust_rl_learner.server import auth

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, file in enumerate(output_files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND), descriptor)
    multiprocessing.set_start_method(None, force=True)
    np.random.seed()  # these two were drawn on import
    auth._OWN.update({role: secrets.token_hex(32) for role in auth._OWN})
    sys.argv[1:], sys.path[0] = arguments, str(cwd)
    try:
        main()
    finally:
        threading._shutdown()
        atexit._run_exitfuncs()
