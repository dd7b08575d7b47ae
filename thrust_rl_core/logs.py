"""Logs as a command prints them."""

import logging
import sys

_PACKAGES = ("thrust_rl", "thrust_rl_core", "thrust_rl_learner", "thrust_rl_simulator")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        try:
            # Looked up each time, since a progress bar stands in for it while it is shown.
            sys.stderr.write(f"{prefix}{self.format(record)}\n")
            sys.stderr.flush()
        except OSError:
            self.handleError(record)


def configure(level: int) -> None:
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_Handler()], False
        logger.setLevel(level)
