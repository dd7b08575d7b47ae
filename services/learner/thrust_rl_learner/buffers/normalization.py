"""The running statistics by which observations and rewards are scaled."""

import math
from collections.abc import Mapping

import numpy as np

from thrust_rl_core import archive
from thrust_rl_core.archive import check_tensor, with_prefix
from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.memory import History
from thrust_rl_core.policy.normalization import Scaling
from thrust_rl_core.spaces.specs import ObservationSpace

# A feature whose deviation is between this and 1 is only centred. Magnifying those made A2C less steady.
SMALLEST_DEVIATION = 0.1
SMALLEST_VARIANCE = 1e-12
LARGEST_REWARD_SIZE = 10.0
MAX_UNFINISHED = 100_000
LARGEST_RETURN = 5.0  # that a `ReturnScaler` leaves
_LARGEST = float(np.finfo(np.float32).max)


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
        return with_prefix(
            f"{name}/", {"count": np.array(self.count), "mean": self.mean, "variance": self.variance}
        )

    def load(self, name: str, tensors: Mapping[str, Array]) -> None:
        for key, ours in self.tensors(name).items():
            if key not in tensors or tensors[key].shape != ours.shape:
                raise FormatError(f"it was trained without this run's scaling of {name.rpartition('/')[2]}")
            check_tensor(tensors[key], np.float64, key)
        count, mean, variance = (tensors[key] for key in self.tensors(name))
        if count < 0 or (variance < 0).any() or (np.abs(mean) > _LARGEST).any():
            raise FormatError(f"its {name} is out of range")
        self.count, self.mean, self.variance = float(count), mean, variance


class ObservationScaler:
    """Normalises observations: images by their bounds, and other real values by running moments."""

    def __init__(
        self,
        space: ObservationSpace,
        running: bool,
        images: bool,
        unit: bool = False,
        history: History | None = None,
        name: str = "observations",
    ) -> None:
        """With `unit`, every real value gets a deviation of 1. A `history` widens the rows."""
        self._name = f"scaling/{name}"
        self._smallest = 1.0 if unit else SMALLEST_DEVIATION
        self._mean, self._std = np.zeros(space.width, np.float32), np.ones(space.width, np.float32)
        is_running, any_image = np.zeros(space.width, bool), False
        for leaf, part in zip(space.leaves, space.parts, strict=True):
            bounded = max(-leaf.low.min(), leaf.high.max()) < 1e30
            if leaf.image_axes and bounded and (images or running):
                self._mean[part], any_image = leaf.low, True
                self._std[part] = np.where(leaf.high > leaf.low, leaf.high - leaf.low, 1)
            else:
                is_running[part] = running and leaf.kind == "Box"
        if history:
            self._mean, self._std = history.widened(self._mean, 0), history.widened(self._std, 1)
            is_running = history.widened(is_running, False)
        self._columns = slice(None) if is_running.all() else np.flatnonzero(is_running)
        self._moments = Moments(int(is_running.sum())) if is_running.any() else None
        self.scaling = Scaling(self._mean, self._std) if self._moments or any_image else None

    def __call__(self, features: Array) -> Array:
        return self.scaling(features) if self.scaling else features.astype(np.float32, copy=False)

    @property
    def learns(self) -> bool:
        return self._moments is not None

    def observe(self, features: Array) -> None:
        if self._moments:
            self._moments.add(features[:, self._columns])
            self._refresh()

    def tensors(self) -> dict[str, Array]:
        return self._moments.tensors(self._name) if self._moments else {}

    def load(self, tensors: Mapping[str, Array]) -> None:
        if self._moments:
            self._moments.load(self._name, tensors)
            self._refresh()
        elif f"{self._name}/count" in tensors:
            raise FormatError("it was trained with observations.scale")

    def start_from(self, scaling: Scaling | None) -> None:
        if (scaling is None) != (self.scaling is None):
            raise FormatError(f"it was trained with observations.scale={str(scaling is not None).lower()}")
        if scaling and self._moments:
            std = scaling.std[self._columns].astype(np.float64)
            std *= np.select([std < 1, std == 1], [self._smallest, math.sqrt(self._smallest)], 1)
            self._moments.count = scaling.count
            self._moments.mean = scaling.mean[self._columns].astype(np.float64)
            self._moments.variance = np.maximum(std * std - SMALLEST_VARIANCE, 0)
            self._refresh()

    def _refresh(self) -> None:
        """Make a new `scaling`, since snapshots hold on to the old one."""
        assert self._moments
        mean, std = self._mean.copy(), self._std.copy()
        mean[self._columns] = self._moments.mean
        deviation = np.minimum(np.sqrt(self._moments.variance + SMALLEST_VARIANCE), _LARGEST)
        std[self._columns] = deviation / np.minimum(np.maximum(deviation, self._smallest), 1)
        self.scaling = Scaling(mean, std, self._moments.count)


class RewardScaler:
    """Shrinks large rewards, whose values a critic would take very long to reach."""

    _NAME = "scaling/rewards"

    def __init__(self, enabled: bool) -> None:
        self._moments = Moments(1) if enabled else None

    @property
    def scale(self) -> float:
        if not self._moments:
            return 1.0
        mean_square = self._moments.variance[0] + self._moments.mean[0] ** 2
        return max(1.0, math.sqrt(mean_square) / LARGEST_REWARD_SIZE)

    def observe(self, fragment: Fragment, sender: str) -> None:
        if self._moments:
            self._moments.add(fragment.columns["reward"][:, None])

    def tensors(self) -> dict[str, Array]:
        return self._moments.tensors(self._NAME) if self._moments else {}

    def load(self, tensors: Mapping[str, Array]) -> None:
        if self._moments and f"{self._NAME}/count" in tensors:
            self._moments.load(self._NAME, tensors)


class ReturnScaler:
    """Scales rewards of any size so that discounted returns have a deviation of at most 1, within ±5."""

    _NAME = "scaling/returns"

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._moments = Moments(1)
        self._largest = 0.0
        # An episode, the discounted sum of its rewards so far, and that of its discounts.
        self._unfinished: dict[tuple[str, int, str], tuple[int, float, float]] = {}

    @property
    def scale(self) -> float:
        if not self._largest:
            return 1.0
        return min(max(math.sqrt(self._moments.variance[0]), self._largest / LARGEST_RETURN), _LARGEST)

    def observe(self, fragment: Fragment, sender: str) -> None:
        """Count the discounted sum of its episode's rewards so far, at each step."""
        sums = []
        for part in fragment.split():
            segment = part.segments[0]
            key = (sender, segment.copy, segment.agent_id)
            episode, total, weight = self._unfinished.pop(key, (None, 0.0, 0.0))
            total, weight = (total, weight) if episode == segment.episode else (0.0, 0.0)
            for reward in part.columns["reward"].tolist():
                total, weight = self._gamma * total + reward, self._gamma * weight + 1
                sums.append(total)
            if not part.ends_episode:
                self._unfinished[key] = (segment.episode, total, weight)
            elif not part.columns["terminated"][-1] and self._gamma < 1:
                # Values look past a time limit, so they are as large as if such rewards went on for ever.
                self._largest = max(self._largest, abs(total) / weight / (1 - self._gamma))
            if len(self._unfinished) > MAX_UNFINISHED:  # simulators that have gone leave their sums behind
                del self._unfinished[next(iter(self._unfinished))]
        self._moments.add(np.clip(sums, -_LARGEST, _LARGEST)[:, None])
        self._largest = max(self._largest, *map(abs, sums))

    def tensors(self) -> dict[str, Array]:
        return self._moments.tensors(self._NAME) | {f"{self._NAME}/largest": np.array(self._largest)}

    def load(self, tensors: Mapping[str, Array]) -> None:
        self._moments.load(self._NAME, tensors)
        self._largest = archive.number(tensors[f"{self._NAME}/largest"].item(), "largest return", high=1e100)
