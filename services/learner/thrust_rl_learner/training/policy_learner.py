"""One policy in training: its algorithm, its versions and its counters."""

import dataclasses
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.archive import number
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, ThrustError, Unsound
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.diagnosis import Cause, Diagnosis
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Actor, Snapshot
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_learner.algorithms.base import Algorithm, Losses
from thrust_rl_learner.messages.inbox import Arrival
from thrust_rl_learner.messages.view import PolicyView
from thrust_rl_learner.storage.checkpoints import SavedPolicy
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.training.counters import FadingMean, WindowMean
from thrust_rl_learner.training.kept_replay import KeptReplay

logger = logging.getLogger(__name__)

MAX_FAILED_UPDATES = 100
LAST_SHARE_OF_RATE = 0.05


class PolicyLearner:
    """Feeds one policy's algorithm with steps, runs its updates, and gives each result a version."""

    def __init__(
        self,
        run: Run,
        name: str,
        algo: str,
        algorithm: Algorithm,
        describe: Callable[[int, Actor], Snapshot],
        saved: SavedPolicy | None,
        kept_replay: KeptReplay | None = None,
    ) -> None:
        """Start from `saved`, if it is given. `describe` makes a snapshot of a version and an actor."""
        self._run, self._name, self.algo, self.algorithm = run, name, algo, algorithm
        self._is_custom = ":" in algo
        self._users_code = algo if self._is_custom else run.config.observations.encoder
        self.paused, self.kept_replay = False, kept_replay
        self.update_seconds = 0.0
        self._losses: Losses | None = None
        self._failed_updates, self._lag_on_arrival = 0, FadingMean()
        counts = saved.counts if saved else defaultdict[str, Any](int, returns=())
        self._env_steps, self._updates, self._saved_backlog, self._steps_before_change = (
            int(number(counts[key], key))
            for key in ("env_steps", "updates", "backlog", "steps_before_change")
        )
        self._returns = WindowMean(run.config.return_window, counts["returns"])
        self._rate_is_fixed = bool(counts["rate_is_fixed"])
        self._masked = bool(saved and saved.snapshot.masked)
        self._opponents = saved.opponents if saved else ()
        actor = self._actor()
        self.snapshot = dataclasses.replace(describe(run.take_version(name), actor), masked=self._masked)
        is_new = not (saved or run.config.init_from)
        self._diagnosis = Diagnosis(Spaces.from_json(self.snapshot.spaces), is_new)
        self._reported: set[str] = set()
        if not saved:
            self._keep_as_opponent()
        if self._is_custom:
            try:
                Policy(Snapshot.parse(self.snapshot.data))
            except FormatError as error:
                raise ThrustError(
                    f"the actor of {algo} cannot be used: {error}", "Check its `actor`."
                ) from error

    def fix_rate(self, rate: float) -> None:
        """Replace the learning rate, and any decay."""
        self.algorithm.learning_rate, self._rate_is_fixed = rate, True

    def rate_at(self, run_steps: int) -> float:
        """Return the learning rate once the run has taken so many steps."""
        span = None if self._rate_is_fixed else self._run.config.lr_decay_steps
        fallen = min(run_steps / span, 1) * (1 - LAST_SHARE_OF_RATE) if span else 0
        return self.algorithm.learning_rate * (1 - fallen)

    def steps_wanted(self) -> int:
        with self._guard():
            return self.algorithm.steps_wanted()

    def has_optional_update(self) -> bool:
        with self._guard():
            return not self.paused and self.algorithm.has_optional_update()

    def backlog(self) -> int:
        with self._guard():
            return 0 if self.paused else self.algorithm.backlog()

    def steps_held(self) -> int:
        with self._guard():
            return 0 if self.paused else self.algorithm.steps_held()

    def release_held_steps(self) -> None:
        with self._guard():
            self.algorithm.release_held_steps()

    def drop_stale(self) -> Counter[str]:
        """Tell the algorithm its version, and return the steps that are too old for it, by sender."""
        with self._guard():
            return self.algorithm.drop_stale(self.snapshot.version)

    def begin(self) -> int:
        """Return how many of the steps that were queued at the checkpoint are not any more."""
        lost = max(0, self._saved_backlog - self.backlog())
        return lost + self.drop_stale().total()

    def note_change(self, environment: EnvironmentSpec) -> None:
        """Note that the steps and returns so far are of another environment than this."""
        if vars(environment) != self.snapshot.environment:
            self._publish(environment=vars(environment))
        self._steps_before_change = self._env_steps
        self._returns = WindowMean(self._run.config.return_window)

    def drop_old_steps(self) -> int:
        """Discard the steps from before the environment last changed. Return how many were yet to be used."""
        if not self._steps_before_change:
            return 0
        with self._guard():
            before = self.algorithm.backlog()
            self.algorithm.forget_steps(self._env_steps - self._steps_before_change)
            self._steps_before_change = 0
            return before - self.algorithm.backlog()

    def receive(self, arrival: Arrival, is_used: bool) -> Counter[str]:
        """Count steps, and pass any that are used to the algorithm. Return the dropped ones, by sender."""
        fragment, sender = arrival.fragment, arrival.sender
        self._env_steps += fragment.new_steps
        for episode in arrival.episodes:
            self._returns.add(episode.total_reward)
        if not (self._losses and "policy_lag" in self._losses.extras):
            lags = self.snapshot.version - fragment.columns["policy_version"]
            self._lag_on_arrival.add(float(lags.sum()), len(lags))
        self._masked |= "action_mask" in fragment.columns
        self._diagnose(arrival)
        if not is_used or (arrival.cut_short and self.algorithm.needs_whole_windows):
            return Counter({sender: fragment.new_steps})
        self._feed(fragment, sender)
        return self.drop_stale()

    def receive_greedy(self, arrival: Arrival) -> None:
        """Pass an evaluation's steps to the algorithm. They count as no steps of training."""
        if self.algorithm.trains_on_evaluations:
            self._feed(arrival.fragment, arrival.sender)

    def update(self, run_steps: int) -> tuple[int, Counter[str]]:
        """Run the next updates, and publish their result. Return how many ran, and the dropped steps."""
        start, queued = time.perf_counter(), self.backlog()
        with self._guard(), self._decayed(run_steps):
            results = [self.algorithm.update()] if self._is_custom else self.algorithm.update_many()
        for losses in results:
            if losses is None:
                self._note_failure()
            else:
                self._losses, self._failed_updates = losses, 0
        if not (updates := len(results) - results.count(None)):
            return 0, Counter({"": queued - self.backlog()})
        self._updates += updates
        self.publish_actor()
        self._keep_as_opponent(updates)
        seconds = (time.perf_counter() - start) / len(results)
        self.update_seconds += (seconds - self.update_seconds) * (0.1 if self.update_seconds else 1)
        return updates, self.drop_stale()

    def publish_actor(self) -> None:
        """Give the algorithm's present policy a new version."""
        self._publish(actor=self._actor())

    def saved(self) -> SavedPolicy:
        counts = {
            "env_steps": self._env_steps,
            "updates": self._updates,
            "returns": list(self._returns.values),
            "rate_is_fixed": self._rate_is_fixed,
            "steps_before_change": self._steps_before_change,
        }
        with self._guard():
            counts["backlog"] = self.algorithm.backlog()
            counts |= self.kept_replay.counts() if self.kept_replay else {}
            return SavedPolicy(self.algo, self.algorithm.state(), self.snapshot, counts, self._opponents)

    def view(self, run_steps: int) -> PolicyView:
        return PolicyView(
            self.algo,
            self.snapshot,
            self._opponents,
            self._losses,
            self.rate_at(run_steps) * self.algorithm.rate_ratio(),
            self._env_steps,
            self._updates,
            self._returns.mean,
            self.paused,
            (self._losses.extras if self._losses else {}).get("policy_lag", self._lag_on_arrival.mean),
            tuple(map(self._named, self._diagnosis.causes.values())),
        )

    def _feed(self, fragment: Fragment, sender: str) -> None:
        fragment = fragment.without_info(self.algorithm.spec.info_keys)
        if not self.algorithm.wants_overlap:
            fragment = fragment.without_overlap()
        fragment = fragment.with_clipped_rewards(self._run.config.clip_rewards)
        with self._guard():
            self.algorithm.receive(fragment, sender)

    def _publish(self, **changes: Any) -> None:
        version = self._run.take_version(self._name)
        self.snapshot = dataclasses.replace(self.snapshot, version=version, masked=self._masked, **changes)

    def _diagnose(self, arrival: Arrival) -> None:
        """Log each new cause of not learning, once."""
        self._diagnosis.observe(arrival.fragment, arrival.episodes, self.snapshot.actor.scaling)
        for kind in self._diagnosis.causes.keys() - self._reported:
            logger.warning("%s", self._named(self._diagnosis.causes[kind]))
            self._reported.add(kind)

    def _named(self, cause: Cause) -> str:
        return str(cause) if self._name == DEFAULT_POLICY else f"{self._name}: {cause}"

    @contextmanager
    def _decayed(self, run_steps: int) -> Iterator[None]:
        """Apply the decayed learning rate for one update. A checkpoint holds the rate before decay."""
        first, now = self.algorithm.learning_rate, self.rate_at(run_steps)
        self.algorithm.learning_rate = now
        try:
            yield
        finally:
            if now != first:
                self.algorithm.learning_rate = first

    def _guard(self) -> AbstractContextManager[None]:
        return user_code(self._users_code) if ":" in self._users_code else nullcontext()

    def _actor(self) -> Actor:
        with self._guard():
            actor = self.algorithm.actor()
        if self._is_custom and not all(np.isfinite(weight).all() for weight in actor.weights.values()):
            raise Unsound(
                f"{self.algo} has weights that are not finite", "Skip an update whose gradient is not."
            )
        return actor

    def _keep_as_opponent(self, new_updates: int = 1) -> None:
        """Now and then, add the snapshot to the pool. A random one leaves, so that some old ones stay."""
        config = self._run.config.self_play
        if config.enabled and self._updates % config.interval < new_updates:
            pool = list(self._opponents)
            while len(pool) >= config.pool:
                del pool[np.random.default_rng([self._run.record.seed, self._updates]).integers(len(pool))]
            self._opponents = (*pool, self.snapshot)

    def _note_failure(self) -> None:
        self._failed_updates += 1
        remedy = "Lower --lr, or scale the environment's rewards and observations."
        if self._failed_updates == 1:
            logger.warning("skipped an update whose loss or gradient was not finite. %s", remedy)
        if self._failed_updates >= MAX_FAILED_UPDATES:
            raise ThrustError(f"the loss was not finite in {MAX_FAILED_UPDATES} updates in a row. {remedy}")
