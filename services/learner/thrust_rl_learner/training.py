"""Everything that a checkpoint holds, live and in one object."""

import dataclasses
import logging
import math
import time
from collections import Counter
from typing import TYPE_CHECKING

from thrust_rl_core.archive import malformed_as_error
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, ThrustError, UsageError, printable
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_core.spaces import Spaces
from thrust_rl_learner.algorithms.base import Losses
from thrust_rl_learner.algorithms.choice import choose_algorithm
from thrust_rl_learner.checkpoints import Checkpoint
from thrust_rl_learner.intake import Arrival
from thrust_rl_learner.run_directory import RunDirectory
from thrust_rl_learner.tally import Tally
from thrust_rl_learner.view import Generation, View

if TYPE_CHECKING:
    from thrust_rl_learner.algorithms.factory import AlgorithmFactory

logger = logging.getLogger(__name__)

MAX_FAILED_UPDATES = 100


class Training:
    """One generation of a run. Loading a checkpoint builds another, so a failed load changes nothing."""

    def __init__(
        self,
        run: RunDirectory,
        factory: "AlgorithmFactory",
        number: int,
        spaces: Spaces,
        environment: EnvironmentSpec,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._run = run
        algo = choose_algorithm(run.config, spaces, printable(environment.name) or "the environment")
        self.algorithm = factory.build(algo, spaces)
        self.tally = Tally(run.config)
        if checkpoint:
            if checkpoint.algo != algo:
                raise FormatError(f"it is of {checkpoint.algo}, and this run is of {algo}")
            with malformed_as_error():
                self.algorithm.load_state(checkpoint.state)
                self.tally = Tally.from_state(run.config, checkpoint.tally)
        self.snapshot = Snapshot(
            run.take_version(), self.algorithm.actor(), spaces.to_json(), vars(environment)
        )
        self.generation = Generation(
            number, self.snapshot.version, algo, self.algorithm.flow, spaces, environment
        )
        self.dropped: Counter[str] = Counter()  # by sender, since it was last emptied
        self._losses: Losses | None = None
        self._received = 0
        self._failed_updates = 0
        self._update_seconds = 0.0

    @classmethod
    def restore(
        cls, run: RunDirectory, factory: "AlgorithmFactory", number: int, checkpoint: Checkpoint
    ) -> "Training":
        snapshot = checkpoint.snapshot
        environment = run.config.environment or snapshot.environment_spec  # the config may have changed since
        try:
            return cls(run, factory, number, Spaces.from_json(snapshot.spaces), environment, checkpoint)
        except UsageError as error:
            raise FormatError(str(error).rstrip(".")) from error

    def receive(self, arrival: Arrival) -> None:
        # Steps accepted just before a load are rolled back with the rest of their generation.
        if arrival.generation == self.generation.number:
            self.algorithm.receive(arrival.fragment, arrival.sender)
            self._received += len(arrival.fragment)
            self.tally.count(len(arrival.fragment), arrival.episodes, time.monotonic())
            self._drop_stale()

    def update(self) -> None:
        """Run one update, and give its result a new version."""
        start = time.perf_counter()
        losses = self.algorithm.update()
        if losses is None:
            self._note_failure()
            return
        self._losses, self._failed_updates = losses, 0
        self.tally.updates += 1
        version = self._run.take_version()
        self.snapshot = dataclasses.replace(self.snapshot, version=version, actor=self.algorithm.actor())
        self._drop_stale()
        seconds = time.perf_counter() - start
        self._update_seconds += (seconds - self._update_seconds) * (0.1 if self._update_seconds else 1)
        if alarm := self.algorithm.alarm():
            raise alarm

    def checkpoint(self) -> Checkpoint:
        tally, config = self.tally.state(time.monotonic()), self._run.config.model_dump(mode="json")
        return Checkpoint(self.generation.algo, self.algorithm.state(), self.snapshot, tally, config)

    def view(self, device: str, paused: bool) -> View:
        return View(
            self.tally.totals(time.monotonic()),
            self.snapshot.version,
            self.generation,
            self.snapshot,
            self._losses,
            self.algorithm.learning_rate,
            device,
            paused,
            self._received,
            self.algorithm.backlog(),
            self.generation.flow.batch / self._update_seconds if self._update_seconds else math.inf,
        )

    def _drop_stale(self) -> None:
        if dropped := self.algorithm.drop_stale(self.snapshot.version):
            self.tally.dropped_steps += dropped.total()
            self.dropped += dropped

    def _note_failure(self) -> None:
        self._failed_updates += 1
        remedy = "Lower --lr, or scale the environment's rewards and observations."
        if self._failed_updates == 1:
            logger.warning("skipped an update whose loss or gradient was not finite. %s", remedy)
        if self._failed_updates >= MAX_FAILED_UPDATES:
            raise ThrustError(f"the loss was not finite in {MAX_FAILED_UPDATES} updates in a row. {remedy}")
