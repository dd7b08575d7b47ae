"""Encoders as users write them."""

import torch
from torch import nn


class Mixer(nn.Module):
    """For the nested task. It has dropout, a buffer, and weights that are frozen or unused."""

    def __init__(self, observation_space, width=8):
        super().__init__()
        inputs = observation_space["noise"].shape[0] + observation_space["deep"][0].n + 1
        self.layers = nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width), nn.Dropout(0.5), nn.GELU())
        self.frozen, self.unused = nn.Linear(width, width).requires_grad_(False), nn.Linear(1, 1)
        self.register_buffer("offset", torch.randn(width))

    def forward(self, observation):
        choice, inner = observation["deep"]
        x = self.layers(torch.cat([observation["noise"], choice, inner["side"]], dim=1))
        return (x + self.frozen(x) + self.offset).view(x.size(0), -1)


class Unflattened(nn.Module):
    def __init__(self, observation_space):
        super().__init__()

    def forward(self, observation):
        return observation[:, None]
