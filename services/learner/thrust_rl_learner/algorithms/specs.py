"""Which algorithm trains which spaces."""

from thrust_rl_core.config import Config
from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces.specs import Spaces


def fitting_algorithms(spaces: Spaces) -> list[str]:
    """Return the built-in algorithms that can act in these spaces, the default first."""
    return ["sac", "a2c", "ppo"] if spaces.action.bounded else ["a2c", "ppo"]


def choose_algorithm(config: Config, spaces: Spaces, env: str) -> str:
    """Return the name of the algorithm to run, and refuse one that cannot act in these spaces."""
    action = spaces.action
    if config.algo == "sac" and not action.bounded:
        raise UsageError(
            f"SAC needs bounded continuous actions, but {env} has {action.leaf}. Use --algo a2c or ppo."
        )
    return config.algo or fitting_algorithms(spaces)[0]
