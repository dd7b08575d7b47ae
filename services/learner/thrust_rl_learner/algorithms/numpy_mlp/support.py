"""The settings that the NumPy code implements. A run with any other setting trains in torch."""

from itertools import pairwise

from thrust_rl_core.config import OnPolicyConfig
from thrust_rl_core.config.schema import TRAINING_SETTINGS, MemoryConfig
from thrust_rl_core.config.values import ALGORITHMS
from thrust_rl_learner.algorithms.base import Setup
from thrust_rl_learner.algorithms.specs import AlgorithmSpec

SMALL_NETWORK = 50_000  # weights, below which an on-policy update is less work than launching it on a GPU

# Any value of these is implemented. A setting that is added to the config is in neither table.
_ANY_VALUE = {
    *("env", "env_args", "wrappers", "algo", "algo_args", "policies", "init_from", "clip_rewards", "preset"),
    # These are applied around the update, by code that torch and NumPy share.
    *("data", "reward", "hindsight", "pretraining_updates", "critic_warmup_steps"),
    *("search", "population", "turn_steps"),
    *("lr_decay_steps", "seed", "self_play", "window", "scale", "encoder", "encoder_args"),
    *("lr", "critic_lr_ratio", "gamma", "batch_size", "hidden", "gae_lambda", "trace_length", "value_coef"),
    *("entropy_coef", "max_policy_lag", "vtrace", "rho_max", "c_max", "normalize_advantages"),
    *("max_grad_norm", "shared_trunk", "adam_beta1", "adam_beta2", "adam_eps", "total_envs", "entropy_guard"),
    *("epochs", "minibatch_size", "clip_range", "scale_rewards", "scale_returns"),
}
_SOME_VALUES: dict[str, tuple[object, ...]] = {
    "activation": ("tanh", "relu"),
    "init": ("kaiming", "orthogonal"),
    "memory": (MemoryConfig(),),
    "critic": ("own",),
    "critic_keys": ([],),
}


def supports(setup: Setup, spec: AlgorithmSpec) -> bool:
    """Return whether the NumPy code can train this run, and should on this device."""
    config, own = setup.config, spec.settings(setup.config)
    general = {name: getattr(config, name) for name in {*TRAINING_SETTINGS} - {*ALGORITHMS, "observations"}}
    implemented = all(
        name in _ANY_VALUE or value in _SOME_VALUES.get(name, ())
        for name, value in (*general.items(), *config.observations, *own)
    )
    implemented &= setup.spaces.action.discrete or setup.spaces.action.continuous
    if not (implemented and config.fast_paths and setup.group.size == 1) or setup.has_encoder:
        return False
    if isinstance(own, OnPolicyConfig) and config.device == "auto" and setup.device != "cpu":
        widths = pairwise([setup.spaces.observation.width, *own.hidden])
        return sum(inputs * outputs for inputs, outputs in widths) <= SMALL_NETWORK
    return setup.device == "cpu"
