"""What lies between raw features and the MLPs: the scaling, and perhaps an encoder."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_core.config.schema import ObservationConfig
from thrust_rl_core.errors import FormatError
from thrust_rl_core.scaling import CLIP
from thrust_rl_core.snapshot import Activation, Actor, Distribution, Mode
from thrust_rl_core.spaces import Spaces
from thrust_rl_learner.networks import onnx_graph
from thrust_rl_learner.networks.encoders import build_encoder
from thrust_rl_learner.networks.mlp import MLP
from thrust_rl_learner.scalers import ObservationScaler


class Front:
    def __init__(
        self, config: ObservationConfig, spaces: Spaces, seed: np.random.SeedSequence, device: torch.device
    ) -> None:
        self._device, self._features = device, spaces.observation.width
        self.encoder, self.width = build_encoder(config, spaces, seed)
        self.scaler = ObservationScaler(spaces.observation, config.scale, images=self.encoder is not None)

    def scaled(self, features: Array) -> Tensor:
        """Put features on the device, scaled. Bytes travel there as bytes."""
        scaling = self.scaler.scaling
        if self._device.type == "cpu" or scaling is None:
            return torch.from_numpy(self.scaler(features)).to(self._device)
        raw, mean, std = (
            torch.from_numpy(each).to(self._device) for each in (features, scaling.mean, scaling.std)
        )
        return ((raw - mean) / std).clamp(-CLIP, CLIP)

    def encode(self, scaled: Tensor) -> Tensor:
        encoded: Tensor = self.encoder(scaled) if self.encoder else scaled
        return encoded

    def actor(self, mlp: MLP, distribution: Distribution, mode: Mode, reward_scale: float) -> Actor:
        """Return a copy of the policy that this and `mlp` make."""
        weights = {name: weight.numpy(force=True).copy() for name, weight in self._weights(mlp).items()}
        return Actor(
            mlp.activation, distribution, mode, weights, self.scaler.scaling, self._graph, reward_scale
        )

    @torch.no_grad()
    def start_from(self, mlp: MLP, distribution: Distribution, actor: Actor) -> None:
        """Overwrite this and `mlp` with an earlier policy."""
        ours: Mapping[str, object] = _description(mlp.activation, distribution, self._weights(mlp))
        theirs = _description(actor.activation, actor.distribution, actor.weights)
        for name in (*ours, *theirs):
            if ours.get(name) != theirs.get(name):
                raise FormatError(
                    f"its {name} is {theirs.get(name, 'absent')} in place of {ours.get(name, 'absent')}"
                )
        self.scaler.start_from(actor.scaling)
        for name, weight in self._weights(mlp).items():
            weight.copy_(torch.tensor(actor.weights[name]))

    def _weights(self, mlp: MLP) -> dict[str, Tensor]:
        return mlp.weights | (onnx_graph.weights_of(self.encoder) if self.encoder else {})

    @cached_property
    def _graph(self) -> bytes | None:
        return onnx_graph.export(self.encoder, self._features) if self.encoder else None


def _description(
    activation: Activation, distribution: Distribution, weights: Mapping[str, Tensor | Array]
) -> dict[str, object]:
    shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
    return {"distribution": distribution, "activation": activation, **shapes}
