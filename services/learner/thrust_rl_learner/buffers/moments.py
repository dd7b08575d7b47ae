"""Running means and variances."""

from collections.abc import Mapping

import numpy as np

from thrust_rl_core.archive import check_tensor, with_prefix
from thrust_rl_core.arrays import FLOAT32_MAX, Array
from thrust_rl_core.errors import FormatError

FAR = 30.0  # how many times the usual distance from the centre makes an outlier
USUAL_SHARE = 0.9  # of a feature's distinct values, which are taken to be no outliers
RECENT_ROWS, RECENT_VALUES = 512, 1 << 18


class Moments:
    """The mean and the variance of all rows so far."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self.variance = 0.0, np.zeros(width), np.ones(width)

    def add(self, rows: Array) -> None:
        self.count += len(rows)
        share = len(rows) / self.count
        weights = np.full(len(rows), 1 / len(rows))  # a product is several times faster than `mean`
        mean = weights @ rows
        spread, shift = rows - mean, mean - self.mean
        self.mean = self.mean + share * shift
        variance = weights @ (spread * spread)
        self.variance = (1 - share) * (self.variance + share * shift * shift) + share * variance

    def tensors(self, name: str) -> dict[str, Array]:
        arrays = {"count": np.array(self.count), "mean": self.mean, "variance": self.variance}
        return with_prefix(f"{name}/", arrays)

    def load(self, name: str, tensors: Mapping[str, Array]) -> None:
        for key, ours in self.tensors(name).items():
            if key not in tensors or tensors[key].shape != ours.shape:
                raise FormatError(f"it was trained without this run's scaling of {name.rpartition('/')[2]}")
            check_tensor(tensors[key], np.float64, key)
        count, mean, variance = (tensors[key] for key in self.tensors(name))
        if count < 0 or (variance < 0).any() or (np.abs(mean) > FLOAT32_MAX).any():
            raise FormatError(f"its {name} is out of range")
        self.count, self.mean, self.variance = float(count), mean, variance


class RobustMoments(Moments):
    """Moments that leave out glitches and codes for no value, such as -9999, however often those come."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self._capacity = max(16, min(RECENT_ROWS, RECENT_VALUES // width))
        self._recent: Array = np.zeros((0, width), np.float32)

    def add(self, rows: Array) -> None:
        has_all_rows = self.count == len(self._recent) < self._capacity
        recent = np.concatenate([self._recent, rows])
        self._recent = recent[-self._capacity :]
        if has_all_rows:  # an early outlier can be told only once there are other values
            if (usual := without_outliers(recent, recent)) is not recent:
                self.count, rows = 0.0, usual
        else:
            deviation = np.sqrt(self.variance)
            if len(far := np.flatnonzero((abs(rows - self.mean) > FAR * deviation).any(axis=0))):
                sample = np.vstack([recent, self.mean - deviation, self.mean + deviation])
                rows = rows.astype(np.float64)
                rows[:, far] = without_outliers(rows[:, far], sample[:, far])
        super().add(rows)


def without_outliers(rows: Array, sample: Array) -> Array:
    """Return rows [N, D] in which each value that is far from those of a sample is the mean of the rest.

    Each distinct value counts once, so a frequent code is still an outlier, and a rare 1 among zeros is none.
    """
    values = np.sort(sample, axis=0).astype(np.float64)
    values[1:][values[1:] == values[:-1]] = np.inf
    values.sort(axis=0)
    last, columns = np.isfinite(values).sum(axis=0) - 1, np.arange(values.shape[1])
    median = (values[last // 2, columns] + values[(last + 1) // 2, columns]) / 2
    usual = np.sort(abs(values - median), axis=0)[(USUAL_SHARE * last).astype(int), columns]
    is_far, is_near = abs(rows - median) > FAR * usual, abs(sample - median) <= FAR * usual
    return np.where(is_far, sample.mean(0, np.float64, where=is_near), rows) if is_far.any() else rows
