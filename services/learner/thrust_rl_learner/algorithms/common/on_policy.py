"""What A2C and PPO share: the queue of steps, the scale of returns and the entropy guard."""

import logging
import math
from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from typing import NamedTuple, cast

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.config import EntropyGuardConfig, OnPolicyConfig
from thrust_rl_core.config.algorithms import PPOConfig
from thrust_rl_core.errors import EntropyCollapse
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.base import Algorithm, Flow, Losses, Setup, State
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.buffers.memories import Sequences
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch, RolloutQueue
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.state_dict import Weight

logger = logging.getLogger(__name__)

TARGET_SIZE = 2.0  # the root mean square that value targets are scaled to
SCALE_RATE = 0.003  # for each 256 steps
LEAST_SHARE = 0.01  # of the first rewards; while there are none, the scale would shrink without end
FAR_LARGER = 1e12
SMALLEST_SCALE, LARGEST_SCALE = 1e-30, 1e30


class UpdateResult(NamedTuple):
    losses: Losses
    target_square: float  # the mean square of the value targets


class EntropyGuard:
    """Notices that a policy has stopped exploring."""

    def __init__(self, config: EntropyGuardConfig, algo: str = "a2c") -> None:
        self._config, self._algo = config, algo
        self.low_updates = 0
        self._warned = False

    def observe(self, entropy: float) -> EntropyCollapse | None:
        """Note an update's entropy. On a collapse, warn once or return the error to stop with."""
        config = self._config
        self.low_updates = self.low_updates + 1 if entropy < config.threshold else 0
        if self.low_updates < config.patience:
            return None
        message = (
            f"entropy collapse: the policy's entropy was below {config.threshold:g} for {self.low_updates} "
            f"updates in a row. Unless the task is solved, lower --lr or raise {self._algo}.entropy_coef."
        )
        if config.response == "stop":
            return EntropyCollapse(message)
        if not self._warned:
            logger.warning(message)
            self._warned = True
        return None


class OnPolicy(Algorithm):
    """An algorithm that trains on each batch of fresh traces once. A subclass has the networks."""

    needs_whole_windows, shares_steps = False, True
    model_state: ModelState
    _value_head: list[Weight]  # the weight and the bias of the critic's last layer

    def __init__(self, setup: Setup) -> None:
        config: OnPolicyConfig = self.spec.settings(setup.config)
        self.config = config
        self.learning_rate = config.lr
        self.flow = Flow.on_policy(config.batch_size, config.max_policy_lag)
        networks = [config.hidden] * (1 if config.shared_trunk else 2)
        setup.reserve_memory(self.spec.section, networks, config.batch_size, self.flow.budget)
        # Steps that a window holds back are as old as it is long, so no lag limit can apply.
        max_lag = None if setup.config.window.holds_steps else config.max_policy_lag
        sizes = (config.batch_size, config.trace_length)
        queue = RolloutQueue(setup.spaces, *sizes, max_lag, setup.config.memory)
        self._queue: RolloutQueue = cast(OnPolicy, setup.sibling)._queue if setup.sibling else queue
        self._shuffler = np.random.default_rng(child_seed(setup.seed, 3))
        guard = EntropyGuard(config.entropy_guard, self.spec.name)
        self._guard = guard if setup.spaces.action.discrete else None
        self._alarm: Exception | None = None
        self._critic_only_steps = 0  # those that are left of the critic's warm-up
        self.return_scale = 1.0
        self._scale_weight = self._least_scale = 0.0  # the latter until there is a reward
        # The reach jumps up whenever all copies end an episode together, so the least of these is reported.
        self._reaches = deque[int](maxlen=100)

    def receive(self, fragment: Fragment, sender: str) -> None:
        if self._queue.max_lag == 0 and fragment.segments[0].agent_id:
            # An agent's step is whole only at its next turn, which may follow an update.
            self._queue.max_lag = 1
        self._queue.add(fragment, sender)

    def steps_wanted(self) -> int:
        return max(0, self.config.batch_size - len(self._queue) + self.steps_held())

    def backlog(self) -> int:
        return len(self._queue)

    def steps_held(self) -> int:
        return 0 if self.flow.lock_step else self._queue.held

    def release_held_steps(self) -> None:
        self._queue.close_traces()

    def drop_stale(self, version: int) -> Counter[str]:
        return self._queue.set_version(version)

    def forget_steps(self, newest_kept: int) -> None:
        if len(self._queue) > newest_kept:
            self._queue.clear()

    def update(self) -> Losses | None:
        self._reaches.append(self._queue.reach)
        batch = self._queue.take()
        new_scale = self._new_scale(batch.rewards)
        with self.model_state.policy_unchanged() if self._critic_only_steps else nullcontext():
            result = self._train(batch._replace(rewards=batch.rewards / (new_scale or self.return_scale)))
        self._critic_only_steps = max(0, self._critic_only_steps - len(batch.rewards))
        if result is None:
            return None
        # Only now, so that the steps were scaled as the policy that took them had it.
        self.model_state.scaler.observe(batch.features)
        if self.model_state.state_scaler and batch.states is not None:
            self.model_state.state_scaler.observe(batch.states)
        length = len(batch.rewards) / len(batch.ends)
        result.losses.extras.update(
            policy_lag=self._queue.mean_lag, mean_trace_length=length, trace_limit=min(self._reaches)
        )
        if new_scale:
            self.return_scale, self._least_scale = new_scale, LEAST_SHARE * min(new_scale, 1)
        if self.config.scale_returns:
            if self._least_scale:
                self._rescale(result.target_square)
            result.losses.extras["return_scale"] = self.return_scale
        if self._guard and result.losses.entropy is not None:
            self._alarm = self._guard.observe(result.losses.entropy)
        return result.losses

    def alarm(self) -> Exception | None:
        return self._alarm

    def actor(self) -> Actor:
        return self.model_state.actor("sample", self.return_scale)

    def state(self) -> State:
        values = {
            "learning_rate": self.learning_rate,
            "return_scale": self.return_scale,
            "return_scale_weight": self._scale_weight,
            "least_scale": self._least_scale,
            "low_entropy_updates": self._guard.low_updates if self._guard else 0,
            "critic_only_steps": self._critic_only_steps,
            "random": self._shuffler.bit_generator.state,
        }
        return State(values, self.model_state.tensors(), self._queue.tensors().copy)

    def load_state(self, state: State) -> None:
        self.model_state.load(state.tensors)
        if not self._queue:  # or else another member of the population has
            self._queue.load(state.tensors)
        self.learning_rate = state.learning_rate
        self._load_scale(state)
        self._shuffler.bit_generator.state = state.values["random"]
        self._critic_only_steps = int(state.number("critic_only_steps"))
        if self._guard:
            self._guard.low_updates = int(state.number("low_entropy_updates"))

    def start_from(self, actor: Actor, state: State | None) -> None:
        if self.model_state.start_from(actor, state) and state:
            self._load_scale(state)
        else:  # a new critic's advantages would lead the policy astray
            self._critic_only_steps = self.config.critic_warmup_steps

    @abstractmethod
    def _train(self, batch: RolloutBatch[Array]) -> UpdateResult | None:
        """Take the gradient steps of one update. Stop and return None if something is not finite."""

    def _minibatches(self, config: PPOConfig, sequences: Sequences[Array] | None = None) -> Iterator[Array]:
        """Yield the rows of each minibatch of each epoch, shuffled so that a sequence stays together."""
        count = math.ceil(config.batch_size / config.minibatch_size)
        for _ in range(config.epochs):
            order = self._shuffler.permutation(config.batch_size)
            if sequences:
                order = order[sequences.sequence[: config.batch_size]].argsort(kind="stable")
            yield from np.array_split(order, count)

    def _parameter_groups(self, names: Collection[str]) -> list[tuple[list[str], float]]:
        """Sort parameters into those that are clipped together, each group with its multiple of the rate."""
        parts = ("actor.", "critic.", "encoder.", "memory.")
        actor, critic, encoder, memory = ([name for name in names if name.startswith(part)] for part in parts)
        if self.config.shared_trunk:
            return [(actor + critic + encoder + memory, 1.0)]
        groups = [(actor, 1.0), (critic, self.config.critic_lr_ratio), (encoder, 1.0), (memory, 1.0)]
        return [group for group in groups if group[0]]

    def _load_scale(self, state: State) -> None:
        self.return_scale = state.number("return_scale", SMALLEST_SCALE, LARGEST_SCALE)
        self._scale_weight = state.number("return_scale_weight", high=1)
        self._least_scale = state.number("least_scale", high=1)

    def _new_scale(self, rewards: Array) -> float | None:
        """Return the size of the first rewards, or of any beside which the earlier ones were nothing.

        That becomes the critic's unit, so the size of rewards makes no difference to learning.
        """
        sizes = np.abs(rewards[rewards != 0])
        if not (self.config.scale_returns and len(sizes)):
            return None
        if self._least_scale and sizes.max() < FAR_LARGER * self.return_scale:
            return None
        size = min(max(float(np.quantile(sizes, 0.9, method="lower")), SMALLEST_SCALE), LARGEST_SCALE)
        return size if not self._least_scale or size > FAR_LARGER * self.return_scale else None

    def _rescale(self, target_square: float) -> None:
        """Move the critic's unit toward the size of returns, and its last layer so that no value changes."""
        rate = 1 - (1 - SCALE_RATE) ** max(1, self.config.batch_size / 256)
        self._scale_weight += rate * (1 - self._scale_weight)
        share = rate / self._scale_weight  # makes the first updates a plain average
        square = (1 - share) + share * target_square / TARGET_SIZE**2
        least = max(self._least_scale, SMALLEST_SCALE)
        scale = min(max(self.return_scale * math.sqrt(square), least), LARGEST_SCALE)
        for weight in self._value_head:
            weight *= self.return_scale / scale
        self.return_scale = scale
