"""What replay algorithms share: the replay, the schedule of updates and the saved state."""

import logging
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from thrust_rl_core.archive import under_prefix, with_prefix
from thrust_rl_core.arrays import Array
from thrust_rl_core.config.algorithms import OffPolicyConfig
from thrust_rl_core.errors import UsageError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.base import Algorithm, Flow, Losses, PriorEpisode, Setup, State
from thrust_rl_learner.algorithms.common.imitation import Imitation
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.buffers.episodes import EpisodeJoiner
from thrust_rl_learner.buffers.hindsight import LONGEST_EPISODE, Hindsight
from thrust_rl_learner.buffers.normalization import ReturnScaler, RewardScaler
from thrust_rl_learner.buffers.replay import Replay, Transitions
from thrust_rl_learner.buffers.step_store import StepStore
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.runtime.memory import MemoryNeeds

logger = logging.getLogger(__name__)

SLOWEST_RATE = 0.1  # as a share of the first
UNFINISHED_STEPS = 100_000  # that may wait for the end of their episodes, to be relabelled
FEWEST_PRETRAINING_UPDATES, MOST_PRETRAINING_UPDATES = 1000, 10_000


class OffPolicy(Algorithm):
    """An algorithm that learns from a replay. A subclass sets `model_state`, and defines `train_on`."""

    needs_whole_windows = False
    relabels_goals = trains_on_evaluations = True
    model_state: ModelState

    def __init__(self, setup: Setup, config: OffPolicyConfig, networks: Sequence[Sequence[int]] = ()) -> None:
        """Build the replay. `networks` are the hidden widths of each trained MLP, for the check of memory."""
        self._hindsight, self._episodes, copies = None, EpisodeJoiner(LONGEST_EPISODE), 1
        if (hindsight := setup.config.hindsight).enabled:
            if setup.config.memory.reach:
                raise UsageError("hindsight cannot relabel the steps of a history", "Leave one of them out.")
            self._hindsight = Hindsight(setup.spaces.observation, hindsight.goals, setup.compute_reward)
            copies += hindsight.goals
        self.config = config
        self.learning_rate = config.lr
        self._least_ratio, self._most_ratio = config.update_ratios
        self.flow = Flow.off_policy(self._least_ratio, config.slack_steps)
        setup.reserve_memory(self.spec.section, networks, config.batch_size, self.flow.budget)
        share = setup.config.evaluation.share * bool(setup.config.evaluation.episodes)
        self.most_steps = most_steps = copies * int((1 + share) * (setup.config.steps or config.replay_size))
        self._spaces, self._memory, self._copies = setup.spaces, setup.memory, copies
        self._history_steps = setup.history.steps
        self.replay = self._make_replay(config.replay_size, most_steps)
        self._keeps_steps = True
        self.saves_steps = True  # with its state; or else the run has them, and gives them to `restore_steps`
        self._has_masks = False
        self.imitation = Imitation(setup.spaces, self.replay)
        self.rewards: ReturnScaler | RewardScaler = ReturnScaler(config.gamma)
        # NumPy's generator, because its state means the same on every device.
        self.random = np.random.default_rng(child_seed(setup.seed, 3))
        self._received = 0
        self._steps_paid = float(config.warmup_steps)  # steps that are owed no further update
        self._warmup_steps = config.warmup_steps
        self._pretraining_updates = self._pretrained = 0  # those that are due in all, and those made
        self._optional_updates = 0.0
        self._warms_up_at_random = config.warmup_steps > 0

    @abstractmethod
    def train_on(self, rows: Array) -> Losses | None:
        """Run one update on these rows of the replay. Stop and return None if something is not finite."""

    def scaled_batch(self, rows: Array) -> Transitions[Array]:
        """Return these rows of the replay, with features and rewards scaled as the networks take them."""
        batch, scale = self.replay.transitions(rows), self.model_state.scaler
        rewards = batch.rewards / self.rewards.scale
        return batch._replace(
            features=scale(batch.features), next_features=scale(batch.next_features), rewards=rewards
        )

    @property
    def steps_trained(self) -> float:
        """The steps after the warm-up whose updates have been made."""
        return self._steps_paid - self._warmup_steps

    @property
    def is_warming_up(self) -> bool:
        return self._warms_up_at_random and self.steps_trained <= 0

    @property
    def is_pretraining(self) -> bool:
        """Whether updates on prior steps, or on a teacher's warm-up, are still due."""
        return self._pretrained < self._pretraining_updates

    @property
    def imitation_weight(self) -> float:
        halvings = max(0, self.steps_trained) / self.config.imitation_half_life
        return self.config.imitation_weight * math.pow(0.5, halvings)

    def falling_rate(self, slowing_steps: int, slowest: float = SLOWEST_RATE) -> float:
        """Return the learning rate over √(1 + steps / `slowing_steps`), a decay that needs no known end."""
        slowing = math.sqrt(1 + (self._pretrained + max(0, self.steps_trained)) / slowing_steps)
        return self.learning_rate * max(1 / slowing, slowest)

    def policy_share(self, tau: float) -> float:
        """Return how far a running mean of the weights moves. At first it is the plain mean of them all."""
        return max(tau, 1 / max(1, self._pretrained + self.steps_trained * self._least_ratio))

    def receive(self, fragment: Fragment, sender: str) -> None:
        if "action_mask" in fragment.columns and not self._has_masks and self._keeps_steps:
            self._has_masks = True
            step_bytes = self.replay.store.step_bytes + self._spaces.action.mask_width
            MemoryNeeds().add_replay(
                self.spec.section, step_bytes, min(self.replay.capacity, self.most_steps)
            )
        self._store(self.replay, fragment, sender)
        for _, episode in self._episodes.add(fragment, sender) if self._hindsight else ():
            self._store_relabelled(self.replay, episode)
        self._received += len(fragment)
        # Those that a busy learner leaves unused lapse, so that they do not all come in a burst later.
        extra = self._most_ratio - self._least_ratio
        steps = min(len(fragment), self._received - self._warmup_steps)
        self._optional_updates = min(self._optional_updates + extra * max(0, steps), extra * self.flow.budget)

    def replay_keeper(self) -> Self | None:
        """Return itself, unless a subclass may store other steps than those that came."""
        return self if type(self).receive is OffPolicy.receive else None

    @property
    def steps_to_restore(self) -> int:
        """How many of the latest steps that it has received would fill its replay as it is now."""
        return min(len(self.replay), len(self.replay) // self._copies + UNFINISHED_STEPS)

    def restore_steps(self, steps: Iterable[tuple[str, Fragment, bool]], size: int) -> None:
        """Fill the replay to this size. Each fragment has its sender, and whether it has been relabelled."""
        random = np.random.default_rng(size)
        for sender, fragment, is_relabelled in steps:
            self.replay.add(fragment, sender)
            if self._hindsight and not is_relabelled:
                for _, episode in self._episodes.add(fragment, sender):
                    self.replay.add(self._hindsight.relabel(episode, random), "hindsight")
        self.replay.keep_newest(size)

    def share_steps_of(self, keeper: Self) -> None:
        self.replay.store, self.replay.inputs = keeper.replay.store, keeper.replay.inputs
        self._keeps_steps = False

    def add_prior(self, episodes: Iterable[PriorEpisode], steps: int) -> None:
        capacity = min(steps * self._copies, self.config.replay_size)
        prior, share = self._make_replay(capacity, capacity), capacity / steps
        flags: list[bool] = []
        seen = 0
        for episode, is_demonstration in episodes:
            room = (capacity - len(prior)) // self._copies
            if room and len(prior) <= share * seen:  # so that a sample is spread over all of the data
                kept = episode.steps(0, min(room, len(episode)))
                self._store(prior, kept, "")
                self._store_relabelled(prior, kept)
                flags += [is_demonstration] * len(kept) + [False] * (self._copies - 1) * len(kept)
            seen += len(episode)
        if share < self._copies:
            logger.warning(
                "using a sample of %s of the data's %s steps. To use more, raise %s.replay_size.",
                *(f"{len(prior) // self._copies:,}", f"{steps:,}", self.spec.section),
            )
        self.replay.prior, self.imitation.is_demonstration = prior, np.array(flags, bool)
        self._warmup_steps, self._steps_paid, self._warms_up_at_random = 0, 0.0, False
        self._schedule_pretraining(len(prior))

    def steps_wanted(self) -> int:
        if self.is_pretraining:
            return 0 if self.replay.prior else max(0, max(1, self._warmup_steps) - len(self.replay))
        return max(0, _rounded_up(self._steps_paid + 1 / self._least_ratio) - self._received)

    def has_optional_update(self) -> bool:
        is_stocked = len(self.replay) >= max(1, self._warmup_steps)
        return self._optional_updates >= 1 and self.steps_trained > 0 and is_stocked

    def backlog(self) -> int:
        return max(0, self._received - _rounded_up(self._steps_paid)) if not self.steps_wanted() else 0

    def forget_steps(self, newest_kept: int) -> None:
        self._episodes.flush()
        if newest_kept * self._copies < len(self.replay):
            if self._keeps_steps:
                self.replay.keep_newest(newest_kept * self._copies)
            self._optional_updates = 0
            # The replay must hold a warm-up's worth of steps again before it is drawn from.
            self._steps_paid = max(self._steps_paid, self._received - newest_kept + self._warmup_steps)

    def update(self) -> Losses | None:
        if self.is_pretraining:
            if not self._pretrained:
                logger.info("pretraining for %s updates", f"{self._pretraining_updates:,}")
            self._pretrained += 1
        elif self.steps_wanted() and self.has_optional_update():
            self._optional_updates -= 1
        else:
            self._steps_paid += 1 / self._least_ratio
        return self.train_on(self.replay.draw(self.config.batch_size, self.random))

    def actor(self) -> Actor:
        return self.model_state.actor("random" if self.is_warming_up else "sample", self.rewards.scale)

    def state(self) -> State:
        values = {
            "learning_rate": self.learning_rate,
            "received": self._received,
            "steps_paid": self._steps_paid,
            "random": self.random.bit_generator.state,
            "warms_up_at_random": self._warms_up_at_random,
            "pretrained": self._pretrained,
        }
        tensors = self.model_state.tensors() | self.rewards.tensors() | self.imitation.tensors()
        if not (self._keeps_steps and self.saves_steps):
            return State(values, tensors)
        frozen = self.replay.store.freeze()
        return State(values, tensors, lambda: with_prefix("replay/", frozen.copy()))

    def load_state(self, state: State) -> None:
        self.model_state.load(state.tensors)
        if self._keeps_steps and self.saves_steps:
            self.replay.store.load(under_prefix("replay/", state.tensors))
        self.rewards.load(state.tensors)
        self.learning_rate = state.learning_rate
        self._steps_paid = state.number("steps_paid")
        self._received = int(state.number("received"))
        if self._received and not self.replay:  # no update may be owed until it has warmed up again
            self._steps_paid = max(self._steps_paid, self._received + self._warmup_steps)
        self._warms_up_at_random &= bool(state.values.get("warms_up_at_random", True))
        self.random.bit_generator.state = state.values["random"]
        self._pretrained = int(state.number("pretrained")) if "pretrained" in state.values else 0
        self.imitation.load(state.tensors)
        if self.imitation.teacher:
            self._schedule_pretraining(self._warmup_steps)

    def start_from(self, actor: Actor, state: State | None) -> None:
        self._warms_up_at_random = False
        if self.model_state.start_from(actor, state) and state:
            self.rewards.load(state.tensors)

    def follow_teacher(self, actor: Actor) -> None:
        """Let an earlier policy act through the warm-up, and imitate it from then on."""
        if actor.memory:
            self.model_state.check_memory(actor)
        self.imitation.follow(actor)
        self._warms_up_at_random = False
        self._schedule_pretraining(self._warmup_steps)

    def _schedule_pretraining(self, steps: int) -> None:
        updates = self.config.pretraining_updates
        if updates is None:
            updates = min(max(steps, FEWEST_PRETRAINING_UPDATES), MOST_PRETRAINING_UPDATES)
        self._pretraining_updates = max(self._pretraining_updates, updates)

    def _make_replay(self, capacity: int, most_steps: int) -> Replay:
        """Build a replay, unless the most steps that it will hold do not fit in memory."""
        step_bytes = StepStore(self._spaces, share_frames=True).step_bytes
        self._memory.add_replay(self.spec.section, step_bytes, min(capacity, most_steps))
        return Replay(self._spaces, capacity, self.config.gamma, self.config.n_steps, self._history_steps)

    def _store(self, replay: Replay, fragment: Fragment, sender: str) -> None:
        if self._keeps_steps:
            replay.add(fragment, sender)
        self.rewards.observe(fragment, sender)
        if self.model_state.scaler.learns:
            rows = np.arange(max(replay.store.start, replay.store.end - len(fragment)), replay.store.end)
            self.model_state.scaler.observe(replay.inputs.features(rows))

    def _store_relabelled(self, replay: Replay, episode: Fragment) -> None:
        if self._hindsight:
            self._store(replay, self._hindsight.relabel(episode, self.random), "hindsight")


def _rounded_up(steps: float) -> int:
    """Round up, but not for the error that adding fractions such as 1/3 leaves."""
    return math.ceil(steps - 1e-6)
