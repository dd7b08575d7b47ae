"""Running a function as a CUDA graph, which launches all its kernels at once."""

import gc
import logging
from collections.abc import Callable

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

WARM_UP_CALLS = 3


class Captured:
    """The function takes its inputs from tensors that stay where they are, and never waits for the device.

    Its first calls run as they are, so that the libraries have set themselves up before the capture.
    """

    def __init__(self, function: Callable[[], Tensor], enabled: bool) -> None:
        self._function, self._enabled = function, enabled
        self._calls = 0
        self._graph: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def __call__(self) -> Tensor:
        self._calls += 1
        if self._enabled and self._calls == WARM_UP_CALLS + 1:
            self._graph = self._capture()
        if self._graph is None:
            return self._function()
        graph, result = self._graph
        graph.replay()
        return result

    def _capture(self) -> tuple[torch.cuda.CUDAGraph, Tensor] | None:
        """Record the kernels. That runs none of them, so a failure changes no weight."""
        gc.collect()  # an earlier graph must not be destroyed during this capture
        try:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                return graph, self._function()
        except (RuntimeError, AssertionError) as error:
            reason = str(error).strip().partition("\n")[0]
            logger.warning(
                "cannot capture the update as a CUDA graph: %s. It runs more slowly without.", reason
            )
            return None
