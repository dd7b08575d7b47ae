"""Named sets of settings."""

from typing import Any

_ATARI = {"total_envs": 8, "lr": 2.5e-4, "activation": "relu", "hidden": [256], "shared_trunk": True}

PRESETS: dict[str, dict[str, Any]] = {
    "classic": {
        "observations": {"scale": False},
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
        "ppo": {
            "lr": 3e-4,
            "critic_lr_ratio": 1.0,
            "gamma": 0.99,
            "gae_lambda": 0.95,
            "entropy_coef": 0.0,
            "batch_size": 2048,
            "minibatch_size": 64,
            "epochs": 10,
            "max_policy_lag": 0,
            "vtrace": False,
            "scale_returns": False,
        },
        "sac": {
            "scale_rewards": False,
            "variant": "classic",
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
    "atari": {
        "env_args": {"frameskip": 1},  # the wrapper skips frames itself
        "wrappers": ["AtariPreprocessing", {"name": "FrameStackObservation", "args": {"stack_size": 4}}],
        "clip_rewards": 1.0,
        "observations": {"encoder_args": {"width": 512}},
        "evaluation": {"episodes": 3, "interval": "10m", "max_steps": 27_000},
        "a2c": _ATARI,
        "ppo": dict(_ATARI, gamma=0.99, gae_lambda=0.95, minibatch_size=256, epochs=4, clip_range=0.1),
    },
}


def _repeating(times: int) -> list[dict[str, Any]]:
    """Return a wrapper that repeats each action, which explores further and brings distant rewards nearer."""
    return [{"name": "RepeatAction", "args": {"num_repeats": times}}]


# For A2C and classic SAC, on standard tasks where their defaults fall short.
PRESETS |= {
    "lunar-lander": {"wrappers": _repeating(4), "a2c": {"total_envs": 4}, "sac": {"warmup_steps": 2000}},
    "mountain-car": {"wrappers": _repeating(10), "sac": {"warmup_steps": 2000}},
    "pendulum": {
        "lr_decay_steps": 1_000_000,
        "a2c": {"total_envs": 8, "lr": 2e-3, "gamma": 0.95, "gae_lambda": 0.8, "entropy_coef": 0.0},
    },
    "mujoco": {"sac": {"hidden": [256, 256], "warmup_steps": 5000, "tau": 0.01}},
}

# What `hindsight.enabled` makes the defaults. Episodes with goals are short, and only varied ones give
# distant goals. Fine bins slow the learning of values that depend on the goal.
HINDSIGHT_DEFAULTS: dict[str, Any] = {
    "sac": {"gamma": 0.95},
    "dqn": {"gamma": 0.95, "lr": 3e-3, "epsilon": 0.3, "n_steps": 1, "value_bins": 9},
}
