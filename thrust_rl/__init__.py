"""Distributed reinforcement learning for people whose simulator is the slow part."""

import importlib
from typing import TYPE_CHECKING, Any

from thrust_rl_core.errors import ThrustError, UsageError

if TYPE_CHECKING:
    from thrust_rl.admin import Admin
    from thrust_rl.cluster import Result, train
    from thrust_rl.policies import load_policy
    from thrust_rl_core.tls import ClientTls

__all__ = ["Admin", "ClientTls", "Result", "ThrustError", "UsageError", "load_policy", "train"]

# Each is imported when first used, so that a simulator or an admin command loads only what it needs.
_MODULES = {
    "Admin": "admin",
    "ClientTls": "admin",
    "Result": "cluster",
    "train": "cluster",
    "load_policy": "policies",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
