"""A2C's and PPO's updates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_learner.algorithms.base import Losses, Setup
from thrust_rl_learner.algorithms.engine import OnPolicyEngine, Progress
from thrust_rl_learner.algorithms.numpy_mlp.adam import Adam, Arrays, descend
from thrust_rl_learner.algorithms.numpy_mlp.distributions import Categorical, Gaussian
from thrust_rl_learner.algorithms.numpy_mlp.mlp import NumpyMLP, prefixed
from thrust_rl_learner.algorithms.returns import MAX_LOG_RATIO, estimate
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch
from thrust_rl_learner.networks.initializers import child_seed, mlp_weights


class _Pass(NamedTuple):
    """What a forward pass gives, and what it leaves for the backward one."""

    policy: Categorical | Gaussian
    values: Array  # [B]
    actor_activations: list[Array]
    critic_activations: list[Array]


class _Estimates(NamedTuple):
    targets: Array
    advantages: Array
    kl_divergence: float
    target_square: float


class HandOnPolicy(OnPolicyEngine):
    optimisers: list[Adam]

    def __init__(self, setup: Setup, config: OnPolicyConfig) -> None:
        super().__init__(setup, config)
        action, trunk = setup.spaces.action, [setup.spaces.observation.width, *config.hidden]
        self._choices = action.choices
        first: Arrays = {"actor.log_std": np.zeros(action.size, np.float32)} if action.continuous else {}
        widths = [*trunk, sum(action.choices) or action.size]
        first |= prefixed("actor", mlp_weights(widths, "orthogonal", child_seed(setup.seed, 0)))
        widths = [trunk[-1], 1] if config.shared_trunk else [*trunk, 1]
        first |= prefixed(
            "critic", mlp_weights(widths, "orthogonal", child_seed(setup.seed, 1), head_gain=1.0)
        )
        self.optimisers = [
            Adam(
                {name: first[name] for name in names},
                ratio,
                (config.adam_beta1, config.adam_beta2),
                config.adam_eps,
            )
            for names, ratio in self._groups(list(first))
        ]
        self.weights = weights = {
            name: view for each in self.optimisers for name, view in each.weights.items()
        }
        self._gradients = {name: view for each in self.optimisers for name, view in each.gradients.items()}
        self._actor, self._critic = (
            NumpyMLP(name, weights, self._gradients, config.activation) for name in ("actor", "critic")
        )

    @np.errstate(all="ignore")  # whatever is not finite is caught before the step
    def a2c(self, steps: RolloutBatch, rate: float) -> Progress | None:
        done = self._forward(self.scaler(steps.features), steps.actions, steps.masks)
        estimates = self._estimates(steps, done)
        gain = float(done.policy.log_prob @ estimates.advantages)
        figures = self._step(done, gain, estimates.advantages, estimates.targets, rate)
        return (
            Progress(Losses(*figures, estimates.kl_divergence), estimates.target_square) if figures else None
        )

    @np.errstate(all="ignore")
    def ppo(
        self, steps: RolloutBatch, minibatches: Sequence[Array], clip: float, rate: float
    ) -> Progress | None:
        scaled = self.scaler(steps.features)
        before = self._forward(scaled, steps.actions, steps.masks)
        estimates, all_figures = self._estimates(steps, before), []
        for rows in minibatches:
            done = self._forward(
                scaled[rows], steps.actions[rows], None if steps.masks is None else steps.masks[rows]
            )
            log_ratios, advantages = (
                done.policy.log_prob - before.policy.log_prob[rows],
                estimates.advantages[rows],
            )
            ratios = np.exp(np.minimum(log_ratios, MAX_LOG_RATIO))
            bounded = np.minimum(np.maximum(ratios, 1 - clip), 1 + clip)
            free, flat = ratios * advantages, bounded * advantages
            grad_log_probs = free * ((free <= flat) & (log_ratios <= MAX_LOG_RATIO))
            gain = float(np.minimum(free, flat).sum())
            if not (figures := self._step(done, gain, grad_log_probs, estimates.targets[rows], rate)):
                return None
            all_figures.append((*figures, np.count_nonzero(ratios != bounded) / len(rows)))
        total, policy, value, entropy, clipped = np.mean(all_figures, axis=0).tolist()
        losses = Losses(
            total, policy, value, entropy, estimates.kl_divergence, extras={"clip_fraction": clipped}
        )
        return Progress(losses, estimates.target_square)

    def _forward(self, scaled: Array, actions: Array, masks: Array | None) -> _Pass:
        actor_activations = self._actor.forward(scaled.T)
        critic_activations = self._critic.forward(
            actor_activations[-2] if self._config.shared_trunk else scaled.T
        )
        if self._choices:
            policy: Categorical | Gaussian = Categorical(actor_activations[-1], self._choices, actions, masks)
        else:
            policy = Gaussian(
                actor_activations[-1],
                self.weights["actor.log_std"],
                self._gradients["actor.log_std"],
                actions,
            )
        return _Pass(policy, critic_activations[-1][0], actor_activations, critic_activations)

    def _estimates(self, steps: RolloutBatch, done: _Pass) -> _Estimates:
        size, ends = len(steps.rewards), self.scaler(steps.end_features).T
        end_values = self._critic.forward(
            self._actor.forward(ends)[-2] if self._config.shared_trunk else ends
        )[-1][0]
        log_ratios = done.policy.log_prob - steps.log_probs
        ratios = np.exp(np.minimum(log_ratios, MAX_LOG_RATIO))
        estimates = estimate(
            self._config,
            ratios,
            done.values,
            steps.last,
            end_values,
            steps.rewards,
            steps.terminated,
            steps.last,
        )
        targets, advantages = (each.astype(np.float32) for each in estimates)
        kl_divergence, target_square = (
            float((ratios - 1 - log_ratios).sum()) / size,
            float(targets @ targets) / size,
        )
        if not math.isfinite(kl_divergence + target_square):
            targets[:] = np.nan  # so that no step is taken
        return _Estimates(targets, advantages, kl_divergence, target_square)

    def _step(
        self, done: _Pass, gain: float, grad_log_probs: Array, targets: Array, rate: float
    ) -> tuple[float, float, float, float] | None:
        """Step, and return the four losses. `grad_log_probs` is the gradient of the objective, `gain`."""
        config, size, errors = self._config, len(targets), done.values - targets
        grad_values = (2 * config.value_coef / size * errors)[None]
        self._critic.backward(done.critic_activations, grad_values)
        grad_trunk = (
            self._critic.input_grad(done.critic_activations, grad_values) if config.shared_trunk else None
        )
        self._actor.backward(
            done.actor_activations,
            done.policy.backward(-grad_log_probs / size, -config.entropy_coef),
            grad_trunk,
        )
        policy_loss, value_loss, entropy = -gain / size, float(errors @ errors) / size, done.policy.entropy
        total = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy
        stepped = math.isfinite(total) and descend(self.optimisers, rate, config.max_grad_norm)
        return (total, policy_loss, value_loss, entropy) if stepped else None
