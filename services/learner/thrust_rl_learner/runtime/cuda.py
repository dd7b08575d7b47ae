"""Asynchronous copies to a device, and updates that run as CUDA graphs."""

import functools
import logging
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.normalization import CLIP, Scaling

logger = logging.getLogger(__name__)

WARM_UP_CALLS = 3

_graphs: dict[weakref.ref["Captured"], tuple[torch.cuda.CUDAGraph, Tensor]] = {}


def upload(array: Array, device: str) -> Tensor:
    """Start a copy, and do not wait for it. On the CPU the tensor may share the array's memory."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    # Only a copy from pinned memory is asynchronous. Torch keeps such a block until the copy is done.
    return (tensor.pin_memory() if device.startswith("cuda") else tensor).to(device, non_blocking=True)


class DeviceScaling:
    """Normalises features on the device, with moments that stay in place, as a CUDA graph needs."""

    def __init__(self, width: int, device: str) -> None:
        self._moments = torch.zeros(2, width, device=device)
        self._scaling: Scaling | None = None

    def follow(self, scaling: Scaling | None) -> None:
        if scaling and scaling is not self._scaling:
            self._scaling = scaling
            self._moments.copy_(upload(np.stack([scaling.mean, scaling.std]), str(self._moments.device)))

    def __call__(self, features: Tensor) -> Tensor:
        if self._scaling is None:
            return features.float()
        return (features - self._moments[0]).div(self._moments[1]).clamp(-CLIP, CLIP)


class Captured:
    """Runs a function as a CUDA graph, which launches all its kernels at once.

    The function must take its inputs from tensors that stay in place, and never wait for the device. Its
    first calls run as they are, so that the libraries have set themselves up before the capture. They do so
    for each stream, so these calls are on the side stream that the capture needs.
    """

    def __init__(self, function: Callable[[], Tensor], device: str) -> None:
        self._function = function
        self._backend = torch.get_device_module(torch.device(device))
        self._stream = _side_stream(device)
        self._calls = 0
        self._key = weakref.ref(self)

    @property
    def is_captured(self) -> bool:
        return self._key in _graphs

    def __call__(self) -> Tensor:
        if not all(owner() for owner in _graphs):
            self._destroy_graphs()
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return self._warm_up()
        if self._calls == WARM_UP_CALLS + 1:
            self._capture()
        if not self.is_captured:
            return self._function()
        graph, result = _graphs[self._key]
        graph.replay()
        return result

    def _warm_up(self) -> Tensor:
        self._stream.wait_stream(self._backend.current_stream())
        with self._backend.stream(self._stream):
            result = self._function()
        self._backend.current_stream().wait_stream(self._stream)
        return result

    def _capture(self) -> None:
        """Record the kernels. That runs none of them, so a failure changes no weight."""
        try:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                result = self._function()
            _graphs[self._key] = graph, result
        except (RuntimeError, AssertionError) as error:
            cause = error.__context__ or error  # ending a failed capture raises an error of its own
            reason = str(cause).strip().partition("\n")[0]
            logger.warning("cannot capture the update as a CUDA graph, so it runs more slowly: %s", reason)
            self._destroy_graphs()

    @staticmethod
    def _destroy_graphs() -> None:
        """Have every function captured anew.

        In some versions of torch, destroying a graph frees the cuBLAS workspace of its stream, which the
        other graphs use too. So they all go together, and never during a capture.
        """
        for owner in _graphs:
            if captured := owner():
                captured._calls = 0
        _graphs.clear()


@functools.cache
def _side_stream(device: str) -> Any:
    """Return the one stream for all captures, since torch hands out the same 32 in turn anyway."""
    return torch.get_device_module(torch.device(device)).Stream()
