"""Distributed reinforcement learning for people whose simulator is the slow part."""

import importlib
from typing import TYPE_CHECKING, Any

from thrust_rl_core.errors import ThrustError, UsageError

if TYPE_CHECKING:
    from thrust_rl.api.admin import Admin
    from thrust_rl.api.check import check
    from thrust_rl.api.evaluate import evaluate
    from thrust_rl.api.imitate import imitate
    from thrust_rl.api.policies import export, load_policy
    from thrust_rl.api.record import record
    from thrust_rl.api.simulator import Simulator
    from thrust_rl.api.train import Result, Running, train
    from thrust_rl.display.plots import plot
    from thrust_rl.tuning.tune import tune
    from thrust_rl_core.rollout.hooks import Hook, LocalBuffer
    from thrust_rl_core.transport.tls import ClientTls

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
    "imitate",
    "load_policy",
    "plot",
    "record",
    "train",
    "tune",
]

# Each is imported when first used, so that a simulator or an admin command loads only what it needs.
_MODULES = {
    "thrust_rl.api.admin": ("Admin",),
    "thrust_rl.api.check": ("check",),
    "thrust_rl.api.train": ("Result", "Running", "train"),
    "thrust_rl.tuning.tune": ("tune",),
    "thrust_rl.api.evaluate": ("evaluate",),
    "thrust_rl.api.imitate": ("imitate",),
    "thrust_rl.api.record": ("record",),
    "thrust_rl.api.simulator": ("Simulator",),
    "thrust_rl.display.plots": ("plot",),
    "thrust_rl.api.policies": ("export", "load_policy"),
    "thrust_rl_core.transport.tls": ("ClientTls",),
    "thrust_rl_core.rollout.hooks": ("Hook", "LocalBuffer"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
