"""Advantage actor-critic: Mnih et al., "Asynchronous Methods for Deep Reinforcement Learning" (2016)."""

from thrust_rl_core.arrays import Array
from thrust_rl_learner.algorithms.common.actor_critic import ActorCritic, read_result
from thrust_rl_learner.algorithms.common.on_policy import UpdateResult
from thrust_rl_learner.algorithms.specs import A2C_SPEC
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch


class A2C(ActorCritic):
    """Takes one gradient step on each batch. V-trace corrects for steps from a slightly older policy."""

    spec = A2C_SPEC

    def _train(self, batch: RolloutBatch[Array]) -> UpdateResult | None:
        config, size = self.config, len(batch.rewards)
        steps = self._upload(batch)
        rows = self._group.share(size)
        log_probs, entropies, values = self._forward(steps, rows)
        estimates = self._estimate(steps, log_probs, values)

        policy_loss = -(log_probs * estimates.advantages[rows]).sum() / size
        value_loss = (values - estimates.targets[rows]).square().sum() / size
        entropy = entropies.sum() / size
        loss = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy

        all_finite = estimates.metrics.isfinite().all()
        metrics, all_finite = self._minimize(loss, [policy_loss, value_loss, entropy], all_finite)
        return read_result(all_finite, estimates, metrics)
