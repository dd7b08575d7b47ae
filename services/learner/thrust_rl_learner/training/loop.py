"""The training thread's loop: receive steps and commands, update, and publish."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from thrust_rl_core.archive import malformed_as_error
from thrust_rl_core.errors import FormatError, ThrustError, Unsound
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.buffers.hindsight import ComputeReward
from thrust_rl_learner.messages.inbox import Arrival, Inbox, Pending
from thrust_rl_learner.messages.view import Totals, View, ViewFeed
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.storage.checkpoints import CheckpointStore
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.run_writer import RunWriter
from thrust_rl_learner.training.counters import Counters
from thrust_rl_learner.training.group_sync import GroupSync, Task
from thrust_rl_learner.training.local_source import LocalSource
from thrust_rl_learner.training.run_control import Phase, RunControl

logger = logging.getLogger(__name__)

IDLE_SECONDS = 0.1
AMPLE_SECONDS = 0.2  # with this much training in hand, a view is not urgent for the network thread
# In a group, a learner with nothing to do holds up the others for as long as it waits.
SHORTEST_GROUP_WAIT, LONGEST_GROUP_WAIT = 0.001, 0.02


class Host(NamedTuple):
    """What the program that runs a learner lends it."""

    compute_reward: ComputeReward | None = None  # the environment's, if it could be built here
    on_metrics: Callable[[dict[str, Any]], None] | None = None  # takes each row


class TrainingLoop:
    """The loop of the training thread. Other threads reach it only through the inbox and the feed."""

    def __init__(self, run: Run, group: Group, inbox: Inbox, feed: ViewFeed) -> None:
        self._run, self._group, self._inbox, self._feed = run, group, inbox, feed
        self._sync = GroupSync(group, inbox)
        self._writer: RunWriter
        self._source: LocalSource | None = None
        self._control: RunControl
        # While it starts up, the counters are already those that the run will resume with.
        totals = Totals()
        with suppress(FormatError, OSError), malformed_as_error():
            if run.record.resume_from and group.leads:
                totals = Counters.from_state(run.config, CheckpointStore(run).counters_to_resume()).totals(0)
        feed.publish(View(totals, run.first_version, learning_rate=run.config.lr))

    def run(self, host: Host, source: LocalSource | None = None) -> str:
        """Train until there is a reason to stop, save, and return the reason."""
        self._source, self._writer = source, RunWriter(self._run, self._group, host.on_metrics)
        try:
            self._start_up(host)
            try:
                self._loop()
            except Unsound:
                raise
            except ThrustError:
                # After an error that we can explain, the state is whole and worth keeping.
                try:
                    self._save_last(together=False)
                except ThrustError as error:
                    logger.warning("%s", error)
                raise
            self._save_last(together=True)
        finally:
            self._inbox.close()
            self._writer.close()
            if source:
                source.close()
        return self._control.reason

    def _start_up(self, host: Host) -> None:
        run = self._run
        # This may load torch, which takes seconds, during which the server answers and simulators start.
        factory = AlgorithmFactory(run.config, run.record.seed, self._group, run.path, host.compute_reward)
        self._control = RunControl(run, self._writer, factory, self._inbox, self._feed.latest)
        if self._source:
            self._control.evaluations.steps_locally = True
            self._control.admit(self._source.join)
        self._publish()

    def _loop(self) -> None:
        control, wait, active_at = self._control, 0.0, time.monotonic()
        while control.phase != Phase.STOPPED:
            received = self._receive(*self._inbox.take(wait))
            busy = self._work()
            control.check_timers(self._sync.peers)
            now = time.monotonic()
            self._publish(busy and not control.reason)
            control.write_due(self._feed.latest)
            active_at = now if received or busy else active_at
            wait = 0.0 if busy else self._idle_wait(now - active_at)

    def _receive(self, arrivals: list[Arrival], pending: list[Pending]) -> bool:
        """Apply the steps and commands that the group has been sent, and return whether there were any."""
        try:
            arrivals, tasks = self._sync.tick(arrivals, pending, self._feed.latest.snapshots)
            self._control.receive(arrivals)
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
            result = self._control.apply(task.order, task.rank)
        except Unsound:
            raise
        except ThrustError as error:
            if task.future:
                task.future.set_exception(error)
        else:
            self._publish()  # first, so that the caller sees the effect
            if task.future:
                task.future.set_result(result)

    def _work(self) -> bool:
        """Run an update, or take the steps that it lacks from a local source. Return whether either ran."""
        control, source, view = self._control, self._source, self._feed.latest
        if source and (arrivals := source.evaluate(view, self._inbox)) is not None:
            control.receive(arrivals)
            return True
        if source and control.phase == Phase.HANDING_OVER and control.confirmed_state:
            control.receive(source.hand_over(view))
        control.advance()
        wanted = control.steps_wanted()
        if wanted == 0 and control.state:
            control.state.update()
            return True
        if wanted and source:
            control.receive(source.collect(view, wanted, self._inbox.has_orders))
            return True
        if wanted and (state := control.confirmed_state) and state.has_optional_update():
            with self._inbox.idling():  # more simulators would still help
                state.update(optional=True)
            return True
        return False

    def _idle_wait(self, quiet_seconds: float) -> float:
        if self._group.size == 1:
            return IDLE_SECONDS
        return min(max(quiet_seconds / 10, SHORTEST_GROUP_WAIT), LONGEST_GROUP_WAIT)

    def _publish(self, busy: bool = False) -> None:
        """Publish a view. Waking the network thread holds up the next update, so some wait for its tick."""
        view, state = self._control.view(peers=self._sync.peers), self._control.state
        can_wait = busy and view.backlog > AMPLE_SECONDS * view.speed
        self._feed.publish(view, state.take_dropped() if state else None, urgent=not can_wait)

    def _save_last(self, together: bool) -> None:
        arrivals, state = self._inbox.close(), self._control.confirmed_state
        if state is None:
            return
        if together:
            self._receive(arrivals, [])
        elif self._group.size == 1:
            self._control.receive(arrivals)
        self._publish()
        if state.counters.env_steps or self._control.reason not in ("", "interrupted"):
            path = self._writer.save_last(self._feed.latest, state.checkpoint, together)
            self._feed.publish(replace(self._feed.latest, last_checkpoint=path), urgent=True)
