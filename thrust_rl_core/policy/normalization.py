"""The normalisation of observations, as a snapshot states it."""

from dataclasses import dataclass

import numpy as np

from thrust_rl_core.arrays import Array

CLIP = 10.0


@dataclass(frozen=True, eq=False)
class Scaling:
    """Normalises features to `(x − mean) / std`, within ±CLIP. Both moments are float32 [D]."""

    mean: Array
    std: Array
    count: float = 0.0  # of the observations that they were measured on

    def __call__(self, features: Array) -> Array:
        scaled: Array = features - self.mean
        scaled /= self.std
        return np.maximum(np.minimum(scaled, CLIP, out=scaled), -CLIP, out=scaled)  # faster than `clip`
