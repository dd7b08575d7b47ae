"""Batches of the replay, on the device."""

import gc
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_learner.buffers.replay import Replay
from thrust_rl_learner.runtime.cuda import upload, upload_into

ROWS_AT_ONCE_BYTES = 1 << 26


class Batches(ABC):
    @abstractmethod
    def choose(self, indices: Array) -> None:
        """Say which rows of the replay the next batch has."""

    @abstractmethod
    def batch(self) -> list[Tensor]:
        """Return their `Transitions`. This part may be captured in a CUDA graph."""


def _like(replay: Replay, rows: int, device: str) -> list[Tensor]:
    return [
        torch.empty((rows, *column.shape[1:]), dtype=torch.from_numpy(column).dtype, device=device)
        for column in replay.at(np.zeros(0, np.int64))
    ]


def _row_bytes(replay: Replay) -> int:
    return sum(column.nbytes for column in _like(replay, 1, "cpu"))


class SentBatches(Batches):
    """Each batch is drawn on the host, and copied over."""

    def __init__(self, replay: Replay, size: int, device: str) -> None:
        self._replay, self._columns = replay, _like(replay, size, device)

    def choose(self, indices: Array) -> None:
        for target, column in zip(self._columns, self._replay.at(indices), strict=True):
            upload_into(target, column)

    def batch(self) -> list[Tensor]:
        return self._columns


class ResidentBatches(Batches):
    """The device has a copy of the whole replay, so each step crosses once. Checkpoints use the host's."""

    def __init__(self, replay: Replay, size: int, device: str) -> None:
        self._replay, self._device, self._columns = replay, device, _like(replay, replay.capacity, device)
        self._indices = torch.zeros(size, dtype=torch.int64, device=device)
        self._rows_at_once = max(1, ROWS_AT_ONCE_BYTES // _row_bytes(replay))
        replay.on_write = self._mirror

    def choose(self, indices: Array) -> None:
        upload_into(self._indices, indices)

    def batch(self) -> list[Tensor]:
        return [column.index_select(0, self._indices) for column in self._columns]

    def _mirror(self, indices: Array) -> None:
        for start in range(0, len(indices), self._rows_at_once):
            part = indices[start : start + self._rows_at_once]
            rows = upload(part, self._device)
            for target, column in zip(self._columns, self._replay.at(part), strict=True):
                target.index_copy_(0, rows, upload(column, self._device))


def batches_for(replay: Replay, size: int, device: str) -> Batches:
    """Keep the replay on a GPU if it takes under a third of what is free there, since a load holds two."""
    if device != "cpu":
        gc.collect()  # so that the replay of a generation that has gone counts as free
        torch.cuda.empty_cache()
        if replay.capacity * _row_bytes(replay) < torch.cuda.mem_get_info(device)[0] / 3:
            return ResidentBatches(replay, size, device)
    return SentBatches(replay, size, device)
