"""Soft actor-critic."""

import math

import numpy as np

from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.base import Algorithm, Flow, Losses, Setup, State
from thrust_rl_learner.algorithms.engine import SACEngine, sac_widths, suits_hand
from thrust_rl_learner.algorithms.numpy_mlp.sac import HandSAC
from thrust_rl_learner.buffers.normalization import RewardScaler
from thrust_rl_learner.buffers.replay import Replay
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.state_dict import assign, copy_out
from thrust_rl_learner.runtime.memory import check_training


class SAC(Algorithm):
    needs_whole_windows = False

    def __init__(self, setup: Setup) -> None:
        self.config, self._spaces = setup.config.sac, setup.spaces
        config = self.config
        self.learning_rate = config.lr
        self.flow = Flow.off_policy(config.updates_per_step, config.slack_steps)
        check_training(setup, "sac", sac_widths(setup), 3, config.batch_size, self.flow.budget)
        setup.memory.replays.append(setup.spaces)
        self.replay = Replay(setup.spaces, config.replay_size)
        self.rewards = RewardScaler(config.scale_rewards)
        # NumPy's generator, because its state means the same on every device.
        self.random = np.random.default_rng(child_seed(setup.seed, 3))
        self._received = 0
        self._steps_paid = float(config.warmup_steps)  # steps that are owed no further update
        self._warms_up_at_random = config.warmup_steps > 0
        self.engine = _engine(setup, self.replay)
        self.device = self.engine.device

    def receive(self, fragment: Fragment, sender: str) -> None:
        self.replay.add(fragment)
        self._received += len(fragment)
        self.rewards.observe(fragment.columns["reward"])
        if self.engine.scaler.learns:
            leaves = [leaf[fragment.rows] for leaf in fragment.observations]
            self.engine.scaler.observe(self._spaces.observation.features(leaves))

    def steps_wanted(self) -> int:
        return max(0, _rounded_up(self._steps_paid + 1 / self.config.updates_per_step) - self._received)

    def backlog(self) -> int:
        return max(0, self._received - _rounded_up(self._steps_paid)) if not self.steps_wanted() else 0

    def forget_steps(self, newest_kept: int) -> None:
        if newest_kept < len(self.replay):
            self.replay.keep_newest(newest_kept)
            # The replay must hold a warm-up's worth of steps again before it is drawn from.
            self._steps_paid = max(self._steps_paid, self._received - newest_kept + self.config.warmup_steps)

    def update(self) -> Losses | None:
        self._steps_paid += 1 / self.config.updates_per_step
        indices = self.replay.draw(self.config.batch_size, self.random)
        noise = self.random.standard_normal((2, len(indices), self._spaces.action.size), np.float32)
        return self.engine.update(indices, noise, self.rewards.scale, self.learning_rate)

    def actor(self) -> Actor:
        warming_up = self._warms_up_at_random and self._steps_paid <= self.config.warmup_steps
        return self.engine.actor("random" if warming_up else "sample", self.rewards.scale)

    def state(self) -> State:
        values = {
            "learning_rate": self.learning_rate,
            "received": self._received,
            "steps_paid": self._steps_paid,
            "random": self.random.bit_generator.state,
            "warms_up_at_random": self._warms_up_at_random,
        }
        return State(values, self.engine.tensors() | self.rewards.tensors(), self.replay.freeze().copy)

    def load_state(self, state: State) -> None:
        self.engine.load(state.tensors)
        self.replay.load_state(state.tensors)
        self.rewards.load(state.tensors)
        self.learning_rate = state.learning_rate
        self._steps_paid = state.number("steps_paid")
        # No update may be owed while the replay is empty.
        self._received = int(state.number("received", high=2.0**62 if len(self.replay) else self._steps_paid))
        self._warms_up_at_random &= bool(state.values.get("warms_up_at_random", True))
        self.random.bit_generator.state = state.values["random"]

    def start_from(self, actor: Actor, state: State | None) -> None:
        self._warms_up_at_random = False
        if self.engine.start_from(actor, state) and state:
            self.rewards.load(state.tensors)
            return
        weights = self.engine.weights
        encoder = {f"target_{name}": each for name, each in weights.items() if name.startswith("encoder.")}
        assign({name: weights[name] for name in encoder}, copy_out(encoder))


def _engine(setup: Setup, replay: Replay) -> SACEngine:
    if setup.device == "cpu" and suits_hand(setup):
        return HandSAC(setup, replay)
    from thrust_rl_learner.algorithms.sac_update import AutogradSAC

    return AutogradSAC(setup, replay)


def _rounded_up(steps: float) -> int:
    """Round up, but not for the error that adding fractions such as 1/3 leaves."""
    return math.ceil(steps - 1e-6)
