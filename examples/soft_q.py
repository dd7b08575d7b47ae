"""A new replay algorithm: soft Q-learning (Haarnoja et al., 2017), for Discrete actions without masks.

thrust-rl train CartPole-v1 --algo examples/soft_q.py:SoftQ --steps 3000
"""

import copy

import numpy as np
import torch

from thrust_rl.algorithms import (
    MLP,
    Adam,
    AlgorithmSpec,
    Losses,
    ModelState,
    OffPolicy,
    OffPolicyConfig,
    Setup,
    flat_gradients,
    soft_update,
    step_all,
    weights_of,
)


class SoftQ(OffPolicy):
    """The policy is the softmax of Q / temperature, so one network serves as both actor and critic.

    `OffPolicy` keeps the replay, schedules the updates, and makes the snapshots and checkpoints.
    """

    spec = AlgorithmSpec(supports=lambda action: action.leaf.kind == "Discrete", needs="Discrete actions")
    device = "cpu"

    def __init__(self, setup: Setup, temperature: float = 0.02, tau: float = 0.02, **settings) -> None:
        """`settings` are those of a replay, such as `batch_size` and `gamma`. Give them as `algo_args`."""
        super().__init__(setup, OffPolicyConfig(**settings))
        self.temperature = temperature
        self.tau = tau
        widths = [setup.spaces.observation.width, 128, 128, setup.spaces.action.choices[0]]
        self.network = MLP(widths, "relu", "orthogonal", setup.seed)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        # Simulators act with the weights that are named "actor".
        networks = torch.nn.ModuleDict({"actor": self.network, "target": self.target})
        self.optimiser = Adam(networks.named_parameters())
        self.model_state = ModelState(setup, weights_of(networks), [self.optimiser], "relu", "categorical")

    def train_on(self, rows: np.ndarray) -> Losses | None:
        batch = map(torch.from_numpy, self.scaled_batch(rows))
        features, next_features, actions, rewards, discounts, *_ = batch
        with torch.no_grad():
            next_values = self.temperature * self.target(next_features).logsumexp(dim=1)
            targets = rewards + discounts * next_values
        logits = self.network(features)
        q = self.temperature * logits.gather(1, actions).squeeze(1)
        loss = torch.nn.functional.smooth_l1_loss(q, targets)

        if not step_all([self.optimiser], flat_gradients(loss, [self.optimiser]), self.learning_rate):
            return None
        soft_update(self.target, self.network, self.tau)
        entropy = torch.distributions.Categorical(logits=logits).entropy().mean().item()
        return Losses(loss.item(), policy_loss=0.0, value_loss=loss.item(), entropy=entropy)
