"""What replay algorithms share: the replay, the schedule of updates and the saved state."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from thrust_rl_core.archive import under_prefix, with_prefix
from thrust_rl_core.arrays import Array
from thrust_rl_core.config.schema import OffPolicyConfig
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.base import Algorithm, Flow, Losses, Setup, State
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.buffers.normalization import ReturnScaler, RewardScaler
from thrust_rl_learner.buffers.replay import Replay, Transitions
from thrust_rl_learner.buffers.step_store import StepStore
from thrust_rl_learner.networks.initializers import child_seed

SLOWEST_RATE = 0.1  # as a share of the first


class OffPolicy(Algorithm):
    """An algorithm that learns from a replay. A subclass sets `model_state`, and defines `train_on`."""

    needs_whole_windows = False
    model_state: ModelState

    def __init__(self, setup: Setup, config: OffPolicyConfig, networks: Sequence[Sequence[int]] = ()) -> None:
        """Build the replay. `networks` are the hidden widths of each trained MLP, for the check of memory."""
        self.config = config
        self.learning_rate = config.lr
        self._least_ratio, self._most_ratio = config.update_ratios
        self.flow = Flow.off_policy(self._least_ratio, config.slack_steps)
        setup.reserve_memory(self.spec.section, networks, config.batch_size, self.flow.budget)
        most_steps = min(config.replay_size, setup.config.steps or config.replay_size)
        setup.memory.add_replay(
            self.spec.section, StepStore(setup.spaces, share_frames=True).step_bytes, most_steps
        )
        self.replay = Replay(setup.spaces, config.replay_size, config.gamma, config.n_steps)
        self.rewards: ReturnScaler | RewardScaler = ReturnScaler(config.gamma)
        # NumPy's generator, because its state means the same on every device.
        self.random = np.random.default_rng(child_seed(setup.seed, 3))
        self._spaces = setup.spaces
        self._received = 0
        self._steps_paid = float(config.warmup_steps)  # steps that are owed no further update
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
        return self._steps_paid - self.config.warmup_steps

    @property
    def is_warming_up(self) -> bool:
        return self._warms_up_at_random and self.steps_trained <= 0

    def falling_rate(self, slowing_steps: int) -> float:
        """Return the learning rate over √(1 + steps / `slowing_steps`), a decay that needs no known end."""
        slowing = math.sqrt(1 + max(0, self.steps_trained) / slowing_steps)
        return self.learning_rate * max(1 / slowing, SLOWEST_RATE)

    def policy_share(self, tau: float) -> float:
        """Return how far a running mean of the weights moves. At first it is the plain mean of them all."""
        return max(tau, 1 / max(1, self.steps_trained * self._least_ratio))

    def receive(self, fragment: Fragment, sender: str) -> None:
        self.replay.add(fragment, sender)
        self._received += len(fragment)
        # Those that a busy learner leaves unused lapse, so that they do not all come in a burst later.
        extra = self._most_ratio - self._least_ratio
        steps = min(len(fragment), self._received - self.config.warmup_steps)
        self._optional_updates = min(self._optional_updates + extra * max(0, steps), extra * self.flow.budget)
        self.rewards.observe(fragment, sender)
        if self.model_state.scaler.learns:
            leaves = [leaf[fragment.rows] for leaf in fragment.observations]
            self.model_state.scaler.observe(self._spaces.observation.features(leaves))

    def steps_wanted(self) -> int:
        return max(0, _rounded_up(self._steps_paid + 1 / self._least_ratio) - self._received)

    def has_optional_update(self) -> bool:
        is_stocked = len(self.replay) >= max(1, self.config.warmup_steps)
        return self._optional_updates >= 1 and self.steps_trained > 0 and is_stocked

    def backlog(self) -> int:
        return max(0, self._received - _rounded_up(self._steps_paid)) if not self.steps_wanted() else 0

    def forget_steps(self, newest_kept: int) -> None:
        if newest_kept < len(self.replay):
            self.replay.keep_newest(newest_kept)
            self._optional_updates = 0
            # The replay must hold a warm-up's worth of steps again before it is drawn from.
            self._steps_paid = max(self._steps_paid, self._received - newest_kept + self.config.warmup_steps)

    def update(self) -> Losses | None:
        if self.steps_wanted() and self.has_optional_update():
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
        }
        tensors, frozen = self.model_state.tensors() | self.rewards.tensors(), self.replay.store.freeze()
        return State(values, tensors, lambda: with_prefix("replay/", frozen.copy()))

    def load_state(self, state: State) -> None:
        self.model_state.load(state.tensors)
        self.replay.store.load(under_prefix("replay/", state.tensors))
        self.rewards.load(state.tensors)
        self.learning_rate = state.learning_rate
        self._steps_paid = state.number("steps_paid")
        # No update may be owed while the replay is empty.
        self._received = int(state.number("received", high=2.0**62 if len(self.replay) else self._steps_paid))
        self._warms_up_at_random &= bool(state.values.get("warms_up_at_random", True))
        self.random.bit_generator.state = state.values["random"]

    def start_from(self, actor: Actor, state: State | None) -> None:
        self._warms_up_at_random = False
        if self.model_state.start_from(actor, state) and state:
            self.rewards.load(state.tensors)


def _rounded_up(steps: float) -> int:
    """Round up, but not for the error that adding fractions such as 1/3 leaves."""
    return math.ceil(steps - 1e-6)
