"""Running the learner's evaluations beside the stepping."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from thrust_rl_core.errors import ThrustError
from thrust_rl_core.v1.learner_pb2 import EvaluationReport, EvaluationRequest
from thrust_rl_simulator.evaluator import Evaluator

POLL_SECONDS = 0.1

_Errand = tuple[EvaluationRequest, list[bytes], Callable[[EvaluationReport], None]]


class Errands:
    """A thread that looks after an evaluator, since stepping may be slow or wait for credit."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._requests: queue.SimpleQueue[_Errand | None] = queue.SimpleQueue()
        self._wanted: EvaluationRequest | None = None
        self._answered: EvaluationRequest | None = None
        self._thread = threading.Thread(target=self._run, name="thrust-rl-evaluation", daemon=True)
        self._thread.start()

    @property
    def busy(self) -> bool:
        """Whether the latest request has yet to be answered."""
        return self._wanted is not self._answered

    def add(
        self, request: EvaluationRequest, snapshots: list[bytes], answer: Callable[[EvaluationReport], None]
    ) -> None:
        self._wanted = request
        self._requests.put((request, snapshots, answer))

    def close(self) -> None:
        self._requests.put(None)
        self._thread.join()

    def _run(self) -> None:
        answer: Callable[[EvaluationReport], None] | None = None
        while True:
            with suppress(queue.Empty):
                if (errand := self._requests.get(timeout=POLL_SECONDS if answer else None)) is None:
                    self._evaluator.close()
                    return
                request, snapshots, answer = errand
                try:
                    self._evaluator.start(request, snapshots)
                except (OSError, ThrustError) as error:
                    answer(EvaluationReport(ticket=request.ticket, error=str(error)[:400]))
                    answer, self._answered = None, request
            if answer and (report := self._evaluator.poll()):
                answer(report)
                answer, self._answered = None, request
