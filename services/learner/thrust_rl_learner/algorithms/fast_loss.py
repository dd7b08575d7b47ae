"""A2C's and PPO's losses with their gradients by hand, for small networks on one CPU."""

from collections.abc import Iterator, Sequence

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_learner.algorithms.base import Losses
from thrust_rl_learner.algorithms.objectives import MAX_LOG_RATIO, Estimates, Slope, estimate
from thrust_rl_learner.networks.actor_critic import ActorCritic
from thrust_rl_learner.networks.adam import Adam
from thrust_rl_learner.networks.by_hand import HandNetworks, Pass
from thrust_rl_learner.step_queue import Steps


class FastLoss:
    """It does what `AutogradLoss` does. Whatever is not finite is caught before the step."""

    def __init__(self, config: OnPolicyConfig, networks: ActorCritic, optimisers: Sequence[Adam]) -> None:
        self._config, self._scaler = config, networks.front.scaler
        self._networks = HandNetworks(networks, optimisers)

    @np.errstate(all="ignore")
    def a2c(self, steps: Steps) -> tuple[Estimates, Slope]:
        done = self._networks.forward(self._scaler(steps.features), steps.actions, steps.masks)
        estimates = self._estimates(steps, done)
        gain = float(done.policy.log_prob @ estimates.advantages)
        return estimates, self._slope(done, gain, estimates.advantages, estimates.targets)

    @np.errstate(all="ignore")
    def ppo(
        self, steps: Steps, minibatches: Sequence[Array], clip: float
    ) -> tuple[Estimates, Iterator[Slope]]:
        steps = steps._replace(features=self._scaler(steps.features))
        estimates = self._estimates(steps, self._networks.forward(steps.features, steps.actions, steps.masks))
        return estimates, (self._ppo_slope(steps, estimates, rows, clip) for rows in minibatches)

    @np.errstate(all="ignore")
    def _ppo_slope(self, scaled: Steps, estimates: Estimates, rows: Array, clip: float) -> Slope:
        masks = None if scaled.masks is None else scaled.masks[rows]
        done = self._networks.forward(scaled.features[rows], scaled.actions[rows], masks)
        log_ratios, advantages = done.policy.log_prob - estimates.log_probs[rows], estimates.advantages[rows]
        ratios = np.exp(np.minimum(log_ratios, MAX_LOG_RATIO))
        bounded = ratios.clip(1 - clip, 1 + clip)
        free, flat = ratios * advantages, bounded * advantages
        of_log_probs = free * ((free <= flat) & (log_ratios <= MAX_LOG_RATIO))
        slope = self._slope(done, float(np.minimum(free, flat).sum()), of_log_probs, estimates.targets[rows])
        slope.losses.extras["clip_fraction"] = np.count_nonzero(ratios != bounded) / len(rows)
        return slope

    def _estimates(self, steps: Steps, done: Pass) -> Estimates:
        log_probs, size = done.policy.log_prob, len(steps.rewards)
        log_ratios = log_probs - steps.log_probs
        ratios = np.exp(np.minimum(log_ratios, MAX_LOG_RATIO))
        end_values = self._networks.values(self._scaler(steps.end_features))
        estimates = estimate(
            self._config, ratios, done.values, end_values, steps.rewards, steps.terminated, steps.last
        )
        targets, advantages = (each.astype(np.float32) for each in estimates)
        kl_divergence = float((ratios - 1 - log_ratios).sum()) / size
        return Estimates(log_probs, targets, advantages, kl_divergence, float(targets @ targets) / size)

    def _slope(self, done: Pass, gain: float, of_log_probs: Array, targets: Array) -> Slope:
        """`gain` is the sum of the policy's objective, and `of_log_probs` the gradient of that."""
        config, size, errors = self._config, len(targets), done.values - targets
        gradients = self._networks.backward(
            done, -of_log_probs / size, -config.entropy_coef, 2 * config.value_coef / size * errors
        )
        policy_loss, value_loss, entropy = -gain / size, float(errors @ errors) / size, done.policy.entropy
        total = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy
        return Slope(gradients, Losses(total, policy_loss, value_loss, entropy))
