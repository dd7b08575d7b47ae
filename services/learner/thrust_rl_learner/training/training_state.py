"""Everything that a checkpoint holds, live and in one object."""

import logging
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from thrust_rl_core import run_files
from thrust_rl_core.archive import malformed_as_error
from thrust_rl_core.config.loading import ignored_settings
from thrust_rl_core.environment import EnvironmentSpec, changes_json
from thrust_rl_core.errors import FormatError, UsageError, printable
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.user_code.digest import was_edited
from thrust_rl_core.v1.experience_pb2 import STEP_USE_DROPPED, STEP_USE_EVALUATION, STEP_USE_TRAINING
from thrust_rl_learner.admission.policy_specs import PolicySpecs
from thrust_rl_learner.algorithms.base import Algorithm, Flow, State
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.algorithms.specs import AlgorithmSpec, choose_algorithm
from thrust_rl_learner.data.prior import PriorData
from thrust_rl_learner.messages.inbox import Arrival
from thrust_rl_learner.messages.view import Generation, View
from thrust_rl_learner.runtime.ram import RamNeeds
from thrust_rl_learner.storage.checkpoints import Checkpoint
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.steps.kept_steps import Position
from thrust_rl_learner.storage.steps.step_keeper import StepKeeper
from thrust_rl_learner.training.changes.old_tasks import OldTasks
from thrust_rl_learner.training.counters import Counters
from thrust_rl_learner.training.evaluation_schedule import Standing
from thrust_rl_learner.training.initial_policy import InitialPolicy
from thrust_rl_learner.training.kept_replay import KeptReplay
from thrust_rl_learner.training.policy_learner import PolicyLearner

if TYPE_CHECKING:
    from thrust_rl_learner.population.population import Population


logger = logging.getLogger(__name__)


class TrainingState:
    """The policies and counters of one generation. A load builds another, so a failed one changes nothing."""

    def __init__(
        self,
        run: Run,
        factory: AlgorithmFactory,
        number: int,
        policy_specs: PolicySpecs,
        environment: EnvironmentSpec,
        start: Checkpoint | InitialPolicy | None = None,
    ) -> None:
        self._run, config = run, run.config
        checkpoint = start if isinstance(start, Checkpoint) else None
        self.counters = Counters.from_state(config, checkpoint.counters) if checkpoint else Counters(config)
        self.code_digests = checkpoint.code_digests if checkpoint else ()
        self.sender_code: dict[str, str] = {}  # the digest of each simulator's code
        self.policies: dict[str, PolicyLearner] = {}
        self._files: StepKeeper | None = None
        self._old_tasks = OldTasks()
        sequences = checkpoint.counters["sequences"] if checkpoint else {}
        self._sequences = {str(sender): int(each) for sender, each in sequences.items()}  # the latest taken
        self._population: Population | None = None
        if config.population and (config.data or len(policy_specs.spaces) > 1):
            raise UsageError("a population needs a single policy, and no --data", "Use tune without it.")
        if checkpoint and checkpoint.config.get("population") != config.population:
            raise FormatError("it was trained with another value of population")
        ram, present = RamNeeds(), environment.changed(run.record.env_changes)
        for index, (name, spaces) in enumerate(policy_specs.spaces.items()):
            algo = choose_algorithm(run.config, spaces, printable(environment.name) or "the environment")
            build = partial(factory.build, algo, spaces, name, ram=ram)
            if config.population:
                state = checkpoint.policies[name].state if checkpoint else None
                self._population = _population(run, factory.group.leads, build, algo, state)
            algorithm, saved = self._population or build(index), None
            experience, keys = algorithm.kept_experience(), algorithm.spec.info_keys
            kept_replay = KeptReplay(experience, name, spaces, config, keys) if experience else None
            if (prior := PriorData(config, name)).steps:
                algorithm.add_prior(prior.episodes(spaces, keys), prior.steps)
            if isinstance(start, Checkpoint):
                saved = start.policies[name]
                if saved.algo.rpartition(":")[2] != algo.rpartition(":")[2]:  # a file may have moved
                    raise FormatError(f"it is of {printable(saved.algo)}, and this run is of {algo}")
                if spaces.critic_view != config.critic_view:
                    raise FormatError("it was trained with other values of critic or critic_keys")
                if kept_replay:
                    kept_replay.restore(saved)
                algorithm.load_state(saved.state)
            elif start:
                start.apply_to(name, algorithm, spaces)
            facts: dict[str, Any] = {"environment": vars(present), "roles": policy_specs.roles}
            describe = partial(Snapshot, spaces=spaces.to_json(), policy_id=name, **facts)
            self.policies[name] = PolicyLearner(run, name, algo, algorithm, describe, saved, kept_replay)
        ram.check_replays()
        specs = {policy.algorithm.spec for policy in self.policies.values()}
        if not checkpoint and (ignored := ignored_settings(config, {each.name for each in specs})):
            logger.warning("this run's algorithm ignores %s.", ", ".join(ignored))
        self.generation = Generation(
            number,
            {name: snapshot.version for name, snapshot in self.snapshots.items()},
            ",".join(sorted({policy.algo for policy in self.policies.values()})),
            specs.pop() if len(specs) == 1 else AlgorithmSpec(),
            Flow.together([policy.algorithm.flow for policy in self.policies.values()]),
            policy_specs,
            environment,
            self.counters.totals(self._run.clock()),
        )
        self.device = next(iter(self.policies.values())).algorithm.device
        self._dropped: Counter[str] = Counter()
        self._received = 0
        self.counters.dropped_steps += sum(policy.begin() for policy in self.policies.values())

    @classmethod
    def restore(
        cls, run: Run, factory: AlgorithmFactory, number: int, checkpoint: Checkpoint
    ) -> "TrainingState":
        snapshots = checkpoint.snapshots
        # The config may have changed since.
        environment = run.config.environment or next(iter(snapshots.values())).environment_spec
        try:
            with malformed_as_error():
                specs = PolicySpecs.of_snapshots(run.config, snapshots)
                return cls(run, factory, number, specs, environment, checkpoint)
        except UsageError as error:
            raise FormatError(str(error).rstrip(".")) from error
        except RuntimeError as error:
            if type(error).__name__ == "OutOfMemoryError":  # torch's, which may not be loaded
                raise MemoryError("the GPU has no room for it") from error
            raise

    @classmethod
    def resume(cls, run: Run, factory: AlgorithmFactory, checkpoint: Checkpoint) -> "TrainingState":
        """Restore the checkpoint that a restart continues from, under settings that may have changed."""
        state = cls.restore(run, factory, run.record.generation, checkpoint)
        with malformed_as_error():
            # A changed setting replaces the checkpoint's rate. Otherwise what `set-lr` chose stays.
            for algorithm in (policy.algorithm for policy in state.policies.values()):
                rate = _configured_rate(run.config.model_dump(), algorithm.spec)
                if rate and rate != _configured_rate(checkpoint.config, algorithm.spec):
                    algorithm.learning_rate = rate
            if checkpoint.config.get("policies", "auto") != run.config.policies:
                raise FormatError("its agents are mapped to policies in another way")
        state._catch_up()
        return state

    @property
    def snapshots(self) -> dict[str, Snapshot]:
        return {name: policy.snapshot for name, policy in self.policies.items()}

    @property
    def code_digest(self) -> str:
        """The digest of the code that the latest steps came from, if that is known."""
        return self.code_digests[-1] if self.code_digests else ""

    @property
    def has_kept_replays(self) -> bool:
        return all(policy.kept_replay for policy in self.policies.values())

    def standing(self) -> Standing:
        takes_steps = all(each.algorithm.trains_on_evaluations for each in self.policies.values())
        totals, changes = self.counters.totals(self._run.clock()), changes_json(self._run.record.env_changes)
        return Standing(
            self.snapshots, self.generation.number, totals, self.counters.lengths, takes_steps, changes
        )

    def steps_wanted(self) -> int | None:
        """Return the fewest steps that could let a policy update, or None if all are paused."""
        return min((each.steps_wanted() for each in self.policies.values() if not each.paused), default=None)

    def keep_steps_in(self, files: StepKeeper | None, goes_back: bool = False) -> None:
        """Write the steps from now on, as far as a replay or `keep_steps` wants them."""
        self._files = files
        for name, policy in self.policies.items():
            if files and policy.kept_replay:
                policy.kept_replay.begin(files, goes_back)
            elif files:
                files.begin(name, self.generation.policy_specs.spaces[name], Position(), 0, at_once=False)

    def receive(self, arrival: Arrival) -> None:
        # Steps accepted just before a load are rolled back with the rest of their generation.
        if arrival.generation != self.generation.number:
            return
        self._received += arrival.fragment.new_steps * (arrival.own and not arrival.is_greedy)
        if arrival.is_late and arrival.sequence <= self._sequences.get(arrival.sender, 0):
            return  # the learner before this one kept it, and did not live to say so
        policy = self.policies[arrival.fragment.policy_id]
        is_stale = was_edited(self.sender_code.get(arrival.sender, ""), self.code_digest)
        for part, is_old in self._old_tasks.sort(arrival):
            is_old |= is_stale
            part = replace(part, episodes=(), info={}) if is_old else part
            is_used = not (policy.paused or (is_old and self._run.config.old_steps != "keep"))
            if part.is_greedy and not is_used:
                continue
            if self._files and (policy.kept_replay or self._run.config.keep_steps):
                use = STEP_USE_EVALUATION if part.is_greedy else STEP_USE_TRAINING
                self._files.add(part, use if is_used else STEP_USE_DROPPED)
            self._take(part, is_used, is_old)

    def has_optional_update(self) -> bool:
        return any(policy.has_optional_update() for policy in self.policies.values())

    def update(self, optional: bool = False) -> None:
        """Run one update of each policy that has the steps for it, or of each that has an `optional` one."""
        for policy in self.policies.values():
            if policy.paused or (not policy.has_optional_update() if optional else policy.steps_wanted()):
                continue
            updated, dropped = policy.update(self.counters.env_steps)
            self.counters.updates += updated
            self._drop(+dropped)
            if updated and (alarm := policy.algorithm.alarm()):
                raise alarm

    def take_dropped(self) -> Counter[str]:
        """Return the steps that were dropped since the last call, by sender."""
        dropped, self._dropped = self._dropped, Counter()
        return dropped

    def note_change(self, episodes_go_on: bool = False) -> None:
        """Note that the steps and returns so far are of another task, as are any episodes that go on."""
        self.counters.forget_returns()
        for policy in self.policies.values():
            policy.note_change(self.generation.environment.changed(self._run.record.env_changes))
        if episodes_go_on:
            self._old_tasks.note_change({name: each.version for name, each in self.snapshots.items()})
        if self._population:
            self._population.forget_scores()

    def end(self) -> None:
        """Note that training is over, so that a population's last policy is that of its strongest member."""
        if self._population and self._population.end():
            next(iter(self.policies.values())).publish_actor()

    def drop_old_steps(self) -> None:
        self.counters.dropped_steps += sum(policy.drop_old_steps() for policy in self.policies.values())

    def has_last_update(self) -> bool:
        """Release the steps that are held for more to come, and return whether an update is then due."""
        for policy in self.policies.values():
            policy.release_held_steps()
        return self.steps_wanted() == 0

    def checkpoint(self) -> Checkpoint:
        counters, config = self.counters.state(self._run.clock()), self._run.config.model_dump(mode="json")
        policies = {name: policy.saved() for name, policy in self.policies.items()}
        counters["sequences"] = dict(self._sequences)
        return Checkpoint(policies, counters, config, self.code_digests, self._run.record.run_id)

    def view(self, **more: Any) -> View:
        policies = self.policies.values()
        views = {name: policy.view(self.counters.env_steps) for name, policy in self.policies.items()}
        seconds = sum(policy.update_seconds for policy in policies)
        return View(
            self.counters.totals(self._run.clock()),
            max(policy.snapshot.version for policy in policies),
            self.generation,
            views,
            next(iter(views.values())).learning_rate,
            self._received,
            sum(policy.backlog() for policy in policies),
            sum(policy.steps_held() for policy in policies),
            self.generation.flow.batch / seconds if seconds else math.inf,
            self.counters.rewards.mean,
            self.counters.info(),
            members=self._population.status() if self._population else (),
            **more,
        )

    def _take(self, arrival: Arrival, is_used: bool, is_old: bool = False) -> None:
        fragment, steps = arrival.fragment, arrival.fragment.new_steps
        if arrival.sequence:
            self._sequences.pop(arrival.sender, None)
            self._sequences[arrival.sender] = arrival.sequence
            if len(self._sequences) > self._run.config.max_simulators:
                del self._sequences[next(iter(self._sequences))]
        if arrival.is_greedy:
            self.policies[fragment.policy_id].receive_greedy(arrival)
            return
        self.counters.count(steps, arrival.episodes, self._run.clock())
        if not is_old:
            rewards = fragment.without_overlap().columns["reward"]
            self.counters.rewards.add(float(rewards.sum(dtype=float)), steps)
        self.counters.count_info(arrival.info)
        self._drop(self.policies[fragment.policy_id].receive(arrival, is_used))

    def _catch_up(self) -> None:
        """Take the steps that had come after the checkpoint."""
        for replay in filter(None, (policy.kept_replay for policy in self.policies.values())):
            for arrival, use in replay.later_steps(self.generation.number):
                self.counters.eval_steps += arrival.fragment.new_steps * arrival.is_greedy
                self._take(arrival, use != STEP_USE_DROPPED, is_old=use == STEP_USE_DROPPED)
        self.counters.has_stepped = False

    def _drop(self, dropped: Counter[str]) -> None:
        if dropped:
            self.counters.dropped_steps += dropped.total()
            self._dropped += dropped


def _population(
    run: Run, leads: bool, build_member: Callable[..., Algorithm], algo: str, saved: State | None
) -> "Population":
    from thrust_rl_learner.population.population import Population

    lineage = (lambda: run.path / run_files.LINEAGE) if leads else None
    return Population(build_member, run.config, algo, lineage, saved)


def _configured_rate(settings: dict[str, Any], spec: AlgorithmSpec) -> float:
    return float(settings["lr"] or settings.get(spec.name, {}).get("lr", 0))
