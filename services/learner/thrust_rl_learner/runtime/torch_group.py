"""A group of learners over `torch.distributed`: NCCL for tensors on a GPU, and gloo for the rest."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import PrefixStore, rendezvous  # type: ignore[attr-defined]

from thrust_rl_core.errors import printable
from thrust_rl_learner.runtime.group import Group, GroupBroken


@contextmanager
def _collective() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if re.search("NCCL|CUDA", cause := " ".join(str(error).split())):
            remedy = "NCCL_DEBUG=INFO says more. In a container, check that /dev/shm has 1 GB."
            raise GroupBroken(f"the GPUs could not exchange gradients: {printable(cause)}", remedy) from error
        raise GroupBroken(
            "lost another learner of the group", "Start them all again, to resume from the checkpoint."
        ) from error


class TorchGroup(Group):
    def __init__(self, timeout: float, device: str = "cpu") -> None:
        # Torch starts NCCL as soon as it is named, and that needs a GPU for each learner.
        backend = "cpu:gloo,cuda:nccl" if device != "cpu" and dist.is_nccl_available() else "gloo"
        wait = timedelta(seconds=timeout)
        with _collective():
            store, self.rank, self.size = next(rendezvous("env://", timeout=wait))
            # torchrun's store outlives a restart, and with it the addresses of the learners that died.
            store = PrefixStore(f"thrust-rl/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
            dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.size, timeout=wait)

    def add_up(self, *tensors: Tensor) -> list[Tensor]:
        flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
        with _collective():
            dist.all_reduce(flat)
        parts = flat.split_with_sizes([tensor.numel() for tensor in tensors])
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def joined(self, count: int, *parts: Tensor) -> list[Tensor]:
        wholes = parts[0].new_zeros(len(parts), count)
        wholes[:, self.share(count)] = torch.stack(parts).detach()
        return list(self.add_up(wholes)[0])

    def gather(self, data: bytes) -> list[bytes]:
        sizes = [torch.zeros(1, dtype=torch.int64) for _ in range(self.size)]
        with _collective():
            dist.all_gather(sizes, torch.tensor([len(data)]))
        return [self._send(data, int(size), rank) for rank, size in enumerate(sizes)]

    def broadcast(self, data: bytes) -> bytes:
        size = torch.tensor([len(data)])
        with _collective():
            dist.broadcast(size, 0)
        return self._send(data, int(size), 0)

    def close(self) -> None:
        with suppress(RuntimeError):
            dist.destroy_process_group()

    def _send(self, data: bytes, size: int, sender: int) -> bytes:
        if not size:
            return b""
        buffer = np.frombuffer(data, np.uint8).copy() if sender == self.rank else np.empty(size, np.uint8)
        with _collective():
            dist.broadcast(torch.from_numpy(buffer), sender)
        return data if sender == self.rank else buffer.tobytes()
