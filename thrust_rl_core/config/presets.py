"""Named sets of settings."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "classic": {
        "a2c": {
            "lr": 7e-4,
            "gamma": 0.99,
            "gae_lambda": 1.0,
            "value_coef": 0.5,
            "entropy_coef": 0.01,
            "total_envs": 16,
            "batch_size": 80,
            "max_policy_lag": 0,
            "vtrace": False,
            "normalize_advantages": True,
            "scale_returns": False,
            "max_grad_norm": 0.5,
            "hidden": [64, 64],
            "activation": "tanh",
            "shared_trunk": True,
            "adam_beta1": 0.9,
            "adam_beta2": 0.999,
            "entropy_guard": {"response": "stop"},
        },
        "sac": {
            "lr": 3e-4,
            "critic_lr_ratio": 1.0,
            "temperature_lr_ratio": 1.0,
            "gamma": 0.99,
            "tau": 0.005,
            "batch_size": 256,
            "replay_size": 1_000_000,
            "warmup_steps": 1000,
            "updates_per_step": 1.0,
            "hidden": [256, 256],
        },
    },
}
