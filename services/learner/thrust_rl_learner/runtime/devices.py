"""The choice of the device that trains. Torch is loaded only where there may be a GPU."""

import ctypes
import sys

from thrust_rl_core.errors import UsageError
from thrust_rl_learner.runtime.torchrun import local_rank

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def choose_device(name: str) -> str:
    if name == "cpu" or (name == "auto" and not _has_driver()):
        return "cpu"
    import torch

    if name == "auto" and not torch.cuda.is_available():
        return "cpu"
    index, count = int(name.partition(":")[2] or local_rank()), torch.cuda.device_count()
    if index >= count:
        raise UsageError(
            f"--device {name} needs a GPU that torch cannot see (it sees {count})",
            "Use --device cpu, or check the driver and that torch is a CUDA build.",
        )
    torch.cuda.set_device(index)
    return f"cuda:{index}"


def _has_driver() -> bool:
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return False
    return True
