"""The run's history, as lines of JSON and as TensorBoard's events."""

import json
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from thrust_rl_core import run_files
from thrust_rl_core.v1.policy_pb2 import EvaluationResult
from thrust_rl_learner.messages.view import Totals, View
from thrust_rl_learner.storage.metrics_file import find_row
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.tensorboard import EventFile

# The time between two rows is a share of the run's age, within these, so that a short run has a curve too.
SHORTEST_INTERVAL, LONGEST_INTERVAL, SHARE_OF_AGE = 0.1, 1.0, 0.05


class MetricsLog:
    """Appends rows to `metrics.jsonl` and to TensorBoard. A full disk costs rows, and stops no run."""

    def __init__(self, run: Run, on_metrics: Callable[[dict[str, Any]], None] | None = None) -> None:
        self._run, self._on_metrics = run, on_metrics
        self._written_at = -math.inf
        self._last = Totals()
        self._evaluation: EvaluationResult | None = None
        self._generation: int | None = None
        self._events: EventFile

    def write_if_due(self, view: View) -> None:
        interval = min(max(SHARE_OF_AGE * view.totals.seconds, SHORTEST_INTERVAL), LONGEST_INTERVAL)
        if self._run.clock() - self._written_at >= interval or view.evaluation is not self._evaluation:
            self.write(view)

    def write(self, view: View) -> None:
        """Append a row, unless nothing has happened since the last."""
        generation, totals = view.generation, view.totals
        if generation is None:
            return
        if generation.number != self._generation:
            self._generation, self._last = generation.number, generation.first_totals
            self._begin(generation.number, generation.first_totals)
        last, evaluation = self._last, None if view.evaluation is self._evaluation else view.evaluation
        if (totals.env_steps, totals.updates) == (last.env_steps, last.updates) and not evaluation:
            return
        self._written_at, self._last, self._evaluation = self._run.clock(), totals, view.evaluation
        seconds = totals.seconds - last.seconds
        rate = (totals.env_steps - last.env_steps) / seconds if seconds >= SHORTEST_INTERVAL / 2 else None
        row = _row(view, evaluation)
        row.update(steps_per_second=rate, time=time.time(), generation=generation.number)
        if self._on_metrics:
            self._on_metrics(row)
        with suppress(OSError):
            with _appending(self._run.path / run_files.METRICS) as file:
                file.write(json.dumps(row).encode() + b"\n")
            self._events.write(self._run.path / run_files.EVENTS, row)

    def _begin(self, generation: int, first: Totals) -> None:
        """Move the rows beyond the checkpoint that the run goes on from to a file of their own."""
        self._events, directory = EventFile(generation, first.env_steps), self._run.path
        with suppress(OSError), (directory / run_files.METRICS).open("rb+") as file:
            end = find_row(
                file, lambda row: row["env_steps"] > first.env_steps or row.get("updates", 0) > first.updates
            )
            if end < file.seek(0, os.SEEK_END):
                file.seek(end)
                with _appending(directory / run_files.ROLLED_BACK) as rolled_back:
                    shutil.copyfileobj(file, rolled_back)
                file.truncate(end)
            # TensorBoard forgets all from the first step on, so the rows of that step are written again.
            file.seek(find_row(file, lambda row: row["env_steps"] >= first.env_steps))
            for row in filter(None, map(run_files.parse_metrics_row, file)):
                self._events.write(directory / run_files.EVENTS, row)


@contextmanager
def _appending(path: Path) -> Iterator[BinaryIO]:
    with path.open("ab+") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # a crash cut the last row short
                file.write(b"\n")
        yield file


def _row(view: View, evaluation: EvaluationResult | None) -> dict[str, Any]:
    row = vars(view.totals) | {"reward_per_step": view.reward_per_step, "policy_version": view.version}
    row |= {"learning_rate": view.learning_rate, **view.info}
    row |= {f"env/{key}": value for key, value in view.env_changes.items()}
    for name, policy in view.policies.items():
        figures = policy.losses.figures() if policy.losses else {}
        if len(view.policies) == 1:
            row = row | figures | row  # a user's extras replace no counter
        else:
            own = {key: vars(policy)[key] for key in ("env_steps", "updates", "mean_return", "learning_rate")}
            row |= {f"{name}/{key}": value for key, value in (figures | own).items()}
    if evaluation:
        keys = ("mean_return", "std_return", "episodes", "policy_version", "env_steps")
        row |= {f"eval/{key}": getattr(evaluation, key) for key in keys}
    return row
