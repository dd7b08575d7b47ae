"""Writing checkpoints in the background, on request and on a timer."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from thrust_rl_core.errors import ThrustError
from thrust_rl_learner.best import BestPolicy
from thrust_rl_learner.checkpoints import Checkpoint, CheckpointStore
from thrust_rl_learner.training import Training

logger = logging.getLogger(__name__)


class Saver:
    """Training waits only while its networks are copied."""

    def __init__(self, store: CheckpointStore, best: BestPolicy, interval: float) -> None:
        self._store, self._best, self._interval = store, best, interval
        self._writer = ThreadPoolExecutor(1, "thrust-rl-checkpoints")
        self._writing: Future[Path] | None = None
        self._due_at = time.monotonic() + interval
        self._saved_at: object = None

    def save(self, training: Training, name: str | None = None) -> Future[Path]:
        self.wait()  # so that there is never more than one copy in memory
        self._writing = self._writer.submit(self._write, training.checkpoint(), name)
        return self._writing

    def save_if_due(self, training: Training, early: bool = False) -> None:
        if (time.monotonic() < self._due_at and not early) or (self._writing and not self._writing.done()):
            return
        self._due_at = time.monotonic() + self._interval
        rates = [policy.algorithm.learning_rate for policy in training.policies.values()]
        place = (training.generation.number, training.tally.updates, training.tally.env_steps, rates)
        if training.tally.env_steps and place != self._saved_at:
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
