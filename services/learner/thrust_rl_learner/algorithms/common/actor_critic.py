"""The torch networks of A2C and PPO, and the parts of an update that the two have in common."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import UsageError
from thrust_rl_learner.algorithms.base import Losses, Setup
from thrust_rl_learner.algorithms.common.encoding import encoder_for
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.algorithms.common.on_policy import OnPolicy, UpdateResult
from thrust_rl_learner.buffers.memories import Sequences
from thrust_rl_learner.buffers.returns import MAX_LOG_RATIO, targets_and_advantages
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch
from thrust_rl_learner.networks.actor_critic import ActorCriticNetworks
from thrust_rl_learner.networks.adam import Adam, minimize
from thrust_rl_learner.networks.state_dict import weights_of
from thrust_rl_learner.runtime.cuda import DeviceScaling, upload


class Estimates(NamedTuple):
    """A batch's log-probabilities, value targets and advantages under the networks before the update."""

    log_probs: Tensor  # [B]
    targets: Tensor  # [B]
    advantages: Tensor  # [B]
    metrics: Tensor  # the KL divergence from the policies that acted, and the mean square of the targets


class ActorCritic(OnPolicy):
    """An on-policy algorithm in torch. An update waits for its device only to read its result.

    In a group, each learner computes the loss of its share of the rows, and divides by the number of all.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, spaces, features = self.config, setup.spaces, setup.history.width
        if spaces.state and config.shared_trunk:
            raise UsageError("a central critic cannot share the actor's layers", "Leave shared_trunk out.")
        self.device = setup.device
        self._group = setup.group
        self._scaled = DeviceScaling(features, self.device)
        self._scaled_states = DeviceScaling(spaces.state.width if spaces.state else 0, self.device)
        encoder, width, export = encoder_for(setup)
        self.networks = ActorCriticNetworks(config, setup.config.memory, encoder, width, spaces, setup.seed)
        self.networks.to(self.device)
        trained = {name: each for name, each in self.networks.named_parameters() if each.requires_grad}
        betas = (config.adam_beta1, config.adam_beta2)
        self._optimisers = [
            Adam([(name, trained[name]) for name in names], ratio, betas, config.adam_eps)
            for names, ratio in self._parameter_groups(trained)
        ]
        self._value_head = list(weights_of(self.networks.critic.layers[-1]).values())
        weights, kind = weights_of(self.networks), self.networks.heads[-1].distribution
        self.model_state = ModelState(setup, weights, self._optimisers, config.activation, kind, export)

    def _upload(self, batch: RolloutBatch[Array]) -> RolloutBatch[Tensor]:
        self._scaled.follow(self.model_state.scaler.scaling)
        if self.model_state.state_scaler:
            self._scaled_states.follow(self.model_state.state_scaler.scaling)
        *arrays, sequences = batch
        columns: list[Any] = [None if each is None else upload(each, self.device) for each in arrays]
        columns.append(sequences and Sequences(*(upload(each, self.device) for each in sequences)))
        return RolloutBatch(*columns)

    def _inputs(
        self, steps: RolloutBatch[Tensor], rows: slice | Tensor, ends: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Return the MLPs' input and a central critic's state, at these steps or `ends` of traces."""
        part = slice(len(steps.rewards), None) if ends else slice(len(steps.rewards))
        states = None if steps.states is None else self._scaled_states(steps.states[part][rows])
        if (sequences := steps.sequences) is None:
            features = steps.end_features if ends else steps.features
            return self.networks.encode(self._scaled(features[rows])), states
        needed, which = torch.unique(sequences.sequence[part][rows], return_inverse=True)
        unrolled = self.networks.unroll(
            self._scaled(sequences.features[needed]),
            sequences.previous_actions[needed],
            sequences.first_states[needed],
        )
        return unrolled[which, sequences.time[part][rows]], states

    def _forward(self, steps: RolloutBatch[Tensor], rows: slice | Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log-probabilities of the actions in these rows, the entropies and the values."""
        masks = None if steps.masks is None else steps.masks[rows]
        x, states = self._inputs(steps, rows)
        return self.networks.forward(x, steps.actions[rows], masks, states)

    @torch.no_grad()
    def _estimate(self, steps: RolloutBatch[Tensor], log_probs: Tensor, values: Tensor) -> Estimates:
        """Compute the whole batch's targets and advantages, given this learner's share of a forward pass."""
        group, traces = self._group, len(steps.ends)
        log_probs, values = group.joined(len(steps.rewards), log_probs, values)
        at_ends = self._inputs(steps, group.share(traces), ends=True)
        (end_values,) = group.joined(traces, self.networks.values(*at_ends))
        log_ratios = log_probs - steps.log_probs
        ratios = log_ratios.clamp(max=MAX_LOG_RATIO).exp()
        targets, advantages = targets_and_advantages(self.config, steps, ratios, values, end_values)
        metrics = torch.stack([(ratios - 1 - log_ratios).mean(), targets.square().mean()])
        return Estimates(log_probs, targets, advantages, metrics)

    def _minimize(self, loss: Tensor, metrics: list[Tensor], all_finite: Tensor) -> tuple[Tensor, Tensor]:
        rate, max_norm = self.learning_rate, self.config.max_grad_norm
        return minimize(loss, metrics, self._optimisers, rate, all_finite, self._group, max_norm)


def read_result(
    all_finite: Tensor, estimates: Estimates, metrics: Tensor, *extras: str
) -> UpdateResult | None:
    """Wait for the device. `metrics` are the total, policy and value losses, the entropy and the extras."""
    numbers = torch.cat([all_finite[None], estimates.metrics, metrics]).tolist()
    stepped, kl_divergence, target_square, total, policy, value, entropy, *more = numbers
    losses = Losses(total, policy, value, entropy, kl_divergence, extras=dict(zip(extras, more, strict=True)))
    return UpdateResult(losses, target_square) if stepped else None
