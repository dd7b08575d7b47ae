"""The training thread's loop, and the controls that run between its updates."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thrust_rl_core.archive import malformed_as_error
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, ThrustError, UsageError, printable
from thrust_rl_core.spaces import Spaces
from thrust_rl_learner.best import BestPolicy
from thrust_rl_learner.checkpoints import Checkpoint, CheckpointStore
from thrust_rl_learner.inbox import Call, Inbox
from thrust_rl_learner.local import LocalSource
from thrust_rl_learner.metrics import MetricsLog
from thrust_rl_learner.run_directory import RunDirectory
from thrust_rl_learner.saver import Saver
from thrust_rl_learner.training import Training
from thrust_rl_learner.view import View

if TYPE_CHECKING:
    from thrust_rl_learner.algorithms.factory import AlgorithmFactory

logger = logging.getLogger(__name__)

IDLE_SECONDS = 0.1


class Trainer:
    """Alone owns models, optimisers and replay. Other threads read `view`, and go through `inbox`."""

    def __init__(self, run: RunDirectory) -> None:
        self.inbox = Inbox()
        self.on_change: Callable[[View, Counter[str]], None] = lambda view, dropped: None
        self.last_checkpoint: Path | None = None
        self._run, self._config = run, run.config
        self._source: LocalSource | None = None
        self._checkpoints = CheckpointStore(run)
        # While torch loads, the counters are already those that the run will resume with.
        self.view = View(
            self._checkpoints.totals_to_resume(), run.record.next_version, learning_rate=run.config.lr
        )
        self._best = BestPolicy(run)
        self._saver = Saver(self._checkpoints, self._best, run.config.checkpoint.interval)
        self._metrics = MetricsLog(run.path)
        self._factory: AlgorithmFactory
        self._training: Training | None = None
        self._first_rate: float | None = None  # one that was set before there was an algorithm
        self._paused = False
        self._reason: str | None = None

    def run(self, source: LocalSource | None = None) -> str:
        """Train until there is a reason to stop, save, and return the reason."""
        self._source = source
        try:
            self._start_up()
            self._loop()
        except ThrustError:
            # After an error that we can explain, the state is whole and worth keeping.
            try:
                self._wind_up()
            except ThrustError as error:
                logger.warning("%s", error)
            raise
        else:
            self._wind_up()
        finally:
            self.inbox.close()
            self._saver.close()
            if self._source:
                self._source.close()
        assert self._reason
        return self._reason

    def admit(self, spaces: Spaces, environment: EnvironmentSpec) -> None:
        """Build the networks from the first simulator's spaces, or refuse spaces that differ from them."""
        if self._training:
            generation = self._training.generation
            if difference := spaces.difference(generation.spaces):
                raise UsageError(f"{difference}. This run is of {printable(generation.environment.name)}.")
            return
        if environment.is_another_task_than(EnvironmentSpec(self._config.env or "")):
            raise UsageError(
                f"it runs {environment.name}, but this run is of {self._config.env}. Leave --env out."
            )
        self._training = Training(self._run, self._factory, self._run.record.generation, spaces, environment)
        if self._first_rate:
            self.set_learning_rate(self._first_rate)

    def save(self, name: str) -> Future[Path]:
        if self._training is None:
            raise ThrustError("there is nothing to save until a simulator has joined. Start one first.")
        return self._saver.save(self._training, name)

    def load(self, name: str) -> Path:
        """Go back to a checkpoint, in a new generation."""
        self._saver.wait()
        path, number = self._checkpoints.find(name), self._run.record.generation + 1
        try:
            checkpoint = Checkpoint.read(path)
            spaces = Spaces.from_json(checkpoint.snapshot.spaces)
            if self._training and (difference := spaces.difference(self._training.generation.spaces)):
                raise FormatError(difference)
            training = Training.restore(self._run, self._factory, number, checkpoint)
        except (FormatError, OSError, MemoryError) as error:
            raise FormatError(f"cannot load {path}: {error}. The run goes on as it was.") from error
        self._checkpoints.remember(path, generation=number)
        self._training = training
        return path

    def set_learning_rate(self, rate: float) -> None:
        self._first_rate = rate
        if self._training:
            self._training.algorithm.learning_rate = rate

    def set_paused(self, paused: bool) -> None:
        self._paused = paused

    def stop(self, reason: str) -> None:
        self._reason = self._reason or reason

    def _start_up(self) -> None:
        # Loading torch takes seconds, during which the server answers and simulators start.
        from thrust_rl_learner.algorithms.factory import AlgorithmFactory

        self._factory = AlgorithmFactory(self._config, self._run.record.seed)
        if self._run.record.resume_from:
            self._resume()
        if self._source:
            self.admit(*self._source.open())
        self._publish()

    def _resume(self) -> None:
        path, checkpoint = self._checkpoints.to_resume()
        try:
            training = Training.restore(self._run, self._factory, self._run.record.generation, checkpoint)
            with malformed_as_error():
                rate_then = _configured_rate(checkpoint.config, checkpoint.algo)
        except FormatError as error:
            raise UsageError(
                f"cannot resume from {path}: {error}. Use another --run-dir for a new run."
            ) from error
        # A changed setting replaces the checkpoint's rate. An unchanged one leaves what `set-lr` chose.
        if (rate := _configured_rate(self._config.model_dump(), checkpoint.algo)) != rate_then:
            training.algorithm.learning_rate = rate
        self._run.save_config()
        self._training = training
        logger.info("resumed from %s, at step %s", path, f"{training.tally.env_steps:,}")

    def _loop(self) -> None:
        ready_at, busy = time.monotonic(), True
        while not self._reason:
            arrivals, calls = self.inbox.take(0 if busy else IDLE_SECONDS)
            for arrival in arrivals:
                assert self._training
                self._training.receive(arrival)
            for call in calls:
                self._answer(call)
            if self._training and not self._reason:
                busy = self._advance(self._training, ready_at)
                self._saver.save_if_due(self._training)
            else:
                busy = False
                if self._config.max_time and time.monotonic() - ready_at >= self._config.max_time:
                    self.stop("time")
            self._publish()

    def _advance(self, training: Training, ready_at: float) -> bool:
        """Do the next piece of work, and return whether there was any."""
        limit = training.tally.limit_reached(time.monotonic(), ready_at)
        wanted = training.algorithm.steps_wanted()
        # At a limit on steps, those that were taken are still trained on.
        if limit and (limit != "steps" or wanted):
            self.stop(limit)
        elif self._paused or (wanted and not self._source):
            return False
        elif not wanted:
            training.update()
        elif self._source:
            if self._config.steps:
                wanted = min(wanted, self._config.steps - training.tally.env_steps)
            for arrival in self._source.collect(
                training.generation, training.snapshot, wanted, self.inbox.has_calls
            ):
                training.receive(arrival)
        return True

    def _answer(self, call: Call) -> None:
        function, future = call
        if not future.set_running_or_notify_cancel():
            return
        try:
            result = function()
        except Exception as error:
            future.set_exception(error)
            if not isinstance(error, ThrustError):
                raise
        else:
            self._publish()  # first, so that the caller sees the effect
            future.set_result(result)

    def _publish(self) -> None:
        device = self._factory.device
        if training := self._training:
            self.view = training.view(device, self._paused)
            dropped, training.dropped = training.dropped, Counter()
            self._best.consider(self.view)
            self._metrics.write_if_due(self.view)
        else:
            rate = self._first_rate or self._config.lr
            self.view = replace(self.view, learning_rate=rate, device=device, paused=self._paused)
            dropped = Counter()
        self.on_change(self.view, dropped)

    def _wind_up(self) -> None:
        arrivals = self.inbox.close()
        if training := self._training:
            for arrival in arrivals:
                training.receive(arrival)
            self._publish()
            self._metrics.write(self.view)
            if training.tally.env_steps or self._reason not in (None, "interrupted"):
                self.last_checkpoint = self._saver.save(training).result()


def _configured_rate(settings: dict[str, Any], algo: str) -> float:
    return float(settings["lr"] or settings[algo]["lr"])
