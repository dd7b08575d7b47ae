"""Batches of a replay, as tensors on the training device."""

import gc

import numpy as np
import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_learner.buffers.replay import Replay, Transitions
from thrust_rl_learner.runtime.cuda import upload, upload_into

UPLOAD_BYTES = 1 << 26  # the most that is copied to the device at once


class DeviceReplay:
    """Gives batches from tensors that stay where they are, as a CUDA graph needs.

    A `resident` one has a copy of the whole replay on the device, so that each step crosses once.
    """

    def __init__(
        self, replay: Replay, batch_size: int, device: str, may_reside: bool = True, most_steps: int = 0
    ) -> None:
        """`most_steps` are those that the run can take. If more come, only the newest so many are drawn."""
        self._replay, self._capacity = replay, min(replay.capacity, most_steps or replay.capacity)
        self._device = device
        self._row_bytes = sum(column.nbytes for column in self._allocate(1, "cpu"))
        # Later steps add to a transition of several steps, or bring its next mask, after it has come.
        is_final = replay.n_steps == 1 and not self._allocate(1, "cpu")[-1].numel()
        may_reside &= not replay.has_history  # which would repeat each step
        self.resident = may_reside and is_final and _has_room(device, self._capacity * self._row_bytes)
        self._columns = self._allocate(self._capacity if self.resident else batch_size, device)
        self._indices = torch.zeros(batch_size, dtype=torch.int64, device=device)
        self._uploaded_until = 0

    def select(self, rows: Array) -> None:
        """Say which rows of the replay the next batch has."""
        if self.resident:
            self._upload_new_steps()
            upload_into(self._indices, rows % self._capacity)
        else:
            for target, column in zip(self._columns, self._replay.transitions(rows), strict=True):
                upload_into(target, column)

    def batch(self) -> Transitions[Tensor]:
        """Return the selected steps. This part may be captured in a CUDA graph."""
        selected = (column.index_select(0, self._indices) for column in self._columns)
        return Transitions(*(selected if self.resident else self._columns))

    def _allocate(self, rows: int, device: str) -> list[Tensor]:
        empty = map(torch.from_numpy, self._replay.transitions(np.zeros(0, np.int64)))
        return [column.new_empty((rows, *column.shape[1:]), device=device) for column in empty]

    def _upload_new_steps(self) -> None:
        store, at_once = self._replay.store, max(1, UPLOAD_BYTES // self._row_bytes)
        for start in range(
            max(store.start, store.end - self._capacity, self._uploaded_until), store.end, at_once
        ):
            rows = np.arange(start, min(start + at_once, store.end), dtype=np.int64)
            indices = upload(rows % self._capacity, self._device)
            for target, column in zip(self._columns, self._replay.transitions(rows), strict=True):
                target.index_copy_(0, indices, upload(column, self._device))
        self._uploaded_until = store.end


def _has_room(device: str, size: int) -> bool:
    """Return whether a GPU has three times this many bytes free, since a load holds two replays."""
    if not device.startswith("cuda"):
        return False
    gc.collect()  # so that the replay of a generation that has gone counts as free
    torch.cuda.empty_cache()
    return size < torch.cuda.mem_get_info(device)[0] / 3
