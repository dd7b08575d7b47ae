"""Everything that a checkpoint holds, live and in one object."""

import math
import time
from collections import Counter
from functools import partial
from typing import Any

from thrust_rl_core.archive import malformed_as_error
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, UsageError, printable
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_learner.algorithms.base import MemoryNeeds
from thrust_rl_learner.algorithms.choice import choose_algorithm
from thrust_rl_learner.algorithms.factory import AlgorithmFactory
from thrust_rl_learner.casting import Cast
from thrust_rl_learner.checkpoints import Checkpoint
from thrust_rl_learner.credit import Flow
from thrust_rl_learner.intake import Arrival
from thrust_rl_learner.memory import check_replays
from thrust_rl_learner.origin import Origin
from thrust_rl_learner.policy_training import PolicyTraining
from thrust_rl_learner.run import Run
from thrust_rl_learner.tally import Tally
from thrust_rl_learner.view import Generation, View


class Training:
    """One generation of a run. Loading a checkpoint builds another, so a failed load changes nothing."""

    def __init__(
        self,
        run: Run,
        factory: AlgorithmFactory,
        number: int,
        cast: Cast,
        environment: EnvironmentSpec,
        start: Checkpoint | Origin | None = None,
    ) -> None:
        self._run = run
        self.tally = (
            Tally.from_state(run.config, start.tally) if isinstance(start, Checkpoint) else Tally(run.config)
        )
        self.code_digests = start.code_digests if isinstance(start, Checkpoint) else ()
        self.policies: dict[str, PolicyTraining] = {}
        memory = MemoryNeeds()
        for index, (name, spaces) in enumerate(cast.spaces.items()):
            algo = choose_algorithm(run.config, spaces, printable(environment.name) or "the environment")
            algorithm, saved = factory.build(algo, spaces, name, index, memory), None
            if isinstance(start, Checkpoint):
                saved = start.policies[name]
                if saved.algo.rpartition(":")[2] != algo.rpartition(":")[2]:  # a file may have moved
                    raise FormatError(f"it is of {printable(saved.algo)}, and this run is of {algo}")
                algorithm.load_state(saved.state)
            elif start:
                start.pass_on(name, algorithm, spaces)
            describe = partial(
                Snapshot,
                spaces=spaces.to_json(),
                environment=vars(environment),
                policy_id=name,
                roles=cast.roles,
            )
            self.policies[name] = PolicyTraining(run, name, algo, algorithm, describe, saved)
        check_replays(memory.replays, run.config.sac.replay_size)
        self.generation = Generation(
            number,
            {name: snapshot.version for name, snapshot in self.snapshots.items()},
            ",".join(sorted({policy.algo for policy in self.policies.values()})),
            Flow.together([policy.algorithm.flow for policy in self.policies.values()]),
            cast,
            environment,
            self.tally.totals(time.monotonic()),
        )
        self.device = next(iter(self.policies.values())).algorithm.device
        self.dropped: Counter[str] = Counter()  # by sender, since it was last emptied
        self._received = 0
        self.tally.dropped_steps += sum(policy.begin() for policy in self.policies.values())

    @classmethod
    def restore(cls, run: Run, factory: AlgorithmFactory, number: int, checkpoint: Checkpoint) -> "Training":
        snapshots = checkpoint.snapshots
        # The config may have changed since.
        environment = run.config.environment or next(iter(snapshots.values())).environment_spec
        try:
            with malformed_as_error():
                return cls(run, factory, number, Cast.of_snapshots(snapshots), environment, checkpoint)
        except UsageError as error:
            raise FormatError(str(error).rstrip(".")) from error
        except RuntimeError as error:
            if type(error).__name__ == "OutOfMemoryError":  # torch's, which may not be loaded
                raise MemoryError("the GPU has no room for it") from error
            raise

    @property
    def snapshots(self) -> dict[str, Snapshot]:
        return {name: policy.snapshot for name, policy in self.policies.items()}

    @property
    def code_digest(self) -> str:
        """The digest of the code that the latest steps came from, if that is known."""
        return self.code_digests[-1] if self.code_digests else ""

    def steps_wanted(self) -> int | None:
        """Return the fewest steps that could let a policy update, or None if all are paused."""
        return min((each.steps_wanted() for each in self.policies.values() if not each.paused), default=None)

    def receive(self, arrival: Arrival) -> None:
        # Steps accepted just before a load are rolled back with the rest of their generation.
        if arrival.generation != self.generation.number:
            return
        fragment, steps = arrival.fragment, arrival.fragment.new_steps
        self._received += steps * arrival.own
        self.tally.count(steps, arrival.episodes, time.monotonic())
        self.tally.rewards.add(float(fragment.without_overlap().columns["reward"].sum(dtype=float)), steps)
        self.tally.count_info(arrival.info)
        self._drop(self.policies[fragment.policy_id].receive(arrival))

    def update(self) -> None:
        """Run one update of each policy that has the steps for it."""
        for policy in self.policies.values():
            if policy.paused or policy.steps_wanted():
                continue
            updated, dropped = policy.update(self.tally.env_steps)
            self.tally.updates += updated
            self._drop(+dropped)
            if updated and (alarm := policy.algorithm.alarm()):
                raise alarm

    def note_change(self) -> None:
        """Note that the steps and returns so far are of another environment."""
        self.tally.forget_returns()
        for policy in self.policies.values():
            policy.note_change()

    def drop_old_steps(self) -> None:
        self.tally.dropped_steps += sum(policy.drop_old_steps() for policy in self.policies.values())

    def release_held_steps(self) -> None:
        for policy in self.policies.values():
            policy.release_held_steps()

    def checkpoint(self) -> Checkpoint:
        tally, config = self.tally.state(time.monotonic()), self._run.config.model_dump(mode="json")
        policies = {name: policy.saved() for name, policy in self.policies.items()}
        return Checkpoint(policies, tally, config, self.code_digests, self._run.record.run_id)

    def view(self, **more: Any) -> View:
        policies = self.policies.values()
        seconds = sum(policy.update_seconds for policy in policies)
        return View(
            self.tally.totals(time.monotonic()),
            max(policy.snapshot.version for policy in policies),
            self.generation,
            {name: policy.view(self.tally.env_steps) for name, policy in self.policies.items()},
            next(iter(policies)).rate_at(self.tally.env_steps),
            self._received,
            sum(policy.backlog() for policy in policies),
            sum(policy.steps_held() for policy in policies),
            self.generation.flow.batch / seconds if seconds else math.inf,
            self.tally.rewards.mean,
            self.tally.info(),
            **more,
        )

    def _drop(self, dropped: Counter[str]) -> None:
        if dropped:
            self.tally.dropped_steps += dropped.total()
            self.dropped += dropped
