"""Fitting the learner's evaluations in between a simulator's episodes of training."""

import time
from collections.abc import Callable
from contextlib import closing

from thrust_rl_core.errors import EnvironmentFailure, ThrustError
from thrust_rl_core.v1.learner_pb2 import Welcome
from thrust_rl_simulator.client.stream import Errand, LearnerStream, PendingDelivery
from thrust_rl_simulator.evaluation.dealt import DealtEpisodes
from thrust_rl_simulator.rollout.runner import RolloutRunner
from thrust_rl_simulator.supervision.stop_request import StopRequest


class Errands:
    """Plays what the stream brings, and tells the learner of each step, even of one that fails."""

    def __init__(
        self, stream: LearnerStream, runner: RolloutRunner, stop: StopRequest, interval: float
    ) -> None:
        self._stream, self._runner, self._stop, self._interval = stream, runner, stop, interval
        self._errand: Errand | None = None
        self._episodes: DealtEpisodes | None = None  # until they are played

    def is_due(self) -> bool:
        if (errand := self._stream.errand) is not self._errand:
            self._errand, self._episodes = errand, None
            if errand:
                request, snapshots, _, asked_at = errand
                self._episodes = DealtEpisodes(self._runner, request, snapshots, asked_at)
        return bool(self._episodes and self._episodes.can_begin)

    def is_urgent(self) -> bool:
        return self.is_due() and bool(self._errand and self._errand.request.at_once)

    def run(self, give_back: Callable[[Welcome], int] = lambda welcome: 0) -> None:
        """Play the episodes that are due. `give_back` gives up the simulator's credit, for others to use."""
        errand, episodes, self._episodes = self._errand, self._episodes, None
        assert errand and episodes

        def send(done: bool) -> float:
            progress, fragment = episodes.take(done)
            credit = give_back(errand.welcome)
            delivery = PendingDelivery(errand.welcome, fragment, credit_spent=credit, evaluation=progress)
            self._stream.send(delivery)
            return time.monotonic() + self._interval

        self._runner.watchdog.proven = True  # an evaluation that keeps failing is no reason to stop training
        due_at = send(done=False)
        try:
            with closing(episodes.steps()) as steps:
                while self._stream.errand is errand:
                    with self._stop.deferred():
                        if next(steps, True):
                            break
                    if time.monotonic() >= due_at or episodes.is_full:
                        due_at = send(done=False)
        except KeyboardInterrupt:
            send(done=False)  # so that what is left is dealt to another
            raise
        except ThrustError as error:
            send(done=True)
            if isinstance(error, EnvironmentFailure) and not errand.request.changes_json:
                raise
        else:
            send(done=True)
        if errand.request.changes_json:  # or the copy would be changed back before the verdict has come
            self._stream.wait_until_taken_back(errand)
