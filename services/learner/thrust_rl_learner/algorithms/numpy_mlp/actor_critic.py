"""A2C's and PPO's updates in NumPy."""

import math
from typing import NamedTuple

import numpy as np

from thrust_rl_core.archive import with_prefix
from thrust_rl_core.arrays import Array
from thrust_rl_core.config.algorithms import PPOConfig
from thrust_rl_learner.algorithms.base import Losses, Setup
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.algorithms.common.on_policy import OnPolicy, UpdateResult
from thrust_rl_learner.algorithms.numpy_mlp.adam import Adam, Arrays, descend
from thrust_rl_learner.algorithms.numpy_mlp.distributions import Categorical, Gaussian
from thrust_rl_learner.algorithms.numpy_mlp.mlp import NumpyMLP
from thrust_rl_learner.algorithms.specs import A2C_SPEC, PPO_SPEC
from thrust_rl_learner.buffers.returns import MAX_LOG_RATIO, targets_and_advantages
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch
from thrust_rl_learner.networks.initializers import child_seed, mlp_weights


class _ForwardPass(NamedTuple):
    """The outputs of a forward pass, and the activations that the backward pass needs."""

    policy: Categorical | Gaussian
    values: Array  # [B]
    actor_activations: list[Array]
    critic_activations: list[Array]


class _Estimates(NamedTuple):
    targets: Array
    advantages: Array
    kl_divergence: float
    target_square: float


class NumpyActorCritic(OnPolicy):
    """The NumPy counterpart of `ActorCritic`."""

    device = "cpu"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, action = self.config, setup.spaces.action
        self._heads = action.heads("gaussian")
        trunk = [setup.spaces.observation.width, *config.hidden]
        first: Arrays = {"actor.log_std": np.zeros(action.size, np.float32)} if action.continuous else {}
        widths = [*trunk, self._heads[-1].outputs.stop]
        first |= with_prefix("actor.", mlp_weights(widths, "orthogonal", child_seed(setup.seed, 0)))
        widths = [trunk[-1], 1] if config.shared_trunk else [*trunk, 1]
        first |= with_prefix("critic.", mlp_weights(widths, "orthogonal", child_seed(setup.seed, 1), 1.0))
        betas = (config.adam_beta1, config.adam_beta2)
        self._optimisers = [
            Adam({name: first[name] for name in names}, ratio, betas, config.adam_eps)
            for names, ratio in self._parameter_groups(first)
        ]
        weights = {name: view for each in self._optimisers for name, view in each.weights.items()}
        self._gradients = {name: view for each in self._optimisers for name, view in each.gradients.items()}
        self._actor = NumpyMLP("actor", weights, self._gradients, config.activation)
        self._critic = NumpyMLP("critic", weights, self._gradients, config.activation)
        self._value_head = list(self._critic.layers[-1])
        kind = self._heads[0].distribution
        self.model_state = ModelState(setup, weights, self._optimisers, config.activation, kind)

    def _forward(self, scaled: Array, actions: Array, masks: Array | None) -> _ForwardPass:
        actor_activations = self._actor.forward(scaled.T)
        critic_input = actor_activations[-2] if self.config.shared_trunk else scaled.T
        critic_activations = self._critic.forward(critic_input)
        if self._heads[0].distribution == "categorical":
            policy: Categorical | Gaussian = Categorical(actor_activations[-1], self._heads, actions, masks)
        else:
            log_std = self.model_state.weights["actor.log_std"]
            policy = Gaussian(actor_activations[-1], log_std, self._gradients["actor.log_std"], actions)
        return _ForwardPass(policy, critic_activations[-1][0], actor_activations, critic_activations)

    def _estimates(self, batch: RolloutBatch[Array], forward: _ForwardPass) -> _Estimates:
        size, ends = len(batch.rewards), self.model_state.scaler(batch.end_features).T
        critic_input = self._actor.forward(ends)[-2] if self.config.shared_trunk else ends
        end_values = self._critic.forward(critic_input)[-1][0]
        log_ratios = forward.policy.log_prob - batch.log_probs
        ratios = np.exp(np.minimum(log_ratios, MAX_LOG_RATIO))
        estimates = targets_and_advantages(self.config, batch, ratios, forward.values, end_values)
        targets, advantages = (each.astype(np.float32) for each in estimates)
        kl_divergence = float((ratios - 1 - log_ratios).sum()) / size
        target_square = float(targets @ targets) / size
        if not math.isfinite(kl_divergence + target_square):
            targets[:] = np.nan  # so that no step is taken
        return _Estimates(targets, advantages, kl_divergence, target_square)

    def _step(
        self, forward: _ForwardPass, objective: float, grad_log_probs: Array, targets: Array
    ) -> tuple[float, float, float, float] | None:
        """Take a step, and return the four losses. `grad_log_probs` is the gradient of `objective`."""
        config, size, errors = self.config, len(targets), forward.values - targets
        grad_values = (2 * config.value_coef / size * errors)[None]
        self._critic.backward(forward.critic_activations, grad_values)
        grad_trunk = np.dot(self._value_head[0].T, grad_values) if config.shared_trunk else None
        grad_outputs = forward.policy.backward(-grad_log_probs / size, -config.entropy_coef)
        self._actor.backward(forward.actor_activations, grad_outputs, grad_trunk)
        policy_loss = -objective / size
        value_loss = float(errors @ errors) / size
        entropy = forward.policy.entropy
        total = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy
        stepped = math.isfinite(total) and descend(self._optimisers, self.learning_rate, config.max_grad_norm)
        return (total, policy_loss, value_loss, entropy) if stepped else None


class NumpyA2C(NumpyActorCritic):
    spec = A2C_SPEC

    @np.errstate(all="ignore")  # whatever is not finite is caught before the step
    def _train(self, batch: RolloutBatch[Array]) -> UpdateResult | None:
        forward = self._forward(self.model_state.scaler(batch.features), batch.actions, batch.masks)
        estimates = self._estimates(batch, forward)
        objective = float(forward.policy.log_prob @ estimates.advantages)
        metrics = self._step(forward, objective, estimates.advantages, estimates.targets)
        if metrics is None:
            return None
        return UpdateResult(Losses(*metrics, estimates.kl_divergence), estimates.target_square)


class NumpyPPO(NumpyActorCritic):
    spec = PPO_SPEC
    config: PPOConfig

    @np.errstate(all="ignore")
    def _train(self, batch: RolloutBatch[Array]) -> UpdateResult | None:
        clip = self.config.clip_range
        scaled = self.model_state.scaler(batch.features)
        before = self._forward(scaled, batch.actions, batch.masks)
        estimates, history = self._estimates(batch, before), []
        for rows in self._minibatches(self.config):
            masks = None if batch.masks is None else batch.masks[rows]
            forward = self._forward(scaled[rows], batch.actions[rows], masks)
            log_ratios = forward.policy.log_prob - before.policy.log_prob[rows]
            advantages = estimates.advantages[rows]
            ratios = np.exp(np.minimum(log_ratios, MAX_LOG_RATIO))
            bounded = np.minimum(np.maximum(ratios, 1 - clip), 1 + clip)
            unclipped, clipped_objective = ratios * advantages, bounded * advantages
            grad_log_probs = unclipped * ((unclipped <= clipped_objective) & (log_ratios <= MAX_LOG_RATIO))
            objective = float(np.minimum(unclipped, clipped_objective).sum())
            if not (metrics := self._step(forward, objective, grad_log_probs, estimates.targets[rows])):
                return None
            history.append((*metrics, np.count_nonzero(ratios != bounded) / len(rows)))
        total, policy, value, entropy, clipped = np.mean(history, axis=0).tolist()
        losses = Losses(total, policy, value, entropy, estimates.kl_divergence)
        losses.extras["clip_fraction"] = clipped
        return UpdateResult(losses, estimates.target_square)
