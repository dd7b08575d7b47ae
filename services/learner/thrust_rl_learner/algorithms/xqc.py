"""SAC with well-conditioned critics: Palenicek et al., "XQC" (2025).

The critics have batch normalisation, weights of unit norm and histograms of values. The noise with which
the policy explores is correlated in time.

An action may have discrete elements too, as in Hybrid SAC (Delalleau et al., 2019). The critics then take the
real elements, and give a value for each choice of each discrete one.
"""

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from thrust_rl_core.config import SACConfig
from thrust_rl_core.errors import FormatError
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.base import Setup, State
from thrust_rl_learner.algorithms.common.device_update import Batch, replayable
from thrust_rl_learner.algorithms.common.encoding import encoder_for
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.algorithms.common.off_policy import OffPolicy
from thrust_rl_learner.algorithms.common.schedule import Pace, Rates
from thrust_rl_learner.algorithms.specs import SAC_SPEC
from thrust_rl_learner.buffers.normalization import LARGEST_RETURN
from thrust_rl_learner.networks.adam import Adam
from thrust_rl_learner.networks.distributions import choice_log_probs, squashed_gaussian
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.mlp import MLP
from thrust_rl_learner.networks.q_network import soft_update
from thrust_rl_learner.networks.state_dict import weights_of
from thrust_rl_learner.networks.twin_critics import Statistics, TwinCritics
from thrust_rl_learner.networks.value_histogram import ValueHistogram

# The first updates are large, so that an easy task is solved early, and the rate then falls quickly.
FIRST_RATE_RATIO = 3
CRITIC_RATE_RATIO = 2
ENCODER_RATE_RATIO = 0.1  # it has no normalisation, and cannot bear the critics' rate
SLOWING_STEPS, SLOWEST_RATE = 250, 0.25
FIRST_CHOICE_TEMPERATURE = 0.1
CHOICE_ENTROPY_SHARE = 0.3  # the entropy that discrete elements are held to, as a share of the most possible


class XQCNetworks(nn.Module):
    """The actor in training, its running mean, which acts, and the twin critics with their targets."""

    def __init__(
        self, setup: Setup, hidden: list[int], encoder: nn.Module | None, width: int, temperature: float
    ) -> None:
        super().__init__()
        config, action, seed = setup.config.sac, setup.spaces.action, setup.seed
        size, choices = action.real_size, action.mask_width
        self.online = MLP(
            [width, *hidden, choices + 2 * size], config.activation, config.init, child_seed(seed, 0)
        )
        self.actor = copy.deepcopy(self.online).requires_grad_(False)
        histograms = max(1, choices) * config.value_bins
        self.critics = TwinCritics([width + size, *hidden, histograms], config.activation, seed)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))
        if choices:
            self.log_choice_temperature = nn.Parameter(torch.tensor(math.log(FIRST_CHOICE_TEMPERATURE)))
        self.encoder = encoder or nn.Identity()


class XQC(OffPolicy):
    """Trains twin critics, a squashed Gaussian policy and the weight of its entropy."""

    spec = SAC_SPEC
    config: SACConfig
    unit_scaling = True

    def __init__(self, setup: Setup) -> None:
        features, size = setup.history.width, setup.spaces.action.real_size
        config = setup.config.sac.resolved("xqc", size)
        hidden = config.widths(features + size)
        assert config.temperature and config.target_entropy is not None and config.tau is not None
        pace = Pace(config.tau, config.policy_tau, FIRST_RATE_RATIO, SLOWING_STEPS, SLOWEST_RATE)
        super().__init__(setup, config, [hidden] * 3, pace)
        self._target_entropy = config.target_entropy
        self._histogram = ValueHistogram(config.value_bins, LARGEST_RETURN).to(self.device)
        *self._choice_heads, self._real_head = setup.spaces.action.heads("squashed_gaussian")
        self._first_choices = torch.tensor(setup.spaces.action.mask_starts, device=self.device)
        encoder, width, export = encoder_for(setup)
        networks = XQCNetworks(setup, hidden, encoder, width, config.temperature)
        self.networks = networks.to(self.device)
        optimisers = [
            Adam(networks.online.named_parameters("online")),
            Adam(networks.critics.named_parameters("critics"), CRITIC_RATE_RATIO * config.critic_lr_ratio),
        ]
        for name, parameter in networks.named_parameters(recurse=False):  # the temperatures
            is_learned = config.learn_temperature or name != "log_temperature"
            optimisers.append(Adam([(name, parameter)], config.temperature_lr_ratio * is_learned))
        if any(each.requires_grad for each in networks.encoder.parameters()):
            encoder_ratio = ENCODER_RATE_RATIO * config.critic_lr_ratio
            optimisers.append(Adam(networks.encoder.named_parameters("encoder"), encoder_ratio))
        weights, kind = weights_of(networks), self._real_head.distribution
        self.model_state = ModelState(setup, weights, optimisers, config.activation, kind, export)

    def actor(self) -> Actor:
        if self.schedule.is_pretraining and self.imitation.teacher:
            return replace(self.imitation.teacher.snapshot.actor, mode="sample")
        return replace(super().actor(), noise_correlation=self.config.noise_correlation or 0.0)

    def load_state(self, state: State) -> None:
        if "weights/critics.0.mlp.layers.0.weight" in state.tensors:
            raise FormatError("it was trained with sac.variant=classic")
        super().load_state(state)

    def start_from(self, actor: Actor, state: State | None) -> None:
        if actor.distribution == "squashed_gaussian":
            super().start_from(actor, state)
            self.networks.online.load_state_dict(self.networks.actor.state_dict())
        if not (state and "weights/critics.head" in state.tensors):  # new critics would lead it astray
            self.follow_teacher(actor)

    @replayable
    def step(self, batch: Batch, rates: Rates[Tensor]) -> dict[str, Tensor]:
        networks, real = self.networks, self._real_head
        now, following = slice(len(batch.actions)), slice(len(batch.actions), None)
        temperature = networks.log_temperature.detach().exp()
        if not self.config.learn_temperature:  # a fixed one is in the units of the environment's rewards
            temperature = temperature / batch.reward_scale

        # Steps and their successors share one batch, so that both are normalised alike.
        with torch.no_grad():
            next_features = networks.encoder(batch.next_features)
            next_outputs = networks.online(next_features)
            next_actions, next_log_probs = squashed_gaussian(next_outputs[:, real.outputs], batch.noise[:, 1])
        features = networks.encoder(batch.features)
        taken = torch.cat([features, batch.actions[:, real.elements].clamp(-1, 1)], 1)
        pairs = torch.cat([taken, torch.cat([next_features, next_actions], 1)])

        # The critics learn the histogram of the soft Bellman target. Only they train the encoder.
        with torch.no_grad():
            next_q = self._value(networks.targets(pairs, following)[0], next_outputs, batch.next_masks)
            targets = batch.rewards + batch.discounts * (next_q - temperature * next_log_probs)
        logits, statistics = networks.critics(pairs, now)
        value_loss = self._cross_entropy(logits, batch.actions, targets).mean()

        actor_loss, metrics = self._actor_loss(batch, rates, features.detach(), statistics, temperature)
        stepped = self.minimize(value_loss + actor_loss)
        networks.critics.normalize_weights()
        soft_update(networks.targets, networks.critics, rates.tau, stepped)
        soft_update(networks.actor, networks.online, rates.policy_tau, stepped)
        return {"value_loss": value_loss, "temperature": temperature} | metrics

    def _actor_loss(
        self,
        batch: Batch,
        rates: Rates[Tensor],
        features: Tensor,
        statistics: Statistics,
        temperature: Tensor,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss of the actor and its temperatures, and their metrics."""
        networks, real = self.networks, self._real_head

        # The actor maximises the critics' value plus the weighted entropy.
        outputs = networks.online(features)
        actions, log_probs = squashed_gaussian(outputs[:, real.outputs], batch.noise[:, 0])
        logits = networks.critics.frozen(torch.cat([features, actions], 1), statistics)
        q = self._value(logits, outputs, batch.masks)
        loss = (temperature * log_probs - q).mean()
        if self._choice_heads:
            loss = loss + self._choice_losses(outputs, batch, rates).mean()

        # It stays near demonstrated actions, as in TD3+BC (Fujimoto and Gu, 2021).
        if batch.labels is not None and batch.is_label is not None:
            means, _ = outputs[:, real.outputs].chunk(2, dim=1)
            errors = means.tanh() - batch.labels[:, real.elements].clamp(-1, 1)
            loss = loss + rates.imitation * (batch.is_label * errors.square().mean(1)).mean()

        # The temperature rises while the entropy is below its target.
        entropy = -log_probs.detach().mean()
        temperature_loss = networks.log_temperature * (entropy - self._target_entropy)
        return loss + temperature_loss, {"policy_loss": loss, "entropy": entropy, "q_value": q.mean()}

    def _value(self, logits: Tensor, outputs: Tensor, masks: Tensor) -> Tensor:
        """Return the twins' lower value [B], in expectation over the choices that the actor would make."""
        if not self._choice_heads:
            return self._histogram.mean(logits).amin(0)
        q = self._histogram.mean(torch.unflatten(logits, 2, (-1, self.config.value_bins))).amin(0)
        chances = choice_log_probs(self._choice_heads, outputs, masks).exp()
        return (chances * q).sum(1) / len(self._choice_heads)

    def _cross_entropy(self, logits: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        """Return each twin's loss [2, B]. Every discrete element is trained toward the same target."""
        if not self._choice_heads:
            return self._histogram.loss(logits, targets)
        histograms = torch.unflatten(logits, 2, (-1, self.config.value_bins))
        chosen = histograms.take_along_dim(self._chosen(actions)[None, :, :, None], 2)
        return self._histogram.loss(chosen, targets[:, None]).mean(2)

    def _choice_losses(self, outputs: Tensor, batch: Batch, rates: Rates[Tensor]) -> Tensor:
        """Return the losses [B] of the discrete elements' entropy, of its temperature, and of imitation.

        This entropy only keeps the actor exploring. In the critics' targets it would pay for staying alive.
        """
        log_probs = choice_log_probs(self._choice_heads, outputs, batch.masks)
        uniform = choice_log_probs(self._choice_heads, torch.zeros_like(outputs), batch.masks)
        entropy, most = (-(each.exp() * each).sum(1) for each in (log_probs, uniform))
        log_temperature = self.networks.log_choice_temperature
        excess = entropy.detach() - CHOICE_ENTROPY_SHARE * most
        losses = log_temperature * excess - log_temperature.detach().exp() * entropy
        if batch.labels is not None and batch.is_label is not None:
            imitated = batch.is_label * log_probs.gather(1, self._chosen(batch.labels)).sum(1)
            losses = losses - rates.imitation * imitated
        return losses

    def _chosen(self, actions: Tensor) -> Tensor:
        """Return where each discrete element's choice is among all choices: [B, elements]."""
        return actions[:, : len(self._choice_heads)].long() + self._first_choices
