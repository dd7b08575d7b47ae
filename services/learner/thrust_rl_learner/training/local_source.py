"""Steps made inside the training thread, so that a seed repeats a run bit for bit."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from thrust_rl_core.errors import FormatError, ThrustError
from thrust_rl_core.fragment import Chunk, Fragment, InfoSums
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.learner_pb2 import EvaluationProgress, EvaluationRequest, Join, PlayedEpisode, Welcome
from thrust_rl_learner.admission.validation import check_fragment
from thrust_rl_learner.messages.evaluation_job import EvaluationJob
from thrust_rl_learner.messages.inbox import Arrival, Inbox
from thrust_rl_learner.messages.view import View
from thrust_rl_learner.storage.run import Run

SENDER = "local"
STEPS_AT_A_TIME = 256  # of an evaluation, after which they are counted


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


class LocalEpisodes(Protocol):
    @property
    def can_begin(self) -> bool: ...
    @property
    def is_full(self) -> bool: ...
    def steps(self) -> Generator[None, None, None]: ...
    def take(self, done: bool) -> tuple[EvaluationProgress, Fragment | None]: ...


Deal = Callable[[EvaluationRequest, Collection[Snapshot], float], LocalEpisodes]


class LocalSource:
    """Gives a local simulator the welcome and the checks that a remote one gets."""

    def __init__(self, run: Run, simulator: LocalSimulator, deal: Deal) -> None:
        self._run, self._simulator, self._deal = run, simulator, deal
        self.join = simulator.join(SENDER)
        self.join.accepts_changes = True
        self._generation = 0
        self._job: EvaluationJob | None = None
        self._episodes: LocalEpisodes | None = None  # of the job, until they are played
        self._playing: Generator[None, None, None] | None = None
        self._played: dict[int, PlayedEpisode] = {}

    def collect(self, view: View, steps: int, interrupted: Callable[[], bool]) -> list[Arrival]:
        run, simulator, generation = self._run, self._simulator, view.generation
        assert generation
        simulator.change_arguments(view.env_changes)
        if generation.number != self._generation:
            self._generation = generation.number
            copies = generation.spec.choose_copies(run.config, self.join, fleet_size=1)
            simulator.begin(generation.welcome(run.config, run.record.run_id, run.take_seed(), copies))
        simulator.opponents = view.opponents
        if run.config.steps:
            steps = min(steps, run.config.steps - view.totals.env_steps)
        # The clock must not cut fragments here, or a seed would not repeat. Only an interval of 0 counts.
        steps = steps if run.config.delivery_interval else 1
        chunks = simulator.collect(
            view.snapshots, steps, lambda: interrupted() or bool(self._episodes and self._episodes.can_begin)
        )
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

    def evaluate(self, view: View, inbox: Inbox) -> list[Arrival] | None:
        """Play some of the view's job, and return its steps. Return None if there is nothing to play now."""
        if (job := view.job) is not self._job:
            self._stop_playing()
            self._job, self._played, now = job, {}, self._run.clock()
            if job:
                request = job.part(1, job.request.indices, job.request.steps, now)
                self._episodes = self._deal(request, job.snapshots.values(), now)
        if not (job and self._episodes and (self._playing or self._episodes.can_begin)):
            return None
        self._playing, episodes, done = self._playing or self._episodes.steps(), self._episodes, True
        with suppress(ThrustError):  # which the progress tells of
            for count, _ in enumerate(self._playing, 1):
                if inbox.has_orders() or episodes.is_full or count == STEPS_AT_A_TIME:
                    done = False
                    break
        progress, fragment = episodes.take(done)
        self._played |= {each.index: each for each in progress.episodes}
        inbox.note_eval_steps(progress.steps)
        if done:
            self._stop_playing()
            inbox.note_evaluated(job.outcome(self._played, progress.error))
        if fragment and view.generation:
            with suppress(FormatError):  # training will name such steps
                check_fragment(fragment, view.generation.policy_specs, view.versions)
                return [Arrival(SENDER, job.generation, fragment, (), is_greedy=True)]
        return []

    def close(self) -> None:
        self._stop_playing()
        self._simulator.close()

    def _stop_playing(self) -> None:
        if self._playing:
            self._playing.close()
        self._episodes = self._playing = None
