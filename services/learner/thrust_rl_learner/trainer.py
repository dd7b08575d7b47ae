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
from thrust_rl_learner.algorithms.factory import AlgorithmFactory
from thrust_rl_learner.exchange import Exchange, Task
from thrust_rl_learner.group import Group
from thrust_rl_learner.inbox import Inbox, Pending
from thrust_rl_learner.intake import Arrival
from thrust_rl_learner.keeper import Keeper
from thrust_rl_learner.local import LocalSource
from thrust_rl_learner.run import Run
from thrust_rl_learner.steering import Steering
from thrust_rl_learner.training import Training
from thrust_rl_learner.view import View

logger = logging.getLogger(__name__)

IDLE_SECONDS = 0.1
EARLY_SAVE_SECONDS = 1.0
AMPLE_SECONDS = 0.2  # with this much training in hand, news for the network thread is not urgent
# In a group, a learner with nothing to do holds up the others for as long as it waits.
SHORTEST_GROUP_WAIT, LONGEST_GROUP_WAIT = 0.001, 0.02


class Trainer:
    """Alone owns models, optimisers and replay. Other threads read `view`, and go through `inbox`."""

    def __init__(self, run: Run, group: Group) -> None:
        self.inbox, self.exchange, self.group = Inbox(), Exchange(group), group
        self.on_change: Callable[[View, Counter[str], bool], None] = lambda view, dropped, can_wait: None
        self.last_checkpoint: Path | None = None
        self._run, self._config = run, run.config
        self._source: LocalSource | None = None
        self._keeper = Keeper(run, group)
        # While it starts up, the counters are already those that the run will resume with.
        self.view = View(self._keeper.totals_to_resume(), run.first_version, learning_rate=run.config.lr)
        self._steering: Steering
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
            self._keeper.close()
            if self._source:
                self._source.close()
        assert self._steering.ending
        return self._steering.ending

    def _start_up(self) -> None:
        # This may load torch, which takes seconds, during which the server answers and simulators start.
        factory = AlgorithmFactory(self._config, self._run.record.seed, self.group, self._run.path)
        self._steering, self._device = Steering(self._run, self._keeper, factory), factory.device
        if self._source:
            self._steering.admit(self._source.join)
        self._publish()

    def _loop(self) -> None:
        steering, wait = self._steering, 0.0
        active_at = time.monotonic()
        self._waiting_since = active_at
        while not steering.stopped:
            active = self._take_in(*self.inbox.take(wait))
            self._run_clock()
            if steering.ending:
                busy = self._advance_ending()
            else:
                busy = bool(steering.training and self._advance(steering.training))
            now = time.monotonic()
            active_at = now if active or busy else active_at
            wait = 0.0 if busy else self._patience(now - active_at)
            if self.group.leads:
                self._watch_the_clock(now)
            self._consider_exam(now)
            self._publish(busy and not steering.ending)
            if steering.training and not (steering.stopped or steering.on_trial):
                self._keeper.note(steering.training, self.view)

    def _take_in(self, arrivals: list[Arrival], pending: list[Pending]) -> bool:
        """Apply what the group has been sent, and return whether there was anything."""
        tasks: list[Task] = []
        try:
            arrivals, tasks = self.exchange.tick(arrivals, pending, self.view.snapshots)
            self._steering.receive(arrivals)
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
            result = self._steering.obey(task.order, task.rank)
        except Unsound:
            raise
        except ThrustError as error:
            if task.future:
                task.future.set_exception(error)
        else:
            self._publish()  # first, so that the caller sees the effect
            if task.future:
                task.future.set_result(result)

    def _advance(self, training: Training) -> bool:
        """Do the next piece of work, and return whether there was any."""
        steering = self._steering
        if steering.on_trial:
            return not steering.paused and self._collect(training, 1)
        if (limit := training.tally.limit_reached()) == "steps":
            training.release_held_steps()
        wanted = training.steps_wanted()
        # At a limit on steps, those that were taken are still trained on.
        if limit and (limit != "steps" or wanted != 0):
            steering.finish(limit)
        elif steering.paused or wanted is None or (wanted and not self._source):
            return False
        elif not wanted:
            training.update()
        else:
            self._collect(training, wanted)
        return True

    def _collect(self, training: Training, wanted: int) -> bool:
        """Take steps inside this thread, and return whether the run has a source for that."""
        if self._source:
            if self._config.steps:
                wanted = min(wanted, self._config.steps - training.tally.env_steps)
            self._steering.receive(self._source.collect(self.view, wanted, self.inbox.has_orders))
        return bool(self._source)

    def _advance_ending(self) -> bool:
        """Once the simulators have handed over, train on what a limit on steps allows, and conclude."""
        steering, training = self._steering, self._steering.training
        if steering.awaited_ranks and training and not steering.on_trial:
            self._save_if_kept_waiting(training)
        if steering.awaited_ranks or steering.last_evaluation_until:
            return False
        if training and not steering.on_trial:
            steering.receive(self._source.hand_over(self.view) if self._source else [])
            if steering.ending == "steps" and not steering.paused:
                training.release_held_steps()
                if training.steps_wanted() == 0:
                    training.update()
                    return True
        steering.conclude()
        return True

    def _save_if_kept_waiting(self, training: Training) -> None:
        """Save before a long hand-over has ended, since whoever stops the process may not wait for that."""
        self._early_save_at = self._early_save_at or time.monotonic() + EARLY_SAVE_SECONDS
        if time.monotonic() >= self._early_save_at:
            self._early_save_at = math.inf
            logger.info("waiting for the simulators' last steps")
            self._keeper.save_soon(training)

    def _run_clock(self) -> None:
        """Count time only while the run is meant to train."""
        steering, now = self._steering, time.monotonic()
        if steering.training:
            steering.training.tally.run_clock(not (self._paused or steering.ending), now)
        if self._paused or (steering.training and steering.training.tally.has_stepped):
            self._waiting_since = now

    @property
    def _paused(self) -> bool:
        training = self._steering.training
        return self._steering.paused or bool(
            training and all(each.paused for each in training.policies.values())
        )

    def _patience(self, quiet_seconds: float) -> float:
        if self.group.size == 1:
            return IDLE_SECONDS
        return min(max(quiet_seconds / 10, SHORTEST_GROUP_WAIT), LONGEST_GROUP_WAIT)

    def _watch_the_clock(self, now: float) -> None:
        """Clocks differ, so the leader's decides, through an order that reaches all at one tick."""
        steering, limit = self._steering, self._config.max_time
        tally, waited = steering.training.tally if steering.training else None, now - self._waiting_since
        if steering.ending:
            if steering.last_evaluation_until and now >= steering.last_evaluation_until:
                self.inbox.order(stop=steering.ending)
        elif limit and tally and tally.seconds(now) >= limit and not steering.on_trial:
            self.inbox.order(finish="time")
        elif limit and waited >= limit + self._config.build_timeout:
            logger.warning(
                "no step has come in %.0f s. Check that simulators have joined. "
                "If the environment needs longer to start, raise build_timeout.",
                waited,
            )
            self.inbox.order(finish="time")

    def _consider_exam(self, now: float) -> None:
        steering, training = self._steering, self._steering.training
        earlier = (peer for rank, peer in self.exchange.peers.items() if rank < self.group.rank)
        # It falls to the first learner that has a simulator which can.
        if (
            training is None
            or steering.on_trial
            or any(each.can_evaluate for peer in earlier for each in peer.simulators)
        ):
            steering.examiner.exam = None
            return
        steering.examiner.consider(
            training.snapshots,
            training.generation.number,
            training.tally.env_steps,
            now,
            bool(steering.last_evaluation_until),
        )
        if self._source and (outcome := self._source.evaluate(steering.examiner.exam, now)):
            self.inbox.order(evaluated=outcome)

    def _publish(self, busy: bool = False) -> None:
        steering, dropped = self._steering, Counter[str]()
        training = steering.training
        common: dict[str, Any] = {
            "device": (training and training.device) or self._device,
            "peers": self.exchange.peers,
            "paused": self._paused,
            "ending": bool(steering.ending),
        }
        if training:
            self.view = training.view(
                finishing=bool(steering.last_evaluation_until),
                exam=steering.examiner.exam,
                evaluation=steering.examiner.latest,
                **common,
            )
            if steering.on_trial:  # a full queue must not hold back the step that ends the trial
                self.view = replace(self.view, backlog=0, held=0)
            dropped, training.dropped = training.dropped, dropped
        else:
            rate = steering.first_rate or self._config.lr
            self.view = replace(self.view, learning_rate=rate, **common)
        self.on_change(self.view, dropped, busy and self.view.backlog > AMPLE_SECONDS * self.view.speed)

    def _wind_up(self, together: bool) -> None:
        arrivals, training = self.inbox.close(), self._steering.training
        if training is None or self._steering.on_trial:
            return
        if together:
            self._take_in(arrivals, [])
        elif self.group.size == 1:
            self._steering.receive(arrivals)
        self._publish()
        if training.tally.env_steps or self._steering.ending not in (None, "interrupted"):
            self.last_checkpoint = self._keeper.save_last(training, self.view, together)
