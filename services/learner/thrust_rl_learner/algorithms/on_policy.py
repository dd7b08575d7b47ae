"""What A2C and PPO share: the queue of steps, the engine, the scale of returns and the entropy guard."""

import math
from abc import abstractmethod
from collections import Counter
from itertools import pairwise

from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.base import Algorithm, Flow, Losses, Setup, State
from thrust_rl_learner.algorithms.engine import OnPolicyEngine, Progress, suits_hand
from thrust_rl_learner.algorithms.entropy_guard import EntropyGuard
from thrust_rl_learner.algorithms.numpy_mlp.actor_critic import HandOnPolicy
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch, RolloutQueue
from thrust_rl_learner.runtime.memory import check_training

SMALL_NETWORK = 50_000  # weights, whose update is less work than launching it on a GPU
TARGET_SIZE = 2.0  # the root mean square that value targets are scaled to
SCALE_RATE = 0.003  # for each 256 steps
SMALLEST_SCALE = 0.01  # while every reward is 0, the scale would otherwise shrink without end
LARGEST_SCALE = 1e30


class OnPolicy(Algorithm):
    needs_whole_windows = False

    def __init__(self, setup: Setup, name: str) -> None:
        """`name` is that of the config's section."""
        self.config: OnPolicyConfig = getattr(setup.config, name)
        config, spaces = self.config, setup.spaces
        self.learning_rate = config.lr
        self.flow = Flow.on_policy(config.batch_size, config.max_policy_lag)
        check_training(
            setup, name, config.hidden, 2 - config.shared_trunk, config.batch_size, self.flow.budget
        )
        # Steps that a window holds back are as old as it is long, so no lag limit can apply.
        max_lag = None if setup.config.window.holds_steps else config.max_policy_lag
        self._queue = RolloutQueue(spaces, config.batch_size, config.trace_length, max_lag)
        self._guard = None if spaces.action.continuous else EntropyGuard(config.entropy_guard, name)
        self._alarm: Exception | None = None
        self.return_scale, self._scale_weight = 1.0, 0.0
        self.engine = _engine(setup, config)
        self.device = self.engine.device
        head = f"critic.layers.{0 if config.shared_trunk else len(config.hidden)}."
        self._critic_head = [weight for key, weight in self.engine.weights.items() if key.startswith(head)]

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
        reach, steps = self._queue.reach, self._queue.take()
        progress = self._train(steps._replace(rewards=steps.rewards / self.return_scale))
        if progress is None:
            return None
        # Only now, so that the steps were scaled as the policy that took them had it.
        self.engine.scaler.observe(steps.features)
        progress.losses.extras.update(
            policy_lag=self._queue.mean_lag,
            mean_trace_length=len(steps.rewards) / len(steps.end_features),
            trace_limit=reach,
        )
        if self.config.scale_returns:
            self._rescale(progress.target_square)
            progress.losses.extras["return_scale"] = self.return_scale
        if self._guard:
            self._alarm = self._guard.observe(progress.losses.entropy)
        return progress.losses

    def alarm(self) -> Exception | None:
        return self._alarm

    def actor(self) -> Actor:
        return self.engine.actor("sample", self.return_scale)

    def state(self) -> State:
        values = {
            "learning_rate": self.learning_rate,
            "return_scale": self.return_scale,
            "return_scale_weight": self._scale_weight,
            "low_entropy_updates": self._guard.low_updates if self._guard else 0,
        }
        return State(values, self.engine.tensors() | self._queue.tensors())

    def load_state(self, state: State) -> None:
        self.engine.load(state.tensors)
        self._queue.load(state.tensors)
        self.learning_rate = state.learning_rate
        self._load_scale(state)
        if self._guard:
            self._guard.low_updates = int(state.number("low_entropy_updates"))

    def start_from(self, actor: Actor, state: State | None) -> None:
        if self.engine.start_from(actor, state) and state:
            self._load_scale(state)

    @abstractmethod
    def _train(self, steps: RolloutBatch) -> Progress | None:
        """Take the gradient steps of one update."""

    def _load_scale(self, state: State) -> None:
        self.return_scale = state.number("return_scale", SMALLEST_SCALE, LARGEST_SCALE)
        self._scale_weight = state.number("return_scale_weight", high=1)

    def _rescale(self, target_square: float) -> None:
        """Move the critic's unit toward the size of returns, and its last layer so that no value changes."""
        rate = 1 - (1 - SCALE_RATE) ** max(1, self.config.batch_size / 256)
        self._scale_weight += rate * (1 - self._scale_weight)
        share = rate / self._scale_weight  # makes the first updates a plain average
        square = (1 - share) + share * target_square / TARGET_SIZE**2
        scale = min(max(self.return_scale * math.sqrt(square), SMALLEST_SCALE), LARGEST_SCALE)
        for weight in self._critic_head:
            weight *= self.return_scale / scale
        self.return_scale = scale


def _engine(setup: Setup, config: OnPolicyConfig) -> OnPolicyEngine:
    size = sum(
        inputs * outputs for inputs, outputs in pairwise([setup.spaces.observation.width, *config.hidden])
    )
    if suits_hand(setup) and (
        setup.device == "cpu" or (setup.config.device == "auto" and size <= SMALL_NETWORK)
    ):
        return HandOnPolicy(setup, config)
    from thrust_rl_learner.algorithms.actor_critic import AutogradOnPolicy

    return AutogradOnPolicy(setup, config)
