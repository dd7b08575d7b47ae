"""Compiling an update for the CPU, once a run has lasted long enough to repay that."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

logger = logging.getLogger(__name__)


class Compiled:
    """Runs a function as it is `after` times, and from then on through `torch.compile`.

    The function is compiled whole, with its gradients and its optimiser, before any of it runs. So a failure,
    as on a host without a C++ compiler, changes no weight.
    """

    def __init__(self, function: Callable[[], Tensor], after: int) -> None:
        self._function = function
        self._calls_left = after

    def __call__(self) -> Tensor:
        self._calls_left -= 1
        if self._calls_left != -1:
            return self._function()
        from torch import _dynamo  # it takes seconds to import

        logger.info("compiling the update, which takes up to a minute")
        try:
            with _dynamo.config.patch(trace_autograd_ops=True):
                compiled = torch.compile(self._function, fullgraph=True, dynamic=False)
                result = compiled()
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            logger.warning("cannot compile the update: %s. It runs more slowly without.", reason)
            return self._function()
        self._function = compiled
        return result
