"""Arrays on their way to a device."""

import numpy as np
import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_core.scaling import CLIP, Scaling


def upload(array: Array, device: str) -> Tensor:
    """Start a copy, and do not wait for it. On the CPU the tensor may share the array's memory."""
    return _source(array, device).to(device, non_blocking=True)


def upload_into(target: Tensor, array: Array) -> None:
    target.copy_(_source(array, target.device.type), non_blocking=True)


def _source(array: Array, device: str) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    # Only a copy from pinned memory is asynchronous. Torch keeps such a block until the copy is done.
    return tensor if device == "cpu" else tensor.pin_memory()


class DeviceScaling:
    """A `Scaling` in tensors that stay where they are, as a CUDA graph needs. Bytes reach it as bytes."""

    def __init__(self, width: int, device: str) -> None:
        self._moments = torch.zeros(2, width, device=device)
        self._scaling: Scaling | None = None

    def follow(self, scaling: Scaling | None) -> None:
        if scaling and scaling is not self._scaling:
            self._scaling = scaling
            upload_into(self._moments, np.stack([scaling.mean, scaling.std]))

    def __call__(self, features: Tensor) -> Tensor:
        if self._scaling is None:
            return features.float()
        return (features - self._moments[0]).div_(self._moments[1]).clamp_(-CLIP, CLIP)
