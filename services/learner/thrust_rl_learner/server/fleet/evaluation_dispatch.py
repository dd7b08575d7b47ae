"""The assignment of evaluations to simulators."""

import logging
import time
from collections.abc import Collection

from thrust_rl_core.errors import printable
from thrust_rl_core.v1.learner_pb2 import EvaluationReport
from thrust_rl_learner.messages.inbox import Inbox
from thrust_rl_learner.messages.view import EvaluationJob
from thrust_rl_learner.server.fleet.outbox import Outbox
from thrust_rl_learner.server.fleet.session import SimulatorSession

logger = logging.getLogger(__name__)


class EvaluationDispatcher:
    """Sends each evaluation job to one simulator, and its report to the training thread."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._job: EvaluationJob | None = None
        self._outbox: Outbox | None = None  # of the stream that it went out on
        self._answered = False

    def assign(self, job: EvaluationJob | None, sessions: Collection[SimulatorSession]) -> None:
        """Give the job to the simulator that has been connected longest, and again if that one is lost."""
        if job is not self._job:
            self._job, self._outbox, self._answered = job, None, False
        if job and not self._answered and all(session.outbox is not self._outbox for session in sessions):
            # One that has handed over its steps is about to exit, unless the run itself is ending.
            able = sorted((each for each in sessions if each.can_evaluate), key=lambda each: each.handed_over)
            self._outbox = able[0].outbox if able else None
            if self._outbox:
                self._outbox.request_evaluation(job)

    def collect(self, session: SimulatorSession, report: EvaluationReport) -> None:
        job = self._job
        if (
            job
            and session.outbox is self._outbox
            and report.ticket == job.request.ticket
            and not self._answered
        ):
            self._answered = True
            if report.error and not job.is_trial:
                session.last_error = f"an evaluation failed: {printable(report.error)}"
                logger.warning(
                    "%s Training goes on. To do without, set evaluation.episodes=0.", session.last_error
                )
            self._inbox.note_evaluated(job.outcome(report, time.monotonic()))
