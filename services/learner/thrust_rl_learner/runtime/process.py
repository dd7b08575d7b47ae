"""The settings of the whole process that training needs, and their restoration afterwards."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from threadpoolctl import threadpool_limits

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for them begin with M_
_restorations = ExitStack()


@contextmanager
def tuned_process() -> Iterator[None]:
    """Tune the process for training, and then give a notebook or script its own settings back."""
    _keep_freed_memory()
    with _restorations:
        yield


def set_blas_threads(threads: int) -> None:
    """Limit BLAS until `tuned_process` ends. By itself it ignores a container's quota of cores."""
    _restorations.enter_context(threadpool_limits(threads, "blas"))


def set_torch_threads(threads: int) -> None:
    """Load torch, and limit its threads until `tuned_process` ends."""
    import torch

    _restorations.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(threads)


def set_while_training(owner: object, name: str, value: object) -> None:
    """Set a library's global attribute until `tuned_process` ends."""
    _restorations.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _keep_freed_memory() -> None:
    """Stop glibc from handing large arrays back at once, which costs an update a quarter in page faults.

    This one setting stays, since glibc has no way to undo it.
    """
    if platform.system() == "Linux":
        with suppress(OSError, AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_MMAP_THRESHOLD, 32 << 20)
            mallopt(_TRIM_THRESHOLD, 64 << 20)


@contextmanager
def flushing_subnormals() -> Iterator[None]:
    """Treat subnormal numbers as 0 in this thread. Many CPUs are several times slower on them."""
    import torch

    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
