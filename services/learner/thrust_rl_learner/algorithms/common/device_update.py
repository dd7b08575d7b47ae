"""Runs a replay algorithm's `step` on the training device, on several batches at a time."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from thrust_rl_core.policy.normalization import Scaling
from thrust_rl_core.spaces.columns import INFO
from thrust_rl_learner.algorithms.base import Setup
from thrust_rl_learner.algorithms.common.schedule import Rates
from thrust_rl_learner.networks.adam import Adam, minimize
from thrust_rl_learner.runtime.cuda import Captured, DeviceScaling, upload
from thrust_rl_learner.runtime.process import flushing_subnormals
from thrust_rl_learner.runtime.recording import Recorded

F = TypeVar("F", bound=Callable[..., object])


class Batch(NamedTuple):
    """B transitions, with features and rewards scaled as the networks take them."""

    features: Tensor  # [B, D]
    next_features: Tensor  # [B, D]
    actions: Tensor  # [B, A]: indices from 0, or -1 to 1 between a Box's bounds
    rewards: Tensor  # [B]: the discounted sum over the steps up to `next_features`
    discounts: Tensor  # [B]: the weight of the value of `next_features`, which is 0 after a termination
    next_masks: Tensor  # [B, choices]: which of them are allowed
    masks: Tensor  # [B, choices]: the same for `features`
    noise: Tensor  # [B, 2, the real elements of an action], from a standard normal distribution
    info: dict[str, Tensor]  # [B] for each of the spec's `info_keys`: summed as the rewards are, not scaled
    reward_scale: Tensor  # what the rewards were divided by
    labels: Tensor | None = None  # [B, A]: the actions to imitate, if there is a teacher or a demonstration
    is_label: Tensor | None = None  # [B]


Step = Callable[[Batch, Rates[Tensor]], dict[str, Tensor]]


def replayable(step: F) -> F:
    """Mark a `step` that calls the same kernels every time, so that they may be recorded and replayed."""
    vars(step)["is_replayable"] = True
    return step


class DeviceUpdate:
    """Feeds `step` from tensors that stay in place, and waits for the device once for all the updates.

    In a group, each learner has a `share` of a batch's rows, and its means are weighed by that share.
    """

    def __init__(self, setup: Setup, device: str, batch_size: int, step: Step) -> None:
        self._step = weakref.WeakMethod(step)  # so that an algorithm that is dropped frees its memory at once
        self._device, self._group = device, setup.group
        share = setup.group.share(batch_size)
        self._weight = (share.stop - share.start) / batch_size
        self.share = share if self._weight else slice(0, 1)  # a mean of no rows is not a number
        self._speed_up: Callable[[Callable[[], Tensor]], Callable[[], Tensor]] | None = None
        if setup.config.fast_paths and setup.group.size == 1 and hasattr(step, "is_replayable"):
            if device.startswith("cuda"):
                self._speed_up = lambda function: Captured(function, device)
            elif not setup.has_encoder:  # convolutions gain too little
                self._speed_up = Recorded
        self.is_fast = self._speed_up is not None
        self._inputs: dict[str, Tensor] = {}
        self._scaled = DeviceScaling(setup.history.width, device)
        self._run: Callable[[], Tensor]
        self._names: list[str] = []  # of the metrics
        self._all_finite: Tensor

    @flushing_subnormals()  # the tails of histograms are full of them
    def run(
        self,
        columns: Mapping[str, Tensor],
        rates: Sequence[Rates[float]],
        scaling: Scaling | None,
        reward_scale: float,
    ) -> list[dict[str, float] | None]:
        """Make an update at each of the rates, on batches that are laid end to end.

        Return the metrics of each, or None where it was abandoned because something was not finite.
        """
        self._scaled.follow(scaling)
        numbers = upload(np.array([(*each, reward_scale) for each in rates], np.float32), self._device)
        parts = {name: column.chunk(len(rates)) for name, column in columns.items() if column.numel()}
        if not self._inputs.keys() >= columns.keys():  # at first, and once there are labels
            first = {name: each[: len(each) // len(rates)].clone() for name, each in columns.items()}
            self._inputs = first | {"numbers": numbers[0].clone()} | self._inputs
            run = partial(DeviceUpdate._scale_and_step, weakref.proxy(self))
            self._run = self._speed_up(run) if self._speed_up else run
        targets, results = [self._inputs[name] for name in (*parts, "numbers")], []
        for inputs in zip(*parts.values(), numbers, strict=True):
            torch._foreach_copy_(targets, inputs)
            results.append(self._run().clone())
        rows = self._group.add_up(torch.stack(results))[0].tolist()
        return [dict(zip(self._names, values, strict=True)) if stepped else None for stepped, *values in rows]

    def minimize(self, loss: Tensor, optimisers: Sequence[Adam]) -> Tensor:
        """Step the optimisers down a loss, unless something is not finite. Return whether they stepped."""
        loss, rate = self._weight * loss, self._inputs["numbers"][0]
        _, self._all_finite = minimize(loss, [], optimisers, rate, self._all_finite, self._group)
        return self._all_finite

    def _scale_and_step(self) -> Tensor:
        inputs = dict(self._inputs)
        *rates, reward_scale = inputs.pop("numbers")
        info = {name.removeprefix(INFO): inputs.pop(name) for name in self._inputs if name.startswith(INFO)}
        inputs |= {name: self._scaled(inputs[name]) for name in ("features", "next_features")}
        inputs["rewards"] = inputs["rewards"] / reward_scale
        self._all_finite = rates[0] < np.inf
        step = self._step()
        assert step
        metrics = step(Batch(**inputs, info=info, reward_scale=reward_scale), Rates(*rates))
        self._names = list(metrics)
        return torch.stack([self._all_finite, *metrics.values()]).detach().mul(self._weight)
