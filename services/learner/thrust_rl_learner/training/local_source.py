"""Steps made inside the training thread, so that a seed repeats a run bit for bit."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from thrust_rl_core.errors import FormatError, ThrustError
from thrust_rl_core.fragment import Chunk, InfoSums
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.group_pb2 import Evaluated
from thrust_rl_core.v1.learner_pb2 import EvaluationReport, EvaluationRequest, Join, Welcome
from thrust_rl_learner.admission.validation import check_fragment
from thrust_rl_learner.messages.inbox import Arrival
from thrust_rl_learner.messages.view import EvaluationJob, View
from thrust_rl_learner.storage.run import Run

logger = logging.getLogger(__name__)

SENDER = "local"


class LocalSimulator(Protocol):
    opponents: Mapping[str, Sequence[Snapshot]]

    def join(self, simulator_id: str) -> Join: ...
    def change_arguments(self, changes: Mapping[str, Any]) -> None: ...
    def begin(self, welcome: Welcome) -> None: ...
    def collect(
        self, snapshots: Mapping[str, Snapshot], steps: int, interrupted: Callable[[], bool]
    ) -> list[Chunk]: ...
    def cut(self) -> list[Chunk]: ...
    def release(self) -> list[Chunk]: ...
    def take_info(self) -> InfoSums: ...
    def close(self) -> None: ...


class LocalEvaluator(Protocol):
    def start(self, request: EvaluationRequest, snapshots: Collection[bytes]) -> None: ...
    def poll(self) -> EvaluationReport | None: ...
    def close(self) -> None: ...


class LocalSource:
    """Gives a local simulator the welcome and the checks that a remote one gets."""

    def __init__(self, run: Run, simulator: LocalSimulator, evaluator: LocalEvaluator) -> None:
        self._run, self._simulator, self._evaluator = run, simulator, evaluator
        self.join = simulator.join(SENDER)
        self.join.accepts_changes = True
        self._generation = 0
        self._job: EvaluationJob | None = None

    def collect(self, view: View, steps: int, interrupted: Callable[[], bool]) -> list[Arrival]:
        run, simulator, generation = self._run, self._simulator, view.generation
        assert generation
        simulator.change_arguments(view.env_changes)
        if generation.number != self._generation:
            self._generation = generation.number
            copies = generation.spec.choose_copies(run.config, self.join, fleet_size=1)
            simulator.begin(generation.welcome(run.config, run.record.run_id, run.take_seed(), copies))
        simulator.opponents = {name: policy.opponents for name, policy in view.policies.items()}
        if run.config.steps:
            steps = min(steps, run.config.steps - view.totals.env_steps)
        # The clock must not cut fragments here, or a seed would not repeat. Only an interval of 0 counts.
        chunks = simulator.collect(view.snapshots, steps if run.config.delivery_interval else 1, interrupted)
        return self._arrivals(view, chunks)

    def hand_over(self, view: View) -> list[Arrival]:
        """Return the steps that the simulator still holds."""
        if not view.generation or view.generation.number != self._generation:
            return []
        whole = self._arrivals(view, self._simulator.cut())
        return whole + self._arrivals(view, self._simulator.release(), cut_short=True)

    def _arrivals(self, view: View, chunks: list[Chunk], cut_short: bool = False) -> list[Arrival]:
        generation, take_info = view.generation, self._simulator.take_info
        assert generation
        for fragment, _ in chunks:
            try:
                check_fragment(fragment, generation.policy_specs, view.versions)
            except FormatError as error:
                raise ThrustError(
                    f"the environment's steps cannot be used: {error}", "Check what it returns."
                ) from error
        number = generation.number
        return [Arrival(SENDER, number, *chunk, take_info(), cut_short=cut_short) for chunk in chunks]

    def evaluate(self, job: EvaluationJob | None, now: float) -> Evaluated | None:
        """Keep the evaluation running in a process of its own, and return its outcome once."""
        if job and job is not self._job:
            self._job = job
            try:
                self._evaluator.start(job.request, [each.data for each in job.snapshots.values()])
            except (OSError, ThrustError) as error:
                return self._outcome(job, EvaluationReport(error=str(error)), now)
        report = self._evaluator.poll()
        return self._outcome(self._job, report, now) if self._job and report else None

    @staticmethod
    def _outcome(job: EvaluationJob, report: EvaluationReport, now: float) -> Evaluated:
        if report.error and not job.is_trial:
            logger.warning("an evaluation failed: %s Training goes on.", report.error)
        return job.outcome(report, now)

    def close(self) -> None:
        self._evaluator.close()
        self._simulator.close()
