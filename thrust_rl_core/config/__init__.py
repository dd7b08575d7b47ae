"""The settings of a run: what they are, and where they come from."""

from thrust_rl_core.config.algorithms import (
    A2CConfig,
    EntropyGuardConfig,
    OnPolicyConfig,
    PPOConfig,
    SACConfig,
)
from thrust_rl_core.config.loading import load_config
from thrust_rl_core.config.schema import Config

__all__ = [
    "A2CConfig",
    "Config",
    "EntropyGuardConfig",
    "OnPolicyConfig",
    "PPOConfig",
    "SACConfig",
    "load_config",
]
