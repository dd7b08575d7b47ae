"""Steps made inside the training thread, so that a seed repeats a run bit for bit."""

from collections.abc import Callable
from typing import Protocol

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, ThrustError
from thrust_rl_core.fragment import Haul
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_core.spaces import Spaces
from thrust_rl_core.v1.learner_pb2 import Join, Welcome
from thrust_rl_learner import terms
from thrust_rl_learner.intake import Arrival, check_fragment, read_join
from thrust_rl_learner.run_directory import RunDirectory
from thrust_rl_learner.view import Generation

SENDER = "local"


class LocalSimulator(Protocol):
    def join(self, simulator_id: str) -> Join: ...

    def begin(self, welcome: Welcome) -> None: ...

    def collect(self, snapshot: Snapshot, steps: int, interrupted: Callable[[], bool]) -> list[Haul]: ...

    def close(self) -> None: ...


class LocalSource:
    """Gives a local simulator the welcome and the checks that a remote one gets."""

    def __init__(self, run: RunDirectory, simulator: LocalSimulator) -> None:
        self._run, self._simulator = run, simulator
        self._join = simulator.join(SENDER)
        self._generation = 0

    def open(self) -> tuple[Spaces, EnvironmentSpec]:
        return read_join(self._join)

    def collect(
        self, generation: Generation, snapshot: Snapshot, steps: int, interrupted: Callable[[], bool]
    ) -> list[Arrival]:
        if generation.number != self._generation:
            self._generation = generation.number
            run = self._run
            copies = terms.choose_copies(run.config, generation.algo, self._join, fleet_size=1)
            self._simulator.begin(
                terms.welcome(run.config, run.record.run_id, generation, run.take_seed(), copies)
            )
        hauls = self._simulator.collect(snapshot, steps, interrupted)
        for fragment, _ in hauls:
            try:
                check_fragment(
                    fragment, generation.spaces, range(generation.first_version, snapshot.version + 1)
                )
            except FormatError as error:
                raise ThrustError(
                    f"the environment's steps cannot be used: {error}. Check what it returns."
                ) from error
        return [Arrival(SENDER, generation.number, *haul) for haul in hauls]

    def close(self) -> None:
        self._simulator.close()
