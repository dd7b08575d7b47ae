"""Copying an algorithm's tensors out to NumPy, and back in."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from thrust_rl_core.archive import check_tensor
from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_learner.networks.adam import Adam


def named_tensors(networks: nn.Module, optimisers: Iterable[Adam] = ()) -> dict[str, Tensor]:
    """Name every weight and optimiser moment by its layer, whatever the layout in memory."""
    tensors: dict[str, Tensor] = {f"weights/{name}": weight for name, weight in networks.named_parameters()}
    tensors |= {
        f"weights/{name}": each for name, each in networks.named_buffers() if each.dtype == torch.float32
    }
    for optimiser in optimisers:
        tensors |= {f"adam/{name}": tensor for name, tensor in optimiser.tensors().items()}
    return tensors


def copy_out(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


@torch.no_grad()
def copy_in(tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> None:
    """Overwrite the tensors, and refuse arrays that belong to other networks."""
    saved = {name: array.shape for name, array in arrays.items() if name.startswith(("weights/", "adam/"))}
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    for name in [*shapes, *saved]:
        if saved.get(name) != shapes.get(name):
            raise FormatError(
                f"its networks differ from this run's: {name} is {saved.get(name, 'absent')} "
                f"in place of {shapes.get(name, 'absent')}"
            )
    for name, tensor in tensors.items():
        check_tensor(arrays[name], np.float32 if tensor.is_floating_point() else np.int64, name)
        if name.endswith(("/square", "/steps")) and (arrays[name] < 0).any():
            raise FormatError(f"its {name} is negative")
        tensor.copy_(torch.tensor(arrays[name]))


def take_weights(networks: nn.Module, arrays: Mapping[str, Array]) -> bool:
    """Overwrite the networks with a checkpoint's if their shapes fit, and return whether they did."""
    try:
        copy_in(
            named_tensors(networks),
            {name: each for name, each in arrays.items() if name.startswith("weights/")},
        )
    except FormatError:
        return False
    return True
