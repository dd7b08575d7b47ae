"""A2C's and PPO's updates."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_learner.algorithms.base import Losses, Setup
from thrust_rl_learner.algorithms.engine import OnPolicyEngine, Progress
from thrust_rl_learner.algorithms.returns import MAX_LOG_RATIO, estimate
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch
from thrust_rl_learner.networks import onnx_graph
from thrust_rl_learner.networks.actor_critic import ActorCritic
from thrust_rl_learner.networks.adam import Adam, descend, flat_gradients
from thrust_rl_learner.networks.encoders import build_encoder
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.state_dict import weights_of
from thrust_rl_learner.runtime.cuda import DeviceScaling, upload


class _Batch(NamedTuple):
    """`RolloutBatch` on the device."""

    features: Tensor
    end_features: Tensor
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    last: Tensor
    log_probs: Tensor
    ends: Tensor  # the places that are `last`
    masks: Tensor | None


class _Estimates(NamedTuple):
    """What the networks, as they were before the update, make of a batch."""

    log_probs: Tensor  # [B]
    targets: Tensor  # [B]
    advantages: Tensor  # [B]
    figures: Tensor  # the KL divergence from the policies that acted, and the mean square of the targets


class AutogradOnPolicy(OnPolicyEngine):
    """In a group, each learner takes its share of the rows, and divides by the number of all."""

    optimisers: list[Adam]

    def __init__(self, setup: Setup, config: OnPolicyConfig) -> None:
        super().__init__(setup, config)
        torch.set_num_threads(setup.config.threads)
        self.device, self._group, self._features = setup.device, setup.group, setup.spaces.observation.width
        encoder, width = build_encoder(setup.config.observations, setup.spaces, child_seed(setup.seed, 4))
        self.networks = ActorCritic(config, encoder, width, setup.spaces.action, setup.seed).to(self.device)
        trained = {name: each for name, each in self.networks.named_parameters() if each.requires_grad}
        self.optimisers = [
            Adam(
                [(name, trained[name]) for name in names],
                ratio,
                (config.adam_beta1, config.adam_beta2),
                config.adam_eps,
            )
            for names, ratio in self._groups(list(trained))
        ]
        self.weights = weights_of(self.networks)
        self._scaled = DeviceScaling(self._features, self.device)

    @cached_property
    def graph(self) -> bytes | None:
        return onnx_graph.export(self.networks.encoder, self._features) if self.networks.encoder else None

    def a2c(self, steps: RolloutBatch, rate: float) -> Progress | None:
        batch, size = self._upload(steps), len(steps.rewards)
        rows = self._group.share(size)
        log_probs, entropies, values = self._forward(batch, rows)
        estimates = self._estimates(batch, log_probs, values)
        gains, errors = log_probs * estimates.advantages[rows], values - estimates.targets[rows]
        figures, all_finite = self._step(
            gains, errors, entropies, size, rate, estimates.figures.isfinite().all()
        )
        return _progress(all_finite, estimates, figures)

    def ppo(
        self, steps: RolloutBatch, minibatches: Sequence[Array], clip: float, rate: float
    ) -> Progress | None:
        batch = self._upload(steps)
        with torch.no_grad():
            log_probs, _, values = self._forward(batch, self._group.share(len(steps.rewards)))
        estimates = self._estimates(batch, log_probs, values)
        all_figures, all_finite = [], estimates.figures.isfinite().all()
        for minibatch in minibatches:
            rows = upload(minibatch[self._group.share(len(minibatch))], self.device)
            log_probs, entropies, values = self._forward(batch, rows)
            ratios = (log_probs - estimates.log_probs[rows]).clamp(max=MAX_LOG_RATIO).exp()
            advantages, errors = estimates.advantages[rows], values - estimates.targets[rows]
            gains = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
            figures, all_finite = self._step(
                gains, errors, entropies, len(minibatch), rate, all_finite, (ratios - 1).abs() > clip
            )
            all_figures.append(figures)
        return _progress(all_finite, estimates, torch.stack(all_figures).mean(0), "clip_fraction")

    def _upload(self, steps: RolloutBatch) -> _Batch:
        self._scaled.follow(self.scaler.scaling)
        columns = (*steps[:-1], np.flatnonzero(steps.last), steps.masks)
        return _Batch._make(None if column is None else upload(column, self.device) for column in columns)

    def _forward(self, batch: _Batch, rows: slice | Tensor) -> tuple[Tensor, Tensor, Tensor]:
        masks = None if batch.masks is None else batch.masks[rows]
        return self.networks.forward(self._scaled(batch.features[rows]), batch.actions[rows], masks)

    @torch.no_grad()
    def _estimates(self, batch: _Batch, log_probs: Tensor, values: Tensor) -> _Estimates:
        group, count = self._group, len(batch.ends)
        log_probs, values = group.joined(len(batch.rewards), log_probs, values)
        (end_values,) = group.joined(
            count, self.networks.values(self._scaled(batch.end_features[group.share(count)]))
        )
        log_ratios = log_probs - batch.log_probs
        ratios = log_ratios.clamp(max=MAX_LOG_RATIO).exp()
        targets, advantages = estimate(
            self._config, ratios, values, batch.ends, end_values, batch.rewards, batch.terminated, batch.last
        )
        figures = torch.stack([(ratios - 1 - log_ratios).mean(), targets.square().mean()])
        return _Estimates(log_probs, targets, advantages, figures)

    def _step(
        self,
        gains: Tensor,
        errors: Tensor,
        entropies: Tensor,
        size: int,
        rate: float,
        all_finite: Tensor,
        *extras: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Step down the loss. Return its figures, and a flag for whether all has been finite."""
        config = self._config
        policy_loss = -gains.sum() / size
        value_loss = errors.square().sum() / size
        entropy = entropies.sum() / size
        total = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy

        figures = torch.stack(
            [total, policy_loss, value_loss, entropy, *(each.sum() / size for each in extras)]
        )
        figures, *gradients = self._group.add_up(figures.detach(), *flat_gradients(total, self.optimisers))
        return figures, descend(
            self.optimisers, gradients, rate, config.max_grad_norm, all_finite & figures[0].isfinite()
        )


def _progress(all_finite: Tensor, estimates: _Estimates, figures: Tensor, *extras: str) -> Progress | None:
    """Wait for the device, and read what came of the update."""
    stepped, kl_divergence, target_square, *numbers = torch.cat(
        [all_finite[None], estimates.figures, figures]
    ).tolist()
    total, policy, value, entropy, *more = numbers
    losses = Losses(total, policy, value, entropy, kl_divergence, extras=dict(zip(extras, more, strict=True)))
    return Progress(losses, target_square) if stepped else None
