"""The dealing of an evaluation's episodes to simulators."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from thrust_rl_core.errors import printable
from thrust_rl_core.v1.learner_pb2 import EvaluationProgress, EvaluationRequest, PlayedEpisode
from thrust_rl_learner.messages.evaluation_job import EvaluationJob
from thrust_rl_learner.messages.inbox import Inbox
from thrust_rl_learner.server.fleet.outbox import Outbox
from thrust_rl_learner.server.fleet.session import SimulatorSession

MOST_LOSSES = 3  # of simulators in one evaluation, since it may be what makes them crash
RETURN_SECONDS = 10.0  # for which a last evaluation or a trial waits, if no simulator is there


@dataclass
class _Hand:
    """What one simulator has been dealt, and has left."""

    ticket: int
    outbox: Outbox  # of the stream that it went out on
    indices: list[int]
    steps: int
    done: bool = False


class EvaluationDispatcher:
    """Deals a job's episodes and steps, again if their simulator is lost, and gathers the outcome."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox, self._tickets = inbox, itertools.count(1)
        self._job: EvaluationJob | None = None
        self._hands: dict[SimulatorSession, _Hand] = {}
        self._played: dict[int, PlayedEpisode] = {}
        self._undealt: list[int] = []
        self._steps = self._losses = 0
        self._is_open = False
        self._able_at: float | None = None  # when a simulator that plays episodes was last present

    def assign(self, job: EvaluationJob | None, sessions: Collection[SimulatorSession], now: float) -> None:
        """Follow the training thread's job, and the simulators that are present."""
        if job is not self._job:
            for session in list(self._hands):
                self._take_back(session)
            self._job, self._played, self._losses, self._is_open = job, {}, 0, job is not None
            self._undealt, self._steps = (list(job.request.indices), job.request.steps) if job else ([], 0)
        able = [each for each in sessions if each.can_evaluate]
        self._able_at = now if able else self._able_at
        if not (job and self._is_open):
            return
        for session, hand in list(self._hands.items()):
            if not hand.done and (session.outbox is not hand.outbox or session not in able):
                self._losses += not session.said_goodbye
                self._take_back(session)
        is_deserted = self._able_at is None or now - self._able_at > RETURN_SECONDS
        if self._losses >= (1 if job.is_trial else MOST_LOSSES):
            self._conclude("the simulator was lost while it played.")
        elif is_deserted and job.request.at_once:
            self._conclude("no simulator is there to play." if job.is_trial else "")
        elif self._is_played or now > job.deadline + max((each.patience for each in self._hands), default=0):
            self._conclude()
        else:
            self._deal(job, [each for each in able if each not in self._hands or self._hands[each].done], now)

    def collect(self, session: SimulatorSession, progress: EvaluationProgress) -> None:
        hand = self._hands.get(session)
        if not (self._is_open and hand and hand.ticket == progress.ticket):
            return
        hand.steps, hand.done = max(0, hand.steps - progress.steps), progress.done
        self._played |= {each.index: each for each in progress.episodes if each.index in hand.indices}
        if progress.error:
            if self._job and not self._job.is_trial:
                session.last_error = f"an evaluation failed: {printable(progress.error)}"
            self._conclude(progress.error)
        elif self._is_played:
            self._conclude()

    @property
    def _is_played(self) -> bool:
        return not self._undealt and all(each.done for each in self._hands.values())

    def _deal(self, job: EvaluationJob, free: list[SimulatorSession], now: float) -> None:
        # One that has handed over its steps is about to exit, unless the run itself is ending.
        free = [each for each in free if job.is_last or not each.handed_over]
        if not (free := free[: min(job.most_simulators, len(self._undealt))]):
            return
        undealt, steps, self._undealt, self._steps = sorted(self._undealt), self._steps, [], 0
        for place, session in enumerate(free):
            indices = undealt[place :: len(free)]
            hand = _Hand(next(self._tickets), session.outbox, indices, steps * len(indices) // len(undealt))
            self._hands[session] = hand
            session.outbox.deal(job.part(hand.ticket, indices, hand.steps, now), job.snapshots.values())

    def _take_back(self, session: SimulatorSession) -> None:
        hand = self._hands.pop(session)
        hand.outbox.deal(EvaluationRequest(ticket=next(self._tickets)), ())
        self._undealt += [index for index in hand.indices if index not in self._played]
        self._steps += hand.steps

    def _conclude(self, error: str = "") -> None:
        assert self._job
        self._is_open = False
        self._inbox.note_evaluated(self._job.outcome(self._played, error))
