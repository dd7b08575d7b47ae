"""The choice of the device that trains. Torch is loaded only where there may be a GPU."""

import ctypes
import logging
import os
import sys
from typing import Any

from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_learner.runtime.process import set_while_training
from thrust_rl_learner.runtime.torchrun import local_rank, size_from_torchrun

logger = logging.getLogger(__name__)

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_FLOORS = "PyPI's torch needs driver 580 and compute capability 7.5"


def choose_device(name: str) -> str:
    """Return `cpu` or `cuda:N`. Where `auto` finds a GPU that does not work, it warns and takes the CPU."""
    if name == "cpu" or (name == "auto" and not _driver_version()):
        return "cpu"
    import torch

    index = int(name.partition(":")[2] or local_rank())
    # The learners of a host must all choose alike, so each asks whether there is a GPU for the last.
    shares_host = ":" not in name and size_from_torchrun() > 1
    needed = int(os.environ.get("LOCAL_WORLD_SIZE", index + 1)) if shares_host else index + 1
    if obstacle := _obstacle(index, needed):
        if name != "auto":
            raise type(obstacle)(f"cannot train on {name}: {obstacle}", "Use --device cpu, or mend that.")
        logger.warning("training on the CPU, since %s.", obstacle)
        return "cpu"
    torch.cuda.set_device(index)
    # cuDNN would round to TF32, which simulators do not, and pick its kernels anew in each run.
    cudnn: Any = torch.backends.cudnn
    for operators in (cudnn.conv, cudnn.rnn):
        set_while_training(operators, "fp32_precision", "ieee")
    set_while_training(cudnn, "deterministic", True)
    set_while_training(cudnn, "benchmark", False)
    return f"cuda:{index}"


def describe_gpu(device: str) -> str:
    import torch

    card = torch.cuda.get_device_properties(device)
    facts = f"{card.total_memory / 2**30:.0f} GiB and compute capability {card.major}.{card.minor}"
    return f"{device} is a {card.name} with {facts}. The driver serves CUDA {_driver_version()}."


def _obstacle(index: int, needed: int) -> ThrustError | None:
    """Say why a GPU cannot be used. One that is visible may still be too old, so it must run a kernel.

    Only what a later start cannot mend is a UsageError, after which a scheduler gives up.
    """
    import torch

    if (count := torch.cuda.device_count()) < needed:
        if not (driver := _driver_version()):
            return UsageError("there is no NVIDIA driver")
        if not torch.version.cuda:
            return UsageError("this build of torch has no CUDA")
        return UsageError(f"torch sees {count} of the {needed} GPUs needed, with a driver for CUDA {driver}")
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        problem = f"the GPU cannot run a kernel ({str(error).strip().splitlines()[0]})"
        is_too_old = any(sign in problem for sign in ("no kernel image", "driver", "PTX"))
        return UsageError(f"{problem}. {_FLOORS}") if is_too_old else ThrustError(problem)
    return None


def _driver_version() -> str | None:
    """Return the newest CUDA that the driver serves, or None if there is no driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL(_DRIVER).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return f"{version.value // 1000}.{version.value % 1000 // 10}"
