"""Distributed reinforcement learning for people whose simulator is the slow part."""

import importlib
from typing import TYPE_CHECKING, Any

from thrust_rl_core.errors import ThrustError, UsageError

if TYPE_CHECKING:
    from thrust_rl.admin import Admin
    from thrust_rl.checking import check
    from thrust_rl.cluster import Result, Running, train
    from thrust_rl.evaluation import evaluate
    from thrust_rl.own_loop import Simulator
    from thrust_rl.plotting import plot
    from thrust_rl.policies import export, load_policy
    from thrust_rl_core.tls import ClientTls
    from thrust_rl_simulator.hooks import Hook, LocalBuffer

__all__ = [
    "Admin",
    "ClientTls",
    "Hook",
    "LocalBuffer",
    "Result",
    "Running",
    "Simulator",
    "ThrustError",
    "UsageError",
    "check",
    "evaluate",
    "export",
    "load_policy",
    "plot",
    "train",
]

# Each is imported when first used, so that a simulator or an admin command loads only what it needs.
_MODULES = {
    "thrust_rl.admin": ("Admin",),
    "thrust_rl.checking": ("check",),
    "thrust_rl.cluster": ("Result", "Running", "train"),
    "thrust_rl.evaluation": ("evaluate",),
    "thrust_rl.own_loop": ("Simulator",),
    "thrust_rl.plotting": ("plot",),
    "thrust_rl.policies": ("export", "load_policy"),
    "thrust_rl_core.tls": ("ClientTls",),
    "thrust_rl_simulator.hooks": ("Hook", "LocalBuffer"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
