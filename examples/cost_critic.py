"""A replay algorithm with a second critic, which learns the `cost` in each step's `info`.

Its actor is fitted to the softmax of the critics' values, which a Lagrange multiplier weighs together.

thrust-rl train YOUR_ENV --algo examples/cost_critic.py:CostCritic --set algo_args.limit=0.5
"""

import copy

import torch
from torch import Tensor, nn

from thrust_rl.algorithms import (
    MLP,
    Adam,
    AlgorithmSpec,
    Batch,
    ModelState,
    OffPolicy,
    OffPolicyConfig,
    Rates,
    Setup,
    replayable,
    soft_update,
    weights_of,
)

TEMPERATURE = 0.02


class CostCritic(OffPolicy):
    """Maximises the return, while it keeps the discounted sum of the costs under a `limit`."""

    spec = AlgorithmSpec(
        supports=lambda action: action.leaf.kind == "Discrete", needs="Discrete actions", info_keys=("cost",)
    )

    def __init__(self, setup: Setup, limit: float = 0.0, **settings) -> None:
        super().__init__(setup, OffPolicyConfig(**settings))
        self.limit = limit
        widths = [setup.spaces.observation.width, 64, 64, setup.spaces.action.choices[0]]
        actor, reward, cost = (MLP(widths, "relu", "orthogonal", seed) for seed in setup.seed.spawn(3))
        critics = nn.ModuleDict({"reward": reward, "cost": cost})
        targets = copy.deepcopy(critics).requires_grad_(False)
        self.networks = networks = nn.ModuleDict({"actor": actor, "critics": critics, "targets": targets})
        networks.log_multiplier = nn.Parameter(torch.zeros(()))
        networks.to(self.device)
        optimiser = Adam(networks.named_parameters())
        self.model_state = ModelState(setup, weights_of(networks), [optimiser], "relu", "categorical")

    @replayable
    def step(self, batch: Batch, rates: Rates[Tensor]) -> dict[str, Tensor]:
        networks, signals = self.networks, {"reward": batch.rewards, "cost": batch.info["cost"]}

        # Each critic learns the discounted sum of its own signal.
        value_loss, q = 0.0, {}
        with torch.no_grad():
            next_chances = networks.actor(batch.next_features).softmax(1)
        for name, signal in signals.items():
            next_values = (next_chances * networks.targets[name](batch.next_features)).sum(1)
            values = networks.critics[name](batch.features)
            errors = values.gather(1, batch.actions).squeeze(1) - (signal + batch.discounts * next_values)
            value_loss, q[name] = value_loss + errors.square().mean(), values.detach()

        # The actor pays for costs at the multiplier, which rises while they are over the limit.
        log_chances = networks.actor(batch.features).log_softmax(1)
        chances, multiplier = log_chances.exp(), networks.log_multiplier.detach().exp()
        wanted = ((q["reward"] - multiplier * q["cost"]) / TEMPERATURE).softmax(1)
        policy_loss = -(wanted * log_chances).sum(1).mean()
        cost = (chances.detach() * q["cost"]).sum(1).mean()

        stepped = self.minimize(value_loss + policy_loss + networks.log_multiplier * (self.limit - cost))
        soft_update(networks.targets, networks.critics, rates.tau, stepped)
        return {"value_loss": value_loss, "policy_loss": policy_loss, "cost": cost, "multiplier": multiplier}
