"""Following a run through its learner's restarts."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from thrust_rl.admin import Admin
from thrust_rl.messages import Json
from thrust_rl_core import run_files
from thrust_rl_core.errors import ThrustError, Unreachable


def follow(
    admin: Admin, interval: float, patience: float, with_curve: bool
) -> Iterator[tuple[Json, float | None]]:
    """Yield a status in each interval until the run is finished, with its age if the learner is away."""
    status, seen_at = admin.status(with_curve), time.monotonic()
    yield status, None
    while not status["finished"]:
        time.sleep(interval)
        try:
            status, seen_at, age = admin.status(with_curve), time.monotonic(), None
        except Unreachable:
            status = status | _result_on_disk(status)
            age = None if status["finished"] else time.monotonic() - seen_at
            if age is not None and age > patience:
                raise
        yield status, age


def _result_on_disk(status: Json) -> Json:
    """A learner may exit between two questions. Its run directory says how it ended, if that is here."""
    with suppress(ThrustError):
        record = run_files.read_record(Path(status["run_dir"]))
        if record.run_id == status["run_id"] and record.finished:
            result = dict(record.finished["result"])
            return {"finished": result.pop("reason"), **result}
    return {}
