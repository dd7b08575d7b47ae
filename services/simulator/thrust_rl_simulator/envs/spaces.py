"""The spaces of an environment's agents."""

from collections.abc import Mapping

from thrust_rl_core.spaces.from_gymnasium import spaces_from
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import findings
from thrust_rl_simulator.envs.factory import Env

WIDE_BOUND = 50.0


def warn_about_spaces(agents: Mapping[str, Spaces]) -> None:
    """Name actions whose bounds are so large, on both sides of 0, that they may be meant as no bounds."""
    for action in (each.action for each in agents.values() if each.action.has_bounded_reals):
        if ((action.low <= -WIDE_BOUND) & (action.high >= WIDE_BOUND))[action.reals].any():
            findings.warn(
                f"the actions have wide bounds, {action}, and a policy explores all of that range",
                "If the useful actions are much smaller, narrow the bounds. Or add --wrapper ClipAction, "
                "with which A2C and PPO explore within about ±1.",
            )


def has_agents(env: Env) -> bool:
    """Whether it is a PettingZoo environment, which gives its spaces by agent."""
    return callable(env.observation_space)


def spaces_of(env: Env) -> Spaces:
    return spaces_from(env.observation_space, env.action_space)


def agents_of(env: Env) -> dict[str, Spaces]:
    """Return the spaces of each agent. The only one of an ordinary environment has an empty name."""
    if not has_agents(env):
        return {"": spaces_of(env)}
    if not hasattr(env, "possible_agents"):  # agents that appear later take a policy by their names
        env.reset(seed=0)
    names = getattr(env, "possible_agents", None) or env.agents
    return {str(name): spaces_from(env.observation_space(name), env.action_space(name)) for name in names}
