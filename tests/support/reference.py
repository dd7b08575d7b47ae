"""Plain calculations, written from the definitions, that the product's must equal."""

import numpy as np
import torch


def plain_vtrace(
    rewards, values, next_values, ratios, terminated, last, *, gamma, lam, rho_max=1.0, c_max=1.0
):
    targets, advantages, later = np.zeros(len(rewards)), np.zeros(len(rewards)), 0.0
    for t in reversed(range(len(rewards))):
        later = 0.0 if last[t] else later
        discount = 0.0 if terminated[t] else gamma
        rho, c = min(rho_max, ratios[t]), lam * min(c_max, ratios[t])
        advantages[t] = rho * (rewards[t] + discount * (next_values[t] + lam * later) - values[t])
        later = rho * (rewards[t] + discount * next_values[t] - values[t]) + discount * c * later
        targets[t] = values[t] + later
    return targets, advantages


def plain_layers(weights, prefix, x, activation):
    """Return the last hidden layer and the output of the MLP whose weights are named `prefix`."""
    count = sum(name.startswith(prefix) and name.endswith(".bias") for name in weights)
    for index in range(count):
        hidden = x
        x = x @ weights[f"{prefix}.layers.{index}.weight"].T + weights[f"{prefix}.layers.{index}.bias"]
        if index < count - 1:
            x = getattr(torch, activation)(x)
    return hidden, x


def plain_policy(spaces, outputs, log_std, actions, masks=None):
    """Return the log-probability of actions in the environment's units, and the entropy in the network's."""
    leaf = spaces.action.leaf
    low, high = torch.tensor(leaf.low), torch.tensor(leaf.high)
    if spaces.action.continuous:
        half = (high - low) / 2
        log_prob = torch.distributions.Normal(low + half + half * outputs, half * log_std.exp()).log_prob(
            actions
        )
        return log_prob.sum(1), torch.distributions.Normal(outputs, log_std.exp()).entropy().sum(1)
    if masks is not None:
        outputs = outputs.masked_fill(~torch.tensor(masks), -torch.inf)
    parts = [torch.distributions.Categorical(logits=part) for part in outputs.split(spaces.action.choices, 1)]
    log_prob = sum(part.log_prob(actions[:, i] - low[i]) for i, part in enumerate(parts))
    return log_prob, sum(part.entropy() for part in parts)


def plain_squashed(outputs, noise):
    mean, log_std = outputs.chunk(2, 1)
    normal = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
    sample = normal.mean + normal.stddev * noise
    return sample.tanh(), (normal.log_prob(sample) - torch.log(1 - sample.tanh() ** 2)).sum(1)


def transitions(fragment):
    """Return each step's observation, its next one, and whether it ends a segment."""
    rows, last, start = [], [], 0
    for segment in fragment.segments:
        rows += range(start, start + segment.length)
        last += [False] * (segment.length - 1) + [True]
        start += segment.length + 1
    observations = torch.tensor(fragment.observations[0]).double()
    return observations[rows], observations[[row + 1 for row in rows]], last
