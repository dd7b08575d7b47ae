"""The runs that the NumPy code can train. Any other trains in torch."""

from itertools import pairwise

from thrust_rl_learner.algorithms.base import Setup
from thrust_rl_learner.algorithms.specs import AlgorithmSpec

SMALL_NETWORK = 50_000  # weights, below which an on-policy update is less work than launching it on a GPU


def supports(setup: Setup, spec: AlgorithmSpec) -> bool:
    """Return whether the NumPy code can train this run, and should on this device."""
    config, action = setup.config, setup.spaces.action
    is_plain = not (setup.has_encoder or config.memory.reach or config.has_central_critic)
    if not (
        is_plain and (action.discrete or action.continuous) and config.fast_paths and setup.group.size == 1
    ):
        return False
    if config.device == "auto" and setup.device != "cpu":
        widths = pairwise([setup.spaces.observation.width, *spec.settings(config).hidden])
        return sum(inputs * outputs for inputs, outputs in widths) <= SMALL_NETWORK
    return setup.device == "cpu"
