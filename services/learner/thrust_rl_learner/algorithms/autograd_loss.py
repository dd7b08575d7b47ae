"""A2C's and PPO's losses, with gradients by autograd: the definition that `fast_loss` must equal."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_learner.algorithms.base import Losses
from thrust_rl_learner.algorithms.objectives import MAX_LOG_RATIO, Estimates, Slope, estimate
from thrust_rl_learner.group import Group
from thrust_rl_learner.networks.actor_critic import ActorCritic
from thrust_rl_learner.networks.adam import Adam, flat_gradients
from thrust_rl_learner.step_queue import Steps


class AutogradLoss:
    """In a group, each learner takes its share of the rows, and divides by the number of all."""

    def __init__(
        self, config: OnPolicyConfig, networks: ActorCritic, optimisers: Sequence[Adam], group: Group
    ) -> None:
        self._config, self._networks, self._optimisers, self._group = config, networks, optimisers, group
        self._device = next(networks.parameters()).device

    def a2c(self, steps: Steps) -> tuple[Estimates, Slope]:
        size = len(steps.rewards)
        rows = self._group.share(size)
        log_probs, entropies, values = self._forward(steps, rows)
        estimates = self._estimates(steps, log_probs, values)
        gains = log_probs * estimates.advantages[rows]
        return estimates, self._slope(gains, values - estimates.targets[rows], entropies, size)

    def ppo(
        self, steps: Steps, minibatches: Sequence[Array], clip: float
    ) -> tuple[Estimates, Iterator[Slope]]:
        """Each slope is computed when it is asked for, and so on the weights that the last one has left."""
        with torch.no_grad():
            log_probs, _, values = self._forward(steps, self._group.share(len(steps.rewards)))
        estimates = self._estimates(steps, log_probs, values)
        return estimates, (self._ppo_slope(steps, estimates, rows, clip) for rows in minibatches)

    def _ppo_slope(self, steps: Steps, estimates: Estimates, minibatch: Array, clip: float) -> Slope:
        rows = minibatch[self._group.share(len(minibatch))]
        log_probs, entropies, values = self._forward(steps, rows)
        ratios = (log_probs - estimates.log_probs[rows]).clamp(max=MAX_LOG_RATIO).exp()
        advantages = estimates.advantages[rows]
        gains = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
        clipped = (ratios - 1).abs() > clip
        return self._slope(
            gains, values - estimates.targets[rows], entropies, len(minibatch), clip_fraction=clipped
        )

    def _forward(self, steps: Steps, rows: slice | Array) -> tuple[Tensor, Tensor, Tensor]:
        masks = None if steps.masks is None else self._tensor(steps.masks[rows])
        scaled = self._networks.front.scaled(steps.features[rows])
        return self._networks.forward(scaled, self._tensor(steps.actions[rows]), masks)

    @torch.no_grad()
    def _estimates(self, steps: Steps, log_probs: Tensor, values: Tensor) -> Estimates:
        group, networks, ends = self._group, self._networks, steps.end_features
        log_probs, values = group.joined(len(steps.rewards), log_probs, values)
        (end_values,) = group.joined(
            len(ends), networks.values(networks.front.scaled(ends[group.share(len(ends))]))
        )
        log_ratios = log_probs - self._tensor(steps.log_probs)
        ratios = log_ratios.clamp(max=MAX_LOG_RATIO).exp()
        targets, advantages = estimate(
            self._config,
            ratios,
            values,
            end_values,
            *map(self._tensor, (steps.rewards, steps.terminated, steps.last)),
        )
        figures = torch.stack([(ratios - 1 - log_ratios).mean(), targets.square().mean()])
        return Estimates(log_probs, targets, advantages, *figures.tolist())

    def _slope(self, gains: Tensor, errors: Tensor, entropies: Tensor, size: int, **extras: Tensor) -> Slope:
        config = self._config
        policy_loss = -gains.sum() / size
        value_loss = errors.square().sum() / size
        entropy = entropies.sum() / size
        total = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy

        figures = torch.stack(
            [total, policy_loss, value_loss, entropy, *(each.sum() / size for each in extras.values())]
        )
        figures, *gradients = self._group.add_up(figures, *flat_gradients(total, self._optimisers))
        numbers = figures.tolist()
        return Slope(gradients, Losses(*numbers[:4], extras=dict(zip(extras, numbers[4:], strict=True))))

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._device)
