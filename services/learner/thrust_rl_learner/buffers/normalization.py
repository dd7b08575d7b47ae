"""The running statistics by which observations and rewards are scaled."""

import math
from collections.abc import Mapping

import numpy as np

from thrust_rl_core import archive
from thrust_rl_core.archive import check_tensor
from thrust_rl_core.arrays import FLOAT32_MAX, Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.memory import History
from thrust_rl_core.policy.normalization import Scaling
from thrust_rl_core.rollout.episode_notes import EpisodeNotes
from thrust_rl_core.spaces.specs import ObservationSpace
from thrust_rl_learner.buffers.moments import Moments, RobustMoments

# A feature whose deviation is between this and 1 is only centred. Magnifying those made A2C less steady.
SMALLEST_DEVIATION = 0.1
SMALLEST_VARIANCE = 1e-12
LARGEST_REWARD_SIZE = 10.0
LARGEST_RETURN = 5.0  # that a `ReturnScaler` leaves
DIM = 8  # an image is dim while it has used less than 1 / this of its bounds


class ObservationScaler:
    """Normalises observations: images by their bounds, and other real values by running moments.

    A dim image, such as a board of 0 and 1 in bytes, goes by the values that it has had instead.
    """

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
        self._space, self._frames = space, history.steps + 1 if history else 1
        self._dim: dict[int, Array] = {}  # the least and the most value so far, by leaf
        for index, (leaf, part) in enumerate(zip(space.leaves, space.parts, strict=True)):
            bounded = max(-leaf.low.min(), leaf.high.max()) < 1e30
            if leaf.image_axes and bounded and (images or running):
                self._mean[part], any_image = leaf.low, True
                self._std[part] = np.where(leaf.high > leaf.low, leaf.high - leaf.low, 1)
                if running:
                    self._dim[index] = np.array([FLOAT32_MAX, -FLOAT32_MAX])
            else:
                is_running[part] = running and leaf.kind == "Box"
        if history:
            self._mean, self._std = history.widened(self._mean, 0), history.widened(self._std, 1)
            is_running = history.widened(is_running, False)
        self._columns = slice(None) if is_running.all() else np.flatnonzero(is_running)
        self._moments = RobustMoments(int(is_running.sum())) if is_running.any() else None
        self.scaling = Scaling(self._mean.copy(), self._std.copy()) if self._moments or any_image else None

    def __call__(self, features: Array) -> Array:
        return self.scaling(features) if self.scaling else features.astype(np.float32, copy=False)

    @property
    def learns(self) -> bool:
        return bool(self._moments or self._dim)

    def observe(self, features: Array) -> None:
        if not (self.learns and len(features)):
            return
        if self._moments:
            self._moments.add(features[:, self._columns])
        for index, (least, most) in list(self._dim.items()):
            pixels = features[:, self._space.parts[index]]
            self._set_range(index, min(least, float(pixels.min())), max(most, float(pixels.max())))
        self._refresh()

    def tensors(self) -> dict[str, Array]:
        ranges = {f"{self._name}/range/{index}": each for index, each in self._dim.items()}
        return ranges | (self._moments.tensors(self._name) if self._moments else {})

    def load(self, tensors: Mapping[str, Array]) -> None:
        if self._moments:
            self._moments.load(self._name, tensors)
        elif f"{self._name}/count" in tensors:
            raise FormatError("it was trained with observations.scale")
        for index in list(self._dim):
            saved = tensors.get(f"{self._name}/range/{index}", np.array([-FLOAT32_MAX, FLOAT32_MAX]))
            check_tensor(saved, np.float64, "range of an image")
            self._set_range(index, *saved.reshape(2).clip(-FLOAT32_MAX, FLOAT32_MAX))
        if self.scaling:
            self._refresh()

    def start_from(self, scaling: Scaling | None) -> None:
        if (scaling is None) != (self.scaling is None):
            raise FormatError(f"it was trained with observations.scale={str(scaling is not None).lower()}")
        if scaling and self._moments:
            std = scaling.std[self._columns].astype(np.float64)
            std *= np.select([std < 1, std == 1], [self._smallest, math.sqrt(self._smallest)], 1)
            self._moments.count = scaling.count
            self._moments.mean = scaling.mean[self._columns].astype(np.float64)
            self._moments.variance = np.maximum(std * std - SMALLEST_VARIANCE, 0)
        if scaling:
            for index in list(self._dim):
                part = self._space.parts[index]
                least = float(scaling.mean[part].min())
                self._set_range(index, least, least + float(scaling.std[part].max()))
            self._refresh()

    def _set_range(self, index: int, least: float, most: float) -> None:
        """Scale an image by the values that it has had, or from now on by its bounds if those are wide."""
        leaf, part, width = self._space.leaves[index], self._space.parts[index], self._space.width
        is_dim = DIM * (most - least) < leaf.high.max() - leaf.low.min()
        self._dim[index] = np.array([least, most])
        if not is_dim:
            del self._dim[index]
        low, high = (least, most) if is_dim and most > least else (leaf.low, leaf.high)
        for values, value in ((self._mean, low), (self._std, np.where(high > low, high - low, 1))):
            values[: self._frames * width].reshape(-1, width)[:, part] = value

    def _refresh(self) -> None:
        """Make a new `scaling`, since snapshots hold on to the old one."""
        mean, std = self._mean.copy(), self._std.copy()
        if self._moments:
            mean[self._columns] = self._moments.mean
            deviation = np.minimum(np.sqrt(self._moments.variance + SMALLEST_VARIANCE), FLOAT32_MAX)
            std[self._columns] = deviation / np.minimum(np.maximum(deviation, self._smallest), 1)
        self.scaling = Scaling(mean, std, self._moments.count if self._moments else 0.0)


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
        self._unfinished = EpisodeNotes[tuple[float, float]]()  # the discounted sums of rewards, and of 1

    @property
    def scale(self) -> float:
        if not self._largest:
            return 1.0
        return min(max(math.sqrt(self._moments.variance[0]), self._largest / LARGEST_RETURN), FLOAT32_MAX)

    def observe(self, fragment: Fragment, sender: str) -> None:
        """Count the discounted sum of its episode's rewards so far, at each step."""
        sums = []
        for part in fragment.split():
            total, weight = self._unfinished.take(sender, part.segments[0], (0.0, 0.0))
            for reward in part.columns["reward"].tolist():
                total, weight = self._gamma * total + reward, self._gamma * weight + 1
                sums.append(total)
            if not part.ends_episode:
                self._unfinished.put(sender, part.segments[0], (total, weight))
            elif not part.columns["terminated"][-1] and self._gamma < 1:
                # Values look past a time limit, so they are as large as if such rewards went on for ever.
                self._largest = max(self._largest, abs(total) / weight / (1 - self._gamma))
        self._moments.add(np.clip(sums, -FLOAT32_MAX, FLOAT32_MAX)[:, None])
        self._largest = max(self._largest, *map(abs, sums))

    def tensors(self) -> dict[str, Array]:
        return self._moments.tensors(self._NAME) | {f"{self._NAME}/largest": np.array(self._largest)}

    def load(self, tensors: Mapping[str, Array]) -> None:
        self._moments.load(self._NAME, tensors)
        self._largest = archive.number(tensors[f"{self._NAME}/largest"].item(), "largest return", high=1e100)
