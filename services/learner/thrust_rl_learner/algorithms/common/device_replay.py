"""A copy of a replay's transitions on a GPU, so that each step crosses to it once."""

import gc

import numpy as np
import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_learner.buffers.samplers import Sampler
from thrust_rl_learner.runtime.cuda import upload

UPLOAD_BYTES = 1 << 26  # the most that is copied to the device at once
_NO_ROWS = np.zeros(0, np.int64)


class DeviceReplay:
    """Gives the columns of a draw as tensors, from a `resident` copy of the replay if it has one."""

    def __init__(self, sampler: Sampler, device: str, may_reside: bool) -> None:
        self._sampler, self._device = sampler, device
        self._replay = replay = sampler.sources[0]
        empty = {name: torch.from_numpy(each) for name, each in sampler.transitions(replay, _NO_ROWS).items()}
        self._row_bytes = sum(each.new_empty(each.shape[1:]).nbytes for each in empty.values())
        self.resident = may_reside and _has_room(device, replay.most_steps * self._row_bytes)
        rows = replay.most_steps * self.resident
        self._columns = {
            name: each.new_empty((rows, *each.shape[1:]), device=device) for name, each in empty.items()
        }
        self._uploaded_until, self._growing = 0, _NO_ROWS

    def columns(self, drawn: Array) -> dict[str, Tensor]:
        if not self.resident or len(self._sampler.sources) > 1 or len(self._replay) > self._replay.most_steps:
            return {name: upload(each, self._device) for name, each in self._sampler.columns(drawn).items()}
        self._upload_new_steps()
        indices = upload(drawn[:, 1] % self._replay.most_steps, self._device)
        return {name: column.index_select(0, indices) for name, column in self._columns.items()}

    def _upload_new_steps(self) -> None:
        """Upload the new transitions, and again those that the new steps may have made longer."""
        replay, store, at_once = self._replay, self._replay.store, max(1, UPLOAD_BYTES // self._row_bytes)
        if self._uploaded_until == store.end:
            return
        new = np.arange(max(store.start, self._uploaded_until), store.end, dtype=np.int64)
        rows = np.concatenate([self._growing[self._growing >= store.start], new])
        for part in np.split(rows, range(at_once, len(rows), at_once)):
            indices = upload(part % replay.most_steps, self._device)
            for name, column in self._sampler.transitions(replay, part).items():
                self._columns[name].index_copy_(0, indices, upload(column, self._device))
        self._uploaded_until, self._growing = store.end, rows[self._sampler.may_grow(replay, rows)]


def _has_room(device: str, size: int) -> bool:
    """Return whether a GPU has three times this many bytes free, since a load holds two replays."""
    if not device.startswith("cuda"):
        return False
    gc.collect()  # so that the replay of a generation that has gone counts as free
    torch.cuda.empty_cache()
    return size < torch.cuda.mem_get_info(device)[0] / 3
