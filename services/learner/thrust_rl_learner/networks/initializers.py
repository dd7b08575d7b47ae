"""Initial weights, which depend on a seed alone."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from thrust_rl_core.arrays import Array

Init = Literal["orthogonal", "kaiming"]
HIDDEN_GAIN = math.sqrt(2)


def mlp_weights(
    widths: Sequence[int], init: Init, seed: np.random.SeedSequence, head_gain: float = 0.01
) -> dict[str, Array]:
    """Return `layers.<i>.weight` and `layers.<i>.bias`. `widths` runs from the input's to the output's."""
    weights = {}
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        random = np.random.default_rng(child_seed(seed, index))
        if init == "orthogonal":
            gain = head_gain if index == len(widths) - 2 else HIDDEN_GAIN
            weight, bias = gain * _orthogonal(outputs, inputs, random), np.zeros(outputs)
        else:
            bound = 1 / math.sqrt(inputs)
            weight = random.uniform(-bound, bound, (outputs, inputs))
            bias = random.uniform(-bound, bound, outputs)
        weights[f"layers.{index}.weight"] = np.ascontiguousarray(weight, np.float32)
        weights[f"layers.{index}.bias"] = np.ascontiguousarray(bias, np.float32)
    return weights


def child_seed(seed: np.random.SeedSequence, index: int) -> np.random.SeedSequence:
    """Derive an independent seed. Unlike `spawn`, asking twice gives the same one."""
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, index))


def _orthogonal(rows: int, columns: int, random: np.random.Generator) -> Array:
    q, r = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # makes the draw uniform over orthogonal matrices
    return q if rows >= columns else q.T
