"""What training writes to the run directory and reads back. In a group, the leader does it for all."""

import logging
import os
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from thrust_rl_core import run_files
from thrust_rl_core.errors import FormatError, ThrustError, UsageError
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.policy_pb2 import EvaluationResult
from thrust_rl_learner.messages.view import Totals, View
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.storage.best_policy import BestPolicy
from thrust_rl_learner.storage.checkpoints import Checkpoint, CheckpointStore
from thrust_rl_learner.storage.metrics import MetricsLog
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.training.state import InitialPolicy, TrainingState

MOST_CHANGES = 100
logger = logging.getLogger(__name__)


class CheckpointWriter:
    """Training waits only while its networks are copied."""

    def __init__(self, store: CheckpointStore, best: BestPolicy, interval: float) -> None:
        self._store, self._best, self._interval = store, best, interval
        self._writer = ThreadPoolExecutor(1, "thrust-rl-checkpoints")
        self._writing: Future[Path] | None = None
        self._due_at = time.monotonic() + interval
        self._saved_at: object = None

    def save(self, training: TrainingState, name: str | None = None) -> Future[Path]:
        self.wait()  # so that there is never more than one copy in memory
        self._writing = self._writer.submit(self._write, training.checkpoint(), name)
        return self._writing

    def save_if_due(self, training: TrainingState, early: bool = False) -> None:
        if (time.monotonic() < self._due_at and not early) or (self._writing and not self._writing.done()):
            return
        self._due_at = time.monotonic() + self._interval
        rates = [policy.algorithm.learning_rate for policy in training.policies.values()]
        place = (training.generation.number, training.counters.updates, training.counters.env_steps, rates)
        if training.counters.env_steps and place != self._saved_at:
            self._saved_at = place
            self.save(training).add_done_callback(self._warn_of_failure)

    def save_best(self) -> None:
        self.write_later(self._best.write)

    def write_later(self, write: Callable[[], None]) -> None:
        """Write something small after what is being written now. A failure is only logged."""
        self._writer.submit(_warning_of_failure, write)

    def wait(self) -> None:
        if self._writing:
            wait([self._writing])

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, checkpoint: Checkpoint, name: str | None) -> Path:
        path = self._store.save(checkpoint, name)
        _warning_of_failure(self._best.write)
        return path

    def _warn_of_failure(self, writing: Future[Path]) -> None:
        if error := writing.exception():
            self._saved_at = None
            logger.warning("%s Training goes on.", error)


def _warning_of_failure(write: Callable[[], None]) -> None:
    try:
        write()
    except ThrustError as error:
        logger.warning("%s", error)


class RunWriter:
    def __init__(self, run: Run, group: Group) -> None:
        self._run, self._group = run, group
        self._store, self._best = CheckpointStore(run), BestPolicy(run)
        self._checkpoints = CheckpointWriter(self._store, self._best, run.config.checkpoint.interval)
        self._metrics = MetricsLog(run)

    def totals_to_resume(self) -> Totals:
        return self._store.totals_to_resume() if self._group.leads else Totals()

    def note(self, training: TrainingState, view: View) -> None:
        """Write whatever is due."""
        if self._group.leads:
            self._best.consider(view)
            self._metrics.write_if_due(view)
            self._checkpoints.save_if_due(training)

    def save_soon(self, training: TrainingState) -> None:
        if self._group.leads:
            self._checkpoints.save_if_due(training, early=True)

    def note_evaluation(self, snapshots: Collection[Snapshot], result: EvaluationResult) -> None:
        if self._group.leads:
            self._best.consider_evaluated(snapshots, result)
            self._checkpoints.save_best()

    def note_change(self, what: str, training: TrainingState, forget_best: bool) -> None:
        """Record that the environment has changed, and on request let the next score pick the best policy."""
        if not self._group.leads:
            return
        change = {
            "what": what,
            "generation": training.generation.number,
            "env_steps": training.counters.env_steps,
        }
        if forget_best:
            self._best.forget_scores()

        def write() -> None:
            record = self._run.record
            changes = [*record.changes, change][-MOST_CHANGES:]
            self._run.change(changes=changes, best=None if forget_best else record.best)

        self._checkpoints.write_later(write)

    def save(self, training: TrainingState, name: str, asked_by: int) -> Future[Path] | Path | None:
        """Save in the background, unless another learner than the leader waits for the answer."""
        if asked_by == 0:
            return self._checkpoints.save(training, name) if self._group.leads else None
        return self._path_from_leader(lambda: self._checkpoints.save(training, name).result())

    def save_last(self, training: TrainingState, view: View, together: bool) -> Path | None:
        """Save at the end. With `together`, all learners wait for it."""

        def save() -> Path:
            self._best.consider(view)
            self._best.consider_unevaluated()
            self._metrics.write(view)
            return self._checkpoints.save(training).result()

        if together:
            return self._path_from_leader(save)
        return save() if self._group.leads else None

    def to_resume(self) -> tuple[Path, Checkpoint]:
        return self._checkpoint_from_leader(self._store.to_resume)

    def to_load(self, name: str) -> tuple[Path, Checkpoint]:
        def read() -> tuple[Path, Checkpoint]:
            self._checkpoints.wait()
            path = self._store.find(name)
            try:
                return path, Checkpoint.read(path)
            except (FormatError, OSError, MemoryError) as error:
                raise cannot_load(path, error) from error

        return self._checkpoint_from_leader(read)

    def note_loaded(self, path: Path, generation: int) -> None:
        def remember() -> Path:
            self._store.remember(path.relative_to(self._run.path).as_posix(), generation=generation)
            return path

        self._path_from_leader(remember)
        if not self._group.leads:
            self._run.change(generation=generation)

    def initial_policy(self) -> InitialPolicy | None:
        """Read the policy that a new run starts from."""
        if not (source := self._run.config.init_from):
            return None

        def read() -> bytes:
            try:
                return run_files.file_of(Path(source).expanduser()).read_bytes()
            except (ThrustError, OSError) as error:
                raise UsageError(f"cannot start from {source}: {error}") from error

        return InitialPolicy(source, self._group.from_leader(read))

    def close(self) -> None:
        self._checkpoints.close()

    def _path_from_leader(self, function: Callable[[], Path]) -> Path:
        return Path(os.fsdecode(self._group.from_leader(lambda: os.fsencode(function()))))

    def _checkpoint_from_leader(self, read: Callable[[], tuple[Path, Checkpoint]]) -> tuple[Path, Checkpoint]:
        found: list[Checkpoint] = []

        def read_and_keep() -> Path:
            path, checkpoint = read()
            found.append(checkpoint)
            return path

        path = self._path_from_leader(read_and_keep)
        data = self._group.broadcast(found[0].pack() if found and self._group.size > 1 else b"")
        return path, found[0] if found else Checkpoint.parse(data)


def cannot_load(path: Path, error: BaseException) -> FormatError:
    return FormatError(f"cannot load {path}: {error}. The run goes on as it was.")
