"""Products of matrices: NumPy's, or on request oneDNN's in bfloat16, which torch has."""

import logging
from collections.abc import Callable

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_learner.runtime.process import has_bfloat16, set_torch_threads

logger = logging.getLogger(__name__)

Product = Callable[..., Array]  # as `np.dot`, with its `out`

SMALLEST = 256 * 256 * 128  # multiplications; with fewer, rounding the factors takes longer than it saves


def choose_product(bfloat16: bool, threads: int) -> Product:
    if not bfloat16:
        return np.dot
    if not has_bfloat16():
        logger.warning("found no bfloat16 in this CPU, so training is in float32.")
        return np.dot
    import torch

    set_torch_threads(threads)

    def product(left: Array, right: Array, out: Array | None = None) -> Array:
        if out is None:
            out = np.empty((len(left), right.shape[1]), np.float32)
        if left.size * right.shape[1] < SMALLEST:
            np.dot(left, right, out=out)
        else:
            rounded = torch.from_numpy(left).bfloat16() @ torch.from_numpy(right).bfloat16()
            torch.from_numpy(out).copy_(rounded)
        return out

    return product
