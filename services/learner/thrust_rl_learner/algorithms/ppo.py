"""Proximal policy optimisation: Schulman et al., "Proximal Policy Optimization Algorithms" (2017)."""

import torch

from thrust_rl_core.arrays import Array
from thrust_rl_core.config.algorithms import PPOConfig
from thrust_rl_learner.algorithms.common.actor_critic import ActorCritic, read_result
from thrust_rl_learner.algorithms.common.on_policy import UpdateResult
from thrust_rl_learner.algorithms.specs import PPO_SPEC
from thrust_rl_learner.buffers.returns import MAX_LOG_RATIO
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch
from thrust_rl_learner.runtime.cuda import upload


class PPO(ActorCritic):
    """Takes several epochs of gradient steps on each batch, with the clipped surrogate objective.

    The clip is around the policy as it was when the update began. V-trace corrects for the distance between
    that policy and those that acted, so lag does not use up the clip's range.
    """

    spec = PPO_SPEC
    config: PPOConfig

    def _train(self, batch: RolloutBatch[Array]) -> UpdateResult | None:
        config, clip = self.config, self.config.clip_range
        steps = self._upload(batch)
        with torch.no_grad():
            log_probs, _, values = self._forward(steps, self._group.share(len(batch.rewards)))
        old = self._estimate(steps, log_probs, values)
        all_finite = old.metrics.isfinite().all()
        history = []
        for minibatch in self._minibatches(config, batch.sequences):
            size = len(minibatch)
            rows = upload(minibatch[self._group.share(size)], self.device)
            log_probs, entropies, values = self._forward(steps, rows)
            ratios = (log_probs - old.log_probs[rows]).clamp(max=MAX_LOG_RATIO).exp()
            advantages = old.advantages[rows]

            surrogate = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
            policy_loss = -surrogate.sum() / size
            value_loss = (values - old.targets[rows]).square().sum() / size
            entropy = entropies.sum() / size
            loss = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy

            clipped = ((ratios - 1).abs() > clip).sum() / size
            parts = [policy_loss, value_loss, entropy, clipped]
            metrics, all_finite = self._minimize(loss, parts, all_finite)
            history.append(metrics)
        return read_result(all_finite, old, torch.stack(history).mean(0), "clip_fraction")
