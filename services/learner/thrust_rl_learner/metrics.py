"""The run's history: a line of JSON each second."""

import json
import math
import os
import time
from contextlib import suppress
from pathlib import Path

from thrust_rl_core import run_files
from thrust_rl_learner.view import View

INTERVAL_SECONDS = 1.0


class MetricsLog:
    def __init__(self, directory: Path) -> None:
        self._path = directory / run_files.METRICS
        self._written_at = -math.inf
        self._place = (0, 0)

    def write_if_due(self, view: View) -> None:
        if time.monotonic() - self._written_at >= INTERVAL_SECONDS:
            self.write(view)

    def write(self, view: View) -> None:
        """Append a row, unless nothing has happened since the last."""
        place = (view.totals.env_steps, view.totals.updates)
        if place == self._place or view.generation is None:
            return
        self._written_at, self._place = time.monotonic(), place
        row = vars(view.totals) | {
            "time": time.time(),
            "generation": view.generation.number,
            "policy_version": view.version,
            "learning_rate": view.learning_rate,
        }
        if view.losses:
            row |= vars(view.losses) | view.losses.extras
            del row["extras"]
        with suppress(OSError), self._path.open("ab+") as file:  # a full disk stops no run
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # a crash cut the last row short
                    file.write(b"\n")
            file.write(json.dumps(row).encode() + b"\n")
