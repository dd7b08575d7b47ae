"""Asynchronous copies to a device, and updates that run as CUDA graphs."""

import gc
import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.normalization import CLIP, Scaling

logger = logging.getLogger(__name__)

WARM_UP_CALLS = 3


def upload(array: Array, device: str) -> Tensor:
    """Start a copy, and do not wait for it. On the CPU the tensor may share the array's memory."""
    return _source(array, device).to(device, non_blocking=True)


def upload_into(target: Tensor, array: Array) -> None:
    target.copy_(_source(array, target.device.type), non_blocking=True)


def _source(array: Array, device: str) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    # Only a copy from pinned memory is asynchronous. Torch keeps such a block until the copy is done.
    return tensor.pin_memory() if device.startswith("cuda") else tensor


class DeviceScaling:
    """Normalises features on the device, with moments that stay in place, as a CUDA graph needs."""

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


class Captured:
    """Runs a function as a CUDA graph, which launches all its kernels at once.

    The function must take its inputs from tensors that stay in place, and never wait for the device. Its
    first calls run as they are, so that the libraries have set themselves up before the capture. They do so
    for each stream, so these calls are on the side stream that the capture needs.
    """

    def __init__(self, function: Callable[[], Tensor], device: str) -> None:
        self._function = function
        self._backend = torch.get_device_module(torch.device(device))
        self._stream = self._backend.Stream()
        self._calls = 0
        self._graph: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def __call__(self) -> Tensor:
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return self._warm_up()
        if self._calls == WARM_UP_CALLS + 1:
            self._graph = self._capture()
        if self._graph is None:
            return self._function()
        graph, result = self._graph
        graph.replay()
        return result

    def _warm_up(self) -> Tensor:
        self._stream.wait_stream(self._backend.current_stream())
        with self._backend.stream(self._stream):
            result = self._function()
        self._backend.current_stream().wait_stream(self._stream)
        return result

    def _capture(self) -> tuple[torch.cuda.CUDAGraph, Tensor] | None:
        """Record the kernels. That runs none of them, so a failure changes no weight."""
        gc.collect()  # an earlier graph must not be destroyed during this capture
        try:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                return graph, self._function()
        except (RuntimeError, AssertionError) as error:
            cause = error.__context__ or error  # ending a failed capture raises an error of its own
            reason = str(cause).strip().partition("\n")[0]
            logger.warning(
                "cannot capture the update as a CUDA graph: %s. It runs more slowly without.", reason
            )
            return None
