"""The settings of a run: what they are, and where they come from."""

from thrust_rl_core.config.algorithms import EntropyGuardConfig, OnPolicyConfig, SACConfig
from thrust_rl_core.config.loading import load_config
from thrust_rl_core.config.schema import Config

__all__ = ["Config", "EntropyGuardConfig", "OnPolicyConfig", "SACConfig", "load_config"]
