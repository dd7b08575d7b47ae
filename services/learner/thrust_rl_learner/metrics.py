"""The run's history: a line of JSON each second."""

import json
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from thrust_rl_core import run_files
from thrust_rl_core.v1.policy_pb2 import EvaluationResult
from thrust_rl_learner.view import View

INTERVAL_SECONDS = 1.0


class MetricsLog:
    def __init__(self, directory: Path) -> None:
        self._path = directory / run_files.METRICS
        self._written_at = -math.inf
        self._place = (0, 0)
        self._evaluation: EvaluationResult | None = None

    def write_if_due(self, view: View) -> None:
        if time.monotonic() - self._written_at >= INTERVAL_SECONDS or view.evaluation is not self._evaluation:
            self.write(view)

    def write(self, view: View) -> None:
        """Append a row, unless nothing has happened since the last."""
        place = (view.totals.env_steps, view.totals.updates)
        evaluation = None if view.evaluation is self._evaluation else view.evaluation
        if (place == self._place and not evaluation) or view.generation is None:
            return
        self._written_at, self._place, self._evaluation = time.monotonic(), place, view.evaluation
        row = _row(view, evaluation) | {"time": time.time(), "generation": view.generation.number}
        with suppress(OSError), self._path.open("ab+") as file:  # a full disk stops no run
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # a crash cut the last row short
                    file.write(b"\n")
            file.write(json.dumps(row).encode() + b"\n")


def _row(view: View, evaluation: EvaluationResult | None) -> dict[str, Any]:
    row = vars(view.totals) | {
        "reward_per_step": view.reward_per_step,
        "policy_version": view.version,
        "learning_rate": view.learning_rate,
        **view.info,
    }
    for name, policy in view.policies.items():
        figures = policy.losses.figures() if policy.losses else {}
        if len(view.policies) == 1:
            row = row | figures | row  # a user's extras replace no counter
        else:
            own = {
                key: getattr(policy, key) for key in ("env_steps", "updates", "mean_return", "learning_rate")
            }
            row |= {f"{name}/{key}": value for key, value in (figures | own).items()}
    if evaluation:
        row |= {
            f"eval/{key}": getattr(evaluation, key)
            for key in ("mean_return", "std_return", "policy_version", "env_steps")
        }
    return row
