"""SAC's update in NumPy."""

import math
from functools import partial

import numpy as np

from thrust_rl_core.archive import under_prefix, with_prefix
from thrust_rl_core.arrays import Array
from thrust_rl_core.config.algorithms import SACConfig
from thrust_rl_learner.algorithms.base import Losses, Setup
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.algorithms.common.off_policy import OffPolicy
from thrust_rl_learner.algorithms.numpy_mlp.adam import Adam, Arrays, descend
from thrust_rl_learner.algorithms.numpy_mlp.bfloat16 import choose_product
from thrust_rl_learner.algorithms.numpy_mlp.distributions import SquashedGaussian
from thrust_rl_learner.algorithms.numpy_mlp.mlp import NumpyMLP
from thrust_rl_learner.algorithms.specs import SAC_SPEC
from thrust_rl_learner.buffers.normalization import RewardScaler
from thrust_rl_learner.networks.initializers import child_seed, mlp_weights


class NumpySAC(OffPolicy):
    """The NumPy counterpart of `SAC`."""

    spec = SAC_SPEC
    config: SACConfig
    device = "cpu"

    def __init__(self, setup: Setup) -> None:
        config, width, size = (
            setup.config.sac.resolved("classic", setup.spaces.action.size),
            setup.spaces.observation.width,
            setup.spaces.action.size,
        )
        hidden = config.widths(width + size)
        super().__init__(setup, config, [hidden] * 3)
        self.rewards = RewardScaler(config.scale_rewards)
        assert config.temperature and config.target_entropy is not None and config.tau is not None
        self._target_entropy, self._tau = config.target_entropy, config.tau

        def initial(name: str, widths: list[int], seed: int) -> Arrays:
            return with_prefix(name, mlp_weights(widths, config.init, child_seed(setup.seed, seed)))

        actor = Adam(initial("actor.", [width, *hidden, 2 * size], 0))
        widths = [width + size, *hidden, 1]
        twins = initial("critics.0.mlp.", widths, 1) | initial("critics.1.mlp.", widths, 2)
        critics = Adam(twins, config.critic_lr_ratio)
        log_temperature = np.array(math.log(config.temperature), np.float32)
        temperature = Adam({"log_temperature": log_temperature}, config.temperature_lr_ratio)
        self._optimisers = [actor, critics, temperature]
        self._flat_targets = critics.flat.copy()
        targets = with_prefix("targets", under_prefix("critics", critics.views(self._flat_targets)))
        weights = temperature.weights | actor.weights | critics.weights | targets
        activation = config.activation
        self.model_state = ModelState(setup, weights, self._optimisers, activation, "squashed_gaussian")

        product = choose_product(setup.config.bfloat16, setup.config.threads)
        network = partial(NumpyMLP, activation=config.activation, product=product)
        self._actor = network("actor", weights, actor.gradients)
        self._critics = [network(f"critics.{twin}.mlp", weights, critics.gradients) for twin in (0, 1)]
        self._targets = [network(f"targets.{twin}.mlp", weights, {}) for twin in (0, 1)]

    @np.errstate(all="ignore")  # whatever is not finite is caught before the step
    def train_on(self, rows: Array) -> Losses | None:
        config, size, rate = self.config, len(rows), self.learning_rate
        actor_adam, critic_adam, temperature_adam = self._optimisers
        batch = self.scaled_batch(rows)
        features, next_features = batch.features.T, batch.next_features.T
        next_noise, noise = self.random.standard_normal((2, *batch.actions.shape), np.float32)
        temperature = float(np.exp(temperature_adam.flat[0]))

        following = SquashedGaussian(self._actor.forward(next_features)[-1], next_noise.T)
        inputs = np.concatenate([next_features, following.actions])
        first, second = (target.forward(inputs)[-1][0] for target in self._targets)
        next_values = np.minimum(first, second) - temperature * following.log_prob
        targets = batch.rewards + batch.discounts * next_values
        inputs = np.concatenate([features, batch.actions.clip(-1, 1).T])
        value_loss = q_value = 0.0
        for critic in self._critics:
            activations = critic.forward(inputs)
            errors = activations[-1] - targets
            critic.backward(activations, errors / size)
            value_loss += float(np.vdot(errors, errors)) / (2 * size)
            q_value += float(activations[-1].sum()) / (2 * size)
        if not (math.isfinite(value_loss) and descend([critic_adam], rate)):
            return None

        actor_activations = self._actor.forward(features)
        policy = SquashedGaussian(actor_activations[-1], noise.T)
        inputs = np.concatenate([features, policy.actions])
        passes = [critic.forward(inputs) for critic in self._critics]
        first, second = (activations[-1] for activations in passes)
        first_share = (1 + np.sign(second - first)) / 2  # the gradient goes through the smaller
        grad_inputs = self._critics[0].input_grad(passes[0], -first_share / size)
        grad_inputs += self._critics[1].input_grad(passes[1], (first_share - 1) / size)
        grad_outputs = policy.backward(temperature / size, grad_inputs[len(features) :])
        self._actor.backward(actor_activations, grad_outputs)
        entropy = -float(policy.log_prob.sum()) / size
        policy_loss = -temperature * entropy - float(np.minimum(first, second).sum()) / size
        if not (math.isfinite(policy_loss) and descend([actor_adam], rate)):
            return None

        if config.learn_temperature:
            temperature_adam.gradient[0] = entropy - self._target_entropy
            descend([temperature_adam], rate)
        self._flat_targets *= 1 - self._tau
        # The gradient has been used, so its buffer serves as scratch space.
        self._flat_targets += np.multiply(critic_adam.flat, self._tau, out=critic_adam.gradient)
        extras = {"temperature": temperature, "q_value": q_value}
        return Losses(policy_loss + value_loss, policy_loss, value_loss, entropy, extras=extras)
