"""What training writes to the run directory and reads back. In a group, the leader does it for all."""

import logging
import os
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from thrust_rl_core import run_files
from thrust_rl_core.archive import malformed_as_error
from thrust_rl_core.errors import FormatError, ThrustError, UsageError
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.group_pb2 import Evaluated, StepHistory
from thrust_rl_learner.messages.view import View
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.storage.best_policy import BestPolicy
from thrust_rl_learner.storage.checkpoints import Checkpoint, CheckpointStore
from thrust_rl_learner.storage.metrics import MetricsLog
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.steps.kept_steps import History, Position, read_history
from thrust_rl_learner.storage.steps.step_keeper import StepKeeper

Found = tuple[Path, Checkpoint]
MOST_CHANGES = 100
logger = logging.getLogger(__name__)


class RunWriter:
    """Writes checkpoints, metrics and the best policy, and reads checkpoints back.

    Checkpoints are written on a background thread, so training pauses only to copy the weights.
    """

    def __init__(
        self, run: Run, group: Group, on_metrics: Callable[[dict[str, Any]], None] | None = None
    ) -> None:
        self._run = run
        self._group = group
        self._store = CheckpointStore(run)
        self._best = BestPolicy(run)
        self._metrics = MetricsLog(run, on_metrics)
        self.steps = StepKeeper(run) if group.leads else None
        self._thread = ThreadPoolExecutor(1, "thrust-rl-checkpoints")
        self._writing: Future[Path] | None = None
        self._due_at = self._run.clock() + run.config.checkpoint.interval
        self._saved_progress: object = None

    def save_soon(self) -> None:
        """Write the next automatic checkpoint without waiting for its time."""
        self._due_at = 0.0

    def write_due(self, view: View, checkpoint: Callable[[], Checkpoint], save_early: bool = False) -> None:
        """Write the metrics and an automatic checkpoint, if their time has come."""
        if not (self._group.leads and view.generation):
            return
        self._best.consider(view)
        self._metrics.write_if_due(view)
        if self.steps:
            self.steps.write_due()
        is_due = save_early or self._run.clock() >= self._due_at
        if not (is_due and view.totals.env_steps) or (self._writing and not self._writing.done()):
            return
        self._due_at = self._run.clock() + self._run.config.checkpoint.interval
        rates = [policy.learning_rate for policy in view.policies.values()]
        progress = (view.generation.number, view.totals.updates, view.totals.env_steps, rates, view.version)
        if progress != self._saved_progress:
            self._saved_progress = progress
            self._start_saving(checkpoint).add_done_callback(self._warn_of_failed_save)

    def note_evaluation(self, snapshots: Collection[Snapshot], outcome: Evaluated) -> None:
        if self._group.leads:
            self._best.consider_evaluated(snapshots, outcome)
            self._thread.submit(_warn_of_failure, self._best.write)

    def note_change(self, change: dict[str, Any], forget_best: bool) -> None:
        """Record a change of the environment, and on request let the next score pick the best policy."""
        if not self._group.leads:
            return
        if forget_best:
            self._thread.submit(_warn_of_failure, self._best.set_aside(change["env_steps"]))

        def write() -> None:
            record = self._run.record
            changes = [*record.changes, change][-MOST_CHANGES:]
            self._run.change(changes=changes, best=None if forget_best else record.best)

        self._thread.submit(_warn_of_failure, write)

    def save(self, checkpoint: Callable[[], Checkpoint], name: str, asked_by: int) -> Future[Path] | None:
        """Save in the background. If another learner than the leader was asked, all wait for the answer."""
        if asked_by == 0:
            return self._start_saving(checkpoint, name) if self._group.leads else None
        saved = Future[Path]()
        saved.set_result(self._path_from_leader(lambda: self._start_saving(checkpoint, name).result()))
        return saved

    def save_last(self, view: View, checkpoint: Callable[[], Checkpoint], together: bool) -> Path | None:
        """Save at the end. With `together`, all learners wait for it."""

        def save() -> Path:
            self._best.consider_last(view)
            self._metrics.write(view)
            return self._start_saving(checkpoint).result()

        if together:
            return self._path_from_leader(save)
        return save() if self._group.leads else None

    def to_resume(self) -> Found:
        return self._read_for_all(self._store.to_resume, goes_on=True)

    def to_load(self, name: str) -> Found:
        def read() -> Found:
            self._wait()
            path = self._store.find(name)
            try:
                return path, Checkpoint.read(path)
            except (FormatError, OSError, MemoryError) as error:
                raise cannot_load(path, error) from error

        return self._read_for_all(read, goes_on=False)

    def note_loaded(self, path: Path, generation: int) -> None:
        def remember() -> Path:
            self._store.remember(path.relative_to(self._run.path).as_posix(), generation=generation)
            return path

        self._path_from_leader(remember)
        if not self._group.leads:
            self._run.change(generation=generation)

    def read_initial_policy(self, source: str) -> bytes:
        """Read the file that a new run starts from."""

        def read() -> bytes:
            try:
                return run_files.file_of(Path(source).expanduser()).read_bytes()
            except (ThrustError, OSError) as error:
                raise UsageError(f"cannot start from {source}: {error}") from error

        return self._group.from_leader(read)

    def close(self) -> None:
        if self.steps:
            self.steps.close()
        self._thread.shutdown()

    def _start_saving(self, checkpoint: Callable[[], Checkpoint], name: str | None = None) -> Future[Path]:
        if self.steps:  # so that every step which a checkpoint counts has been kept
            self.steps.write()
        self._wait()  # so that there is never more than one copy in memory
        self._writing = self._thread.submit(self._write, checkpoint(), name)
        return self._writing

    def _wait(self) -> None:
        if self._writing:
            wait([self._writing])

    def _write(self, checkpoint: Checkpoint, name: str | None) -> Path:
        if self.steps:
            self.steps.sync()
        path = self._store.save(checkpoint, name)
        _warn_of_failure(self._best.write)
        return path

    def _warn_of_failed_save(self, writing: Future[Path]) -> None:
        if error := writing.exception():
            self._saved_progress = None
            logger.warning("%s Training goes on.", error)

    def _with_steps(self, checkpoint: Checkpoint, goes_on: bool) -> Checkpoint:
        """Add the kept steps that a checkpoint's replays are made of. Another run's has none here."""
        policies = dict(checkpoint.policies)
        for name, saved in policies.items():
            if not (replay := saved.counts.get("replay")):
                continue
            history = History([], [], Position())
            with malformed_as_error():
                position, steps = Position(*map(int, replay["position"])), int(replay["steps"])
            if self._group.leads and checkpoint.run_id == self._run.record.run_id:
                history = read_history(self._run.path, name, position, steps, goes_on)
            if self._group.size > 1:
                ours = StepHistory(before=history.before, after=history.after).SerializeToString()
                shared = StepHistory.FromString(self._group.broadcast(ours))
                history = History([*shared.before], [*shared.after], history.end)
            policies[name] = replace(saved, history=history)
        return replace(checkpoint, policies=policies)

    def _path_from_leader(self, function: Callable[[], Path]) -> Path:
        return Path(os.fsdecode(self._group.from_leader(lambda: os.fsencode(function()))))

    def _read_for_all(self, read: Callable[[], Found], goes_on: bool) -> Found:
        """Have the leader read a checkpoint, and give it to every learner."""
        read_once = cache(read)
        path = self._path_from_leader(lambda: read_once()[0])
        own = read_once()[1] if self._group.leads else None
        data = self._group.broadcast(own.pack() if own and self._group.size > 1 else b"")
        return path, self._with_steps(own or Checkpoint.parse(data), goes_on)


def _warn_of_failure(write: Callable[[], None]) -> None:
    try:
        write()
    except (ThrustError, OSError) as error:
        logger.warning("%s", error)


def cannot_load(path: Path, error: BaseException) -> FormatError:
    return FormatError(f"cannot load {path}: {error}", "The run goes on as it was.")
