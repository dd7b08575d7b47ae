"""SAC's update."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from thrust_rl_core.arrays import Array
from thrust_rl_learner.algorithms.base import Losses, Setup
from thrust_rl_learner.algorithms.engine import SACEngine
from thrust_rl_learner.algorithms.numpy_mlp.adam import Adam, Arrays, descend
from thrust_rl_learner.algorithms.numpy_mlp.bfloat16 import choose_product
from thrust_rl_learner.algorithms.numpy_mlp.distributions import SquashedGaussian
from thrust_rl_learner.algorithms.numpy_mlp.mlp import NumpyMLP, prefixed
from thrust_rl_learner.buffers.replay import Replay
from thrust_rl_learner.networks.initializers import child_seed, mlp_weights

A = TypeVar("A")
B = TypeVar("B")


class Lanes:
    """They gain more from a second core than BLAS does, which shares out nothing but products."""

    def __init__(self, threads: int) -> None:
        self._other = ThreadPoolExecutor(1, "thrust-rl-lane") if threads > 1 else None
        if self._other:
            threadpool_limits(threads // 2, "blas")

    def both(self, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
        if self._other is None:
            return first(), second()
        later = self._other.submit(np.errstate(all="ignore")(second))
        return first(), later.result()

    def twins(self, work: Callable[[int], A]) -> tuple[A, A]:
        return self.both(lambda: work(0), lambda: work(1))


class HandSAC(SACEngine):
    optimisers: list[Adam]

    def __init__(self, setup: Setup, replay: Replay) -> None:
        super().__init__(setup)
        config, width, size = self._config, setup.spaces.observation.width, setup.spaces.action.size
        self._replay, self._lanes = replay, Lanes(setup.config.threads)
        actor = Adam(
            prefixed(
                "actor",
                mlp_weights([width, *self._hidden, 2 * size], config.init, child_seed(setup.seed, 0)),
            )
        )
        twins: Arrays = {}
        for twin in (0, 1):
            weights = mlp_weights(
                [width + size, *self._hidden, 1], config.init, child_seed(setup.seed, 1 + twin)
            )
            twins |= prefixed(f"critics.{twin}.mlp", weights)
        critics = Adam(twins, config.critic_lr_ratio)
        temperature = Adam(
            {"log_temperature": np.array(math.log(config.temperature), np.float32)},
            config.temperature_lr_ratio,
        )
        self.optimisers = [actor, critics, temperature]
        self._trailing = critics.flat.copy()
        targets = {
            name.replace("critics", "targets"): view for name, view in critics.views(self._trailing).items()
        }
        self.weights = temperature.weights | actor.weights | critics.weights | targets
        product = choose_product(setup.config.bfloat16, max(1, setup.config.threads // 2))
        network = partial(NumpyMLP, activation=config.activation, product=product)
        self._actor = network("actor", actor.weights, actor.gradients)
        self._critics = [
            network(f"critics.{twin}.mlp", critics.weights, critics.gradients) for twin in (0, 1)
        ]
        self._targets = [network(f"targets.{twin}.mlp", targets, {}) for twin in (0, 1)]

    @np.errstate(all="ignore")  # whatever is not finite is caught before the step
    def update(self, indices: Array, noise: Array, reward_scale: float, rate: float) -> Losses | None:
        config, size, batch = self._config, len(indices), self._replay.at(indices)
        (of_actor, of_critics, of_temperature), critics, lanes = self.optimisers, self._critics, self._lanes
        features, next_features = self.scaler(batch.features).T, self.scaler(batch.next_features).T
        temperature = float(np.exp(of_temperature.flat[0]))

        def aim() -> Array:
            following = SquashedGaussian(self._actor.forward(next_features)[-1], noise[0].T)
            inputs = np.concatenate([next_features, following.actions])
            first, second = (target.forward(inputs)[-1][0] for target in self._targets)
            next_values = np.minimum(first, second) - temperature * following.log_prob
            targets: Array = batch.rewards / reward_scale + config.gamma * (next_values * ~batch.terminated)
            return targets

        def estimate() -> list[list[Array]]:
            inputs = np.concatenate([features, batch.actions.T])
            return [self._actor.forward(features), *(critic.forward(inputs) for critic in critics)]

        targets, estimates = lanes.both(aim, estimate)
        actor_activations, *critic_activations = estimates
        errors = np.array([activations[-1] - targets for activations in critic_activations])
        lanes.twins(lambda twin: critics[twin].backward(critic_activations[twin], errors[twin] / size))
        value_loss = float(np.vdot(errors, errors)) / (2 * size)
        q_value = sum(float(activations[-1].sum()) for activations in critic_activations) / (2 * size)
        if not (math.isfinite(value_loss) and descend([of_critics], rate)):
            return None

        own = SquashedGaussian(actor_activations[-1], noise[1].T)
        inputs = np.concatenate([features, own.actions])
        own_activations = lanes.twins(lambda twin: critics[twin].forward(inputs))
        first, second = (activations[-1] for activations in own_activations)
        first_share = (1 + np.sign(second - first)) / 2  # the gradient goes through the smaller
        grads = -first_share / size, (first_share - 1) / size
        grad_inputs = np.add(
            *lanes.twins(lambda twin: critics[twin].input_grad(own_activations[twin], grads[twin]))
        )
        self._actor.backward(
            actor_activations, own.backward(temperature / size, grad_inputs[len(features) :])
        )
        entropy = -float(own.log_prob.sum()) / size
        policy_loss = -temperature * entropy - float(np.minimum(first, second).sum()) / size
        if not (math.isfinite(policy_loss) and descend([of_actor], rate)):
            return None

        if config.learn_temperature:
            of_temperature.gradient[0] = entropy - self.target_entropy
            descend([of_temperature], rate)
        self._trailing *= 1 - config.tau
        self._trailing += np.multiply(of_critics.flat, config.tau, out=of_critics.gradient)  # which is spent
        extras = {"temperature": temperature, "q_value": q_value}
        return Losses(policy_loss + value_loss, policy_loss, value_loss, entropy, extras=extras)
