"""Networks that come before the MLPs: a CNN for images, or the user's own module."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym_spaces
from torch import Tensor, nn

from thrust_rl_core.config.schema import ObservationConfig
from thrust_rl_core.errors import UsageError
from thrust_rl_core.policy.memory import History
from thrust_rl_core.secret_arguments import revealed
from thrust_rl_core.spaces.leaves import Leaf
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import importing
from thrust_rl_learner.networks.initializers import HIDDEN_GAIN
from thrust_rl_learner.networks.mlp import seeded_torch
from thrust_rl_learner.runtime.process import set_while_training

# Channels, kernel and stride. The first is the network of the DQN paper, which needs 36 pixels on a side.
LARGE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL_LAYERS = ((16, 3, 1), (32, 3, 2))
SMALLEST_LARGE_IMAGE = 36
_ARGS = "observations.encoder_args"
LARGEST_MAP = 100  # positions that reach the dense layer


class ImageEncoder(nn.Module):
    """Encodes each image with a CNN of its own, and passes the other features through."""

    def __init__(self, spaces: Spaces, width: int = 256) -> None:
        super().__init__()
        if not isinstance(width, int) or width < 1:
            raise UsageError(f"the CNN's width cannot be {width!r}", "Give a whole number, such as 256.")
        self._space = spaces.observation
        images = {str(index): leaf for index, leaf in enumerate(self._space.leaves) if leaf.image_axes}
        self.images = nn.ModuleDict({name: _cnn(leaf, width) for name, leaf in images.items()})

    def forward(self, features: Tensor) -> Tensor:
        parts = []
        for index, (leaf, part) in enumerate(zip(self._space.leaves, self._space.parts, strict=True)):
            x = features[:, part]
            parts.append(self.images[str(index)](_channels_first(x, leaf)) if leaf.image_axes else x)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def _sides(leaf: Leaf) -> tuple[int, int]:
    assert leaf.image_axes
    return leaf.shape[leaf.image_axes[0]], leaf.shape[leaf.image_axes[1]]


def _channels_first(flat: Tensor, leaf: Leaf) -> Tensor:
    """Turn features into [B, C, H, W], where the frames of a stack are channels too."""
    assert leaf.image_axes
    height, width = _sides(leaf)
    before = math.prod(leaf.shape[: leaf.image_axes[0]])
    after = math.prod(leaf.shape[leaf.image_axes[1] + 1 :])
    return torch.unflatten(flat, 1, (before, height, width, after)).permute(0, 1, 4, 2, 3).flatten(1, 2)


def _cnn(leaf: Leaf, width: int) -> nn.Sequential:
    sides = _sides(leaf)
    plan = list(LARGE_LAYERS if min(sides) >= SMALLEST_LARGE_IMAGE else SMALL_LAYERS)
    channels, layers = leaf.size // math.prod(sides), list[nn.Module]()
    while plan or (math.prod(sides) > LARGEST_MAP and min(sides) >= 3):
        outputs, kernel, stride = plan.pop(0) if plan else (channels, 3, 2)
        layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.ReLU()]
        channels, sides = outputs, ((sides[0] - kernel) // stride + 1, (sides[1] - kernel) // stride + 1)
    layers += [nn.Flatten(), nn.Linear(channels * math.prod(sides), width), nn.ReLU()]
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.orthogonal_(layer.weight, HIDDEN_GAIN)
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


class UsersEncoder(nn.Module):
    """Gives the user's module scaled float tensors, nested and shaped as the observation space is."""

    def __init__(self, name: str, spaces: Spaces, arguments: dict[str, Any]) -> None:
        super().__init__()
        self._space = spaces.observation
        leaves = {leaf.path: _gym_space(leaf) for leaf in self._space.leaves}
        space = _nested(leaves, gym_spaces.Dict, gym_spaces.Tuple)
        self.module = importing.build(name, importing.find(name), space, arguments=arguments, setting=_ARGS)
        if not isinstance(self.module, nn.Module):
            raise UsageError(f"{name} gave a {type(self.module).__name__}", "Make it a torch.nn.Module.")

    def forward(self, features: Tensor) -> Tensor:
        if features.shape[0] == 0:  # a learner's share may be empty, which few modules can take
            return self.forward(features.new_zeros(1, features.shape[1]))[:0]
        leaves = {}
        for leaf, part in zip(self._space.leaves, self._space.parts, strict=True):
            shape = (leaf.width,) if leaf.one_hot else leaf.shape or (1,)
            leaves[leaf.path] = torch.unflatten(features[:, part], 1, shape)
        encoded: Tensor = self.module(_nested(leaves, dict, tuple))
        return encoded


class HistoryEncoder(nn.Module):
    """Encodes each observation of a history with the same encoder, and passes the actions through."""

    def __init__(self, encoder: nn.Module, history: History) -> None:
        super().__init__()
        self.each, self._history = encoder, history

    def forward(self, wide: Tensor) -> Tensor:
        history = self._history
        encoded = self.each(wide[:, : history.first_action].reshape(-1, history.observation_width))
        side_by_side = encoded.reshape(-1, (history.steps + 1) * encoded.shape[1])
        return torch.cat([side_by_side, wide[:, history.first_action :]], dim=1)


def _nested(leaves: dict[tuple[str | int, ...], Any], as_dict: Any, as_tuple: Any) -> Any:
    if () in leaves:
        return leaves[()]
    items = {
        key: _nested({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key}, as_dict, as_tuple)
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    return as_dict(items) if isinstance(next(iter(items)), str) else as_tuple(items.values())


def _gym_space(leaf: Leaf) -> gym_spaces.Space[Any]:
    low, high = leaf.low.reshape(leaf.shape), leaf.high.reshape(leaf.shape)
    if leaf.kind == "Box":
        return gym_spaces.Box(low.astype(leaf.dtype), high.astype(leaf.dtype), leaf.shape, leaf.dtype.type)
    if leaf.kind == "Discrete":
        return gym_spaces.Discrete(int(leaf.choices[0]), start=int(low))
    if leaf.kind == "MultiDiscrete":
        return gym_spaces.MultiDiscrete(high - low + 1, start=low)
    return gym_spaces.MultiBinary(leaf.shape)


def build_encoder(
    config: ObservationConfig, spaces: Spaces, seed: np.random.SeedSequence, history: History
) -> tuple[nn.Module | None, int]:
    """Return the encoder, if there is to be one, and the width of what the MLPs take."""
    name, arguments, space = config.encoder, revealed(config.encoder_args, "encoder"), spaces.observation
    if not config.uses_encoder(space.has_image):
        return None, history.width
    with seeded_torch(seed):
        if name == "auto":
            encoder = importing.build("the CNN", ImageEncoder, spaces, arguments=arguments, setting=_ARGS)
        else:
            encoder = UsersEncoder(name, spaces, arguments)
        # Simulators must compute what the learner does, so there is no dropout and no batch statistic.
        encoder.eval()
        if any(isinstance(each, nn.RNNBase) for each in encoder.modules()):
            # cuDNN gives no gradient for these in eval mode.
            set_while_training(torch.backends.cudnn, "enabled", False)
        with importing.user_code(name), torch.no_grad():
            encoded = encoder(torch.zeros(2, space.width))
    is_matrix = isinstance(encoded, Tensor) and encoded.ndim == 2
    if not (is_matrix and len(encoded) == 2 and encoded.dtype == torch.float32):
        raise UsageError(f"{name} must return one float32 tensor, [batch, features]", "Flatten its output.")
    if history.steps:
        width = (history.steps + 1) * encoded.shape[1] + history.steps * history.action_width
        return HistoryEncoder(encoder, history), width
    return encoder, encoded.shape[1]
