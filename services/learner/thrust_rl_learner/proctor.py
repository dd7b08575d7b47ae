"""Handing each evaluation to one simulator, and its report back to the training thread."""

import logging
import time
from collections.abc import Collection

from thrust_rl_core.errors import printable
from thrust_rl_core.v1.learner_pb2 import EvaluationReport
from thrust_rl_learner.exams import Exam
from thrust_rl_learner.inbox import Inbox
from thrust_rl_learner.member import Member
from thrust_rl_learner.outbox import Outbox

logger = logging.getLogger(__name__)


class Proctor:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._exam: Exam | None = None
        self._outbox: Outbox | None = None  # of the stream that it went out on
        self._answered = False

    def hand_out(self, exam: Exam | None, members: Collection[Member]) -> None:
        """Give the exam to the simulator that has been connected longest, and again if that one is lost."""
        if exam is not self._exam:
            self._exam, self._outbox, self._answered = exam, None, False
        if exam and not self._answered and all(member.outbox is not self._outbox for member in members):
            # One that has handed over its steps is about to exit, unless the run itself is ending.
            able = sorted(
                (member for member in members if member.can_evaluate), key=lambda each: each.handed_over
            )
            self._outbox = able[0].outbox if able else None
            if self._outbox:
                self._outbox.examine(exam)

    def collect(self, member: Member, report: EvaluationReport) -> None:
        exam = self._exam
        if (
            exam
            and member.outbox is self._outbox
            and report.ticket == exam.request.ticket
            and not self._answered
        ):
            self._answered = True
            if report.error:
                member.last_error = f"an evaluation failed: {printable(report.error)}"
                logger.warning(
                    "%s Training goes on. To do without, set evaluation.episodes=0.", member.last_error
                )
            self._inbox.order(evaluated=exam.outcome(report, time.monotonic()))
