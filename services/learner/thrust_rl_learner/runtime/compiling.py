"""Compiling an update for the CPU, once a run has lasted long enough to repay that."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

logger = logging.getLogger(__name__)


class Compiled:
    """Runs a function as it is `after` times, and from then on through `torch.compile`.

    The function is compiled whole, with its gradients and its optimiser, before any of it runs. So a failure,
    as on a host without a C++ compiler, changes no weight. Any call may compile again, and so may fail.
    """

    def __init__(self, function: Callable[[], Tensor], after: int) -> None:
        self._function = function
        self._compiled: Callable[[], Tensor] | None = None
        self._calls_left = after

    def __call__(self) -> Tensor:
        self._calls_left -= 1
        try:
            if self._calls_left == -1:
                logger.info("compiling the update, which takes up to a minute")
                self._compiled = _compile(self._function)
            if self._compiled:
                return self._compiled()
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            logger.warning("cannot compile the update: %s. It runs more slowly without.", reason)
            self._compiled = None
        return self._function()


def _compile(function: Callable[[], Tensor]) -> Callable[[], Tensor]:
    from torch import _dynamo  # it takes seconds to import, and makes a folder for its cache

    # Each shape of network in a study compiles the same code again, and torch would stop at eight.
    settings = _dynamo.config.patch(trace_autograd_ops=True, recompile_limit=256)
    compiled: Callable[[], Tensor] = settings(torch.compile(function, fullgraph=True, dynamic=False))
    return compiled
