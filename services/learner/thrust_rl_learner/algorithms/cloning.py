"""Behaviour cloning: Pomerleau, "ALVINN: An Autonomous Land Vehicle in a Neural Network" (1988)."""

import math

import numpy as np
import torch

from thrust_rl_core.arrays import Array
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.distributions import random_actions
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.base import Setup
from thrust_rl_learner.algorithms.common.encoding import encoder_for
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.networks.actor_critic import ActorCriticNetworks
from thrust_rl_learner.networks.adam import Adam, flat_gradients, step_all
from thrust_rl_learner.networks.distributions import log_prob_and_entropy
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.state_dict import weights_of
from thrust_rl_learner.runtime.cuda import upload

BATCH_SIZE = 256
FIRST_RATE, FIRST_RATE_WITH_ENCODER = 1e-2, 1e-3
# A clone must still explore when it is trained further, however sure of itself the demonstrator was.
LABEL_SMOOTHING = 0.02
DEVIATION = 0.3  # of continuous actions, scaled to [-1, 1]


class Cloning:
    """Fits a policy to the actions of some steps by maximum likelihood, with the network of A2C or PPO."""

    def __init__(self, setup: Setup, steps: Fragment) -> None:
        config, spaces = setup.config.ppo if setup.config.algo == "ppo" else setup.config.a2c, setup.spaces
        self._steps, self._spaces, self._device = steps, spaces, setup.device
        self._random = np.random.default_rng(child_seed(setup.seed, 3))
        self._first_rate = setup.config.lr or (FIRST_RATE_WITH_ENCODER if setup.has_encoder else FIRST_RATE)
        encoder, width, export = encoder_for(setup)
        self._heads = spaces.action.heads("gaussian")
        self._networks = ActorCriticNetworks(config, setup.config.memory, encoder, width, spaces, setup.seed)
        self._networks.to(setup.device)
        self._log_std = getattr(self._networks.actor, "log_std", torch.zeros(0))
        self._log_std.requires_grad_(False).fill_(math.log(DEVIATION))
        self._networks.critic.requires_grad_(False)
        self._adam = Adam(self._networks.named_parameters())
        kind = self._heads[-1].distribution
        self._model_state = ModelState(setup, weights_of(self._networks), [], config.activation, kind, export)
        if self._model_state.scaler.learns:
            for rows in np.array_split(np.arange(len(steps)), math.ceil(len(steps) / BATCH_SIZE)):
                self._model_state.scaler.observe(self._features(rows))

    def update(self, progress: float) -> None:
        """Take one gradient step, at a rate that falls to 0 as `progress` goes from 0 to 1."""
        columns, space, networks = self._steps.columns, self._spaces.action, self._networks
        rows = self._random.integers(len(self._steps), size=BATCH_SIZE)
        masks = columns["action_mask"][rows] if "action_mask" in columns else None
        features = upload(self._model_state.scaler(self._features(rows)), self._device)
        outputs = networks.actor(networks.encode(features))
        allowed = None if masks is None else upload(masks, self._device)

        def cross_entropy(actions: Array) -> torch.Tensor:
            labels = upload(space.to_unit(actions), self._device)
            return -log_prob_and_entropy(self._heads, outputs, self._log_std, labels, allowed)[0].mean()

        loss = cross_entropy(shown := columns["action"][rows])
        if not space.continuous:
            uniform, _ = random_actions(space, BATCH_SIZE, masks, self._random)
            uniform[:, space.reals] = shown[:, space.reals]
            loss = (1 - LABEL_SMOOTHING) * loss + LABEL_SMOOTHING * cross_entropy(uniform)
        step_all([self._adam], flat_gradients(loss, [self._adam]), self._first_rate * (1 - progress))

    def actor(self) -> Actor:
        return self._model_state.actor("sample", 1.0)

    def _features(self, rows: Array) -> Array:
        leaves = [leaf[self._steps.rows[rows]] for leaf in self._steps.observations]
        return self._spaces.observation.features(leaves)
