"""The training thread's loop."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from thrust_rl_core.errors import ThrustError, Unsound
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.messages.inbox import Arrival, Inbox, Pending
from thrust_rl_learner.messages.view import View
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.run_writer import RunWriter
from thrust_rl_learner.training.controller import Controller
from thrust_rl_learner.training.group_sync import GroupSync, Task
from thrust_rl_learner.training.local_source import LocalSource
from thrust_rl_learner.training.state import TrainingState

logger = logging.getLogger(__name__)

IDLE_SECONDS = 0.1
EARLY_SAVE_SECONDS = 1.0
AMPLE_SECONDS = 0.2  # with this much training in hand, news for the network thread is not urgent
# In a group, a learner with nothing to do holds up the others for as long as it waits.
SHORTEST_GROUP_WAIT, LONGEST_GROUP_WAIT = 0.001, 0.02


class TrainingLoop:
    """Alone owns models, optimisers and replay. Other threads read `view`, and go through `inbox`."""

    def __init__(self, run: Run, group: Group) -> None:
        self.inbox, self.group_sync, self.group = Inbox(), GroupSync(group), group
        self.on_change: Callable[[View, Counter[str], bool], None] = lambda view, dropped, can_wait: None
        self.last_checkpoint: Path | None = None
        self._run, self._config = run, run.config
        self._source: LocalSource | None = None
        self._writer = RunWriter(run, group)
        # While it starts up, the counters are already those that the run will resume with.
        self.view = View(self._writer.totals_to_resume(), run.first_version, learning_rate=run.config.lr)
        self._controller: Controller
        self._device = ""
        self._early_save_at = 0.0
        self._waiting_since = 0.0  # for a first step

    def run(self, source: LocalSource | None = None) -> str:
        """Train until there is a reason to stop, save, and return the reason."""
        self._source = source
        try:
            self._start_up()
            try:
                self._loop()
            except Unsound:
                raise
            except ThrustError:
                # After an error that we can explain, the state is whole and worth keeping.
                try:
                    self._wind_up(together=False)
                except ThrustError as error:
                    logger.warning("%s", error)
                raise
            self._wind_up(together=True)
        finally:
            self.inbox.close()
            self._writer.close()
            if self._source:
                self._source.close()
        assert self._controller.ending
        return self._controller.ending

    def _start_up(self) -> None:
        # This may load torch, which takes seconds, during which the server answers and simulators start.
        factory = AlgorithmFactory(self._config, self._run.record.seed, self.group, self._run.path)
        self._controller, self._device = Controller(self._run, self._writer, factory), factory.device
        if self._source:
            self._controller.admit(self._source.join)
        self._publish()

    def _loop(self) -> None:
        controller, wait = self._controller, 0.0
        active_at = time.monotonic()
        self._waiting_since = active_at
        while not controller.stopped:
            active = self._take_in(*self.inbox.take(wait))
            self._run_clock()
            if controller.ending:
                busy = self._advance_ending()
            else:
                busy = bool(controller.training and self._advance(controller.training))
            now = time.monotonic()
            active_at = now if active or busy else active_at
            wait = 0.0 if busy else self._patience(now - active_at)
            if self.group.leads:
                self._watch_the_clock(now)
            self._schedule_evaluation(now)
            self._publish(busy and not controller.ending)
            if controller.training and not (controller.stopped or controller.on_trial):
                self._writer.note(controller.training, self.view)

    def _take_in(self, arrivals: list[Arrival], pending: list[Pending]) -> bool:
        """Apply what the group has been sent, and return whether there was anything."""
        tasks: list[Task] = []
        try:
            arrivals, tasks = self.group_sync.tick(arrivals, pending, self.view.snapshots)
            self._controller.receive(arrivals)
            for task in tasks:
                self._answer(task)
        except Exception as error:
            for _, future in pending:
                if not future.done():
                    future.set_exception(error)
            raise
        return bool(arrivals or tasks)

    def _answer(self, task: Task) -> None:
        try:
            result = self._controller.apply(task.order, task.rank)
        except Unsound:
            raise
        except ThrustError as error:
            if task.future:
                task.future.set_exception(error)
        else:
            self._publish()  # first, so that the caller sees the effect
            if task.future:
                task.future.set_result(result)

    def _advance(self, training: TrainingState) -> bool:
        """Do the next piece of work, and return whether there was any."""
        controller = self._controller
        if controller.on_trial:
            return not controller.paused and self._collect(training, 1)
        if (limit := training.counters.limit_reached()) == "steps":
            training.release_held_steps()
        wanted = training.steps_wanted()
        # At a limit on steps, those that were taken are still trained on.
        if limit and (limit != "steps" or wanted != 0):
            controller.finish(limit)
        elif controller.paused or wanted is None or (wanted and not self._source):
            return False
        elif not wanted:
            training.update()
        else:
            self._collect(training, wanted)
        return True

    def _collect(self, training: TrainingState, wanted: int) -> bool:
        """Take steps inside this thread, and return whether the run has a source for that."""
        if self._source:
            if self._config.steps:
                wanted = min(wanted, self._config.steps - training.counters.env_steps)
            self._controller.receive(self._source.collect(self.view, wanted, self.inbox.has_orders))
        return bool(self._source)

    def _advance_ending(self) -> bool:
        """Once the simulators have handed over, train on what a limit on steps allows, and conclude."""
        controller, training = self._controller, self._controller.training
        if controller.awaited_ranks and training and not controller.on_trial:
            self._save_if_kept_waiting(training)
        if controller.awaited_ranks or controller.last_evaluation_until:
            return False
        if training and not controller.on_trial:
            controller.receive(self._source.hand_over(self.view) if self._source else [])
            if controller.ending == "steps" and not controller.paused:
                training.release_held_steps()
                if training.steps_wanted() == 0:
                    training.update()
                    return True
        controller.conclude()
        return True

    def _save_if_kept_waiting(self, training: TrainingState) -> None:
        """Save before a long hand-over has ended, since whoever stops the process may not wait for that."""
        self._early_save_at = self._early_save_at or time.monotonic() + EARLY_SAVE_SECONDS
        if time.monotonic() >= self._early_save_at:
            self._early_save_at = math.inf
            logger.info("waiting for the simulators' last steps")
            self._writer.save_soon(training)

    def _run_clock(self) -> None:
        """Count time only while the run is meant to train."""
        controller, now = self._controller, time.monotonic()
        if controller.training:
            controller.training.counters.run_clock(not (self._paused or controller.ending), now)
        if self._paused or (controller.training and controller.training.counters.has_stepped):
            self._waiting_since = now

    @property
    def _paused(self) -> bool:
        training = self._controller.training
        return self._controller.paused or bool(
            training and all(each.paused for each in training.policies.values())
        )

    def _patience(self, quiet_seconds: float) -> float:
        if self.group.size == 1:
            return IDLE_SECONDS
        return min(max(quiet_seconds / 10, SHORTEST_GROUP_WAIT), LONGEST_GROUP_WAIT)

    def _watch_the_clock(self, now: float) -> None:
        """Clocks differ, so the leader's decides, through an order that reaches all at one tick."""
        controller, limit = self._controller, self._config.max_time
        counters, waited = (
            controller.training.counters if controller.training else None,
            now - self._waiting_since,
        )
        if controller.ending:
            if controller.last_evaluation_until and now >= controller.last_evaluation_until:
                self.inbox.order(stop=controller.ending)
        elif limit and counters and counters.seconds(now) >= limit and not controller.on_trial:
            self.inbox.order(finish="time")
        elif limit and waited >= limit + self._config.build_timeout:
            logger.warning(
                "no step has come in %.0f s. Check that simulators have joined. "
                "If the environment needs longer to start, raise build_timeout.",
                waited,
            )
            self.inbox.order(finish="time")

    def _schedule_evaluation(self, now: float) -> None:
        controller, training = self._controller, self._controller.training
        earlier = (peer for rank, peer in self.group_sync.peers.items() if rank < self.group.rank)
        # It falls to the first learner that has a simulator which can.
        if (
            training is None
            or controller.on_trial
            or any(each.can_evaluate for peer in earlier for each in peer.simulators)
        ):
            controller.evaluations.job = None
            return
        controller.evaluations.consider(
            training.snapshots,
            training.generation.number,
            training.counters.env_steps,
            now,
            bool(controller.last_evaluation_until),
        )
        if self._source and (outcome := self._source.evaluate(controller.evaluations.job, now)):
            self.inbox.order(evaluated=outcome)

    def _publish(self, busy: bool = False) -> None:
        controller, dropped = self._controller, Counter[str]()
        training = controller.training
        common: dict[str, Any] = {
            "device": (training and training.device) or self._device,
            "peers": self.group_sync.peers,
            "paused": self._paused,
            "ending": bool(controller.ending),
        }
        if training:
            self.view = training.view(
                finishing=bool(controller.last_evaluation_until),
                job=controller.evaluations.job,
                evaluation=controller.evaluations.latest,
                **common,
            )
            if controller.on_trial:  # a full queue must not hold back the step that ends the trial
                self.view = replace(self.view, backlog=0, held=0)
            dropped, training.dropped = training.dropped, dropped
        else:
            rate = controller.first_rate or self._config.lr
            self.view = replace(self.view, learning_rate=rate, **common)
        self.on_change(self.view, dropped, busy and self.view.backlog > AMPLE_SECONDS * self.view.speed)

    def _wind_up(self, together: bool) -> None:
        arrivals, training = self.inbox.close(), self._controller.training
        if training is None or self._controller.on_trial:
            return
        if together:
            self._take_in(arrivals, [])
        elif self.group.size == 1:
            self._controller.receive(arrivals)
        self._publish()
        if training.counters.env_steps or self._controller.ending not in (None, "interrupted"):
            self.last_checkpoint = self._writer.save_last(training, self.view, together)
