"""Logs as a command prints them."""

import io
import logging
import os
import sys
from contextlib import suppress
from typing import Any

from thrust_rl_core.errors import printable_lines

_PACKAGES = ("thrust_rl", "thrust_rl_core", "thrust_rl_learner", "thrust_rl_simulator")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        try:
            # Looked up each time, since a progress bar stands in for it while it is shown.
            sys.stderr.write(f"{prefix}{printable_lines(self.format(record))}\n")
            sys.stderr.flush()
        except OSError:
            self.handleError(record)


class _LossyFile(io.FileIO):
    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data) or len(data)
        return len(data)


def open_closed_streams() -> None:
    """Put the null device in place of a closed standard stream, whose number the next file would take."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
        if descriptor:
            setattr(sys, "stdout" if descriptor == 1 else "stderr", os.fdopen(descriptor, "w", closefd=False))
    os.close(descriptor)


def ignore_lost_output() -> None:
    """Make printing succeed even when the terminal or the pipe has gone, or the log's disk is full."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        file = io.BufferedWriter(_LossyFile(stream.fileno(), "w", closefd=False))
        setattr(sys, name, io.TextIOWrapper(file, stream.encoding, stream.errors, line_buffering=True))


def configure(level: int) -> None:
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_Handler()], False
        logger.setLevel(level)
