"""What the replay algorithms in torch share: batches on the device, and an update that can be compiled."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_core.config.algorithms import OffPolicyConfig
from thrust_rl_learner.algorithms.base import Setup
from thrust_rl_learner.algorithms.common.off_policy import OffPolicy
from thrust_rl_learner.buffers.device_replay import DeviceReplay
from thrust_rl_learner.buffers.replay import Transitions
from thrust_rl_learner.networks.adam import Adam, minimize
from thrust_rl_learner.runtime.compiling import Compiled
from thrust_rl_learner.runtime.cuda import Captured, DeviceScaling, upload_into
from thrust_rl_learner.runtime.process import flushing_subnormals


class TorchOffPolicy(OffPolicy):
    """Runs `_update` on inputs that stay in the same tensors, as a CUDA graph needs.

    In a group, each learner computes the losses of its share of the rows, and divides by the number of all.
    """

    _optimisers: list[Adam]
    _tau: float

    def __init__(self, setup: Setup, config: OffPolicyConfig, networks: Sequence[Sequence[int]]) -> None:
        super().__init__(setup, config, networks)
        self.device = setup.device
        self._group = setup.group
        self._share = setup.group.share(config.batch_size)
        rows = self._share.stop - self._share.start
        may_reside = not (setup.config.data or setup.config.population)  # each member would take a copy
        self._batches = DeviceReplay(self.replay, rows, self.device, may_reside, self.most_steps)
        labels = np.zeros((rows, setup.spaces.action.size), setup.spaces.action.dtype)
        self._labels = torch.from_numpy(labels).to(self.device)
        self._label_weights = torch.zeros(rows, device=self.device)
        self._imitates = False
        self._scaled = DeviceScaling(setup.history.width, self.device)
        self._numbers = torch.zeros(4, device=self.device)
        # As tensors, these can change, or differ between trials, and need no new compilation or capture.
        self._reward_scale, self._rate, self._policy_share, self._target_share = self._numbers
        self._run: Callable[[], Tensor] = self._scale_and_update
        if setup.config.fast_paths and setup.group.size == 1:
            if self.device.startswith("cuda"):
                self._run = Captured(self._run, self.device)
            elif not setup.has_encoder:  # convolutions gain too little
                self._run = Compiled(self._run, setup.config.compile_after)

    @abstractmethod
    def _update(self, batch: Transitions[Tensor]) -> Tensor:
        """Train on a scaled batch. Return a flag for whether all was finite, followed by the metrics."""

    @flushing_subnormals()  # the tails of histograms are full of them
    def _run_update(self, rows: Array, rate: float, policy_share: float = 1.0) -> list[float]:
        """Train on these rows of the replay, and return what `_update` does."""
        self._batches.select(rows[self._share])
        self._imitates = self._imitates or self.imitation.has_labels
        if self._imitates:
            labels, is_label = self.imitation.labels(rows[self._share])
            upload_into(self._labels, labels)
            upload_into(self._label_weights, is_label * self.imitation_weight)
        self._scaled.follow(self.model_state.scaler.scaling)
        upload_into(self._numbers, np.array([self.rewards.scale, rate, policy_share, self._tau], np.float32))
        return self._run().tolist()

    def _minimize(self, loss: Tensor, metrics: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Step all the optimisers at once, and return what `minimize` does."""
        return minimize(loss, metrics, self._optimisers, self._rate, self._rate.isfinite(), self._group)

    def _scale_and_update(self) -> Tensor:
        features, next_features, actions, rewards, discounts, *masks = self._batches.batch()
        scaled = self._scaled(features), self._scaled(next_features), actions, rewards / self._reward_scale
        return self._update(Transitions(*scaled, discounts, *masks))
