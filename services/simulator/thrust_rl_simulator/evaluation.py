"""Measuring a policy on whole episodes."""

import statistics
from dataclasses import dataclass

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError
from thrust_rl_core.policy import Policy
from thrust_rl_simulator import vector
from thrust_rl_simulator.gym_spaces import spaces_of
from thrust_rl_simulator.loading import Env, EnvironmentFactory, user_code


@dataclass(frozen=True)
class Evaluation:
    mean_return: float
    std_return: float
    episodes: int
    mean_length: float
    capped_episodes: int  # those that were cut off at the limit on steps
    returns: list[float]


def evaluate(
    policy: Policy, spec: EnvironmentSpec, episodes: int, seed: int, stochastic: bool, max_steps: int
) -> Evaluation:
    """Run episodes, each from a seed of its own."""
    env = EnvironmentFactory(spec).make()
    with user_code(spec.name):
        try:
            if difference := spaces_of(env).difference(policy.spaces):
                raise UsageError(
                    f"the policy does not fit {spec.name}: {difference}. Check --env and --env-arg."
                )
            results = [
                _episode(policy, env, each, stochastic, max_steps)
                for each in vector.copy_seeds(seed, episodes)
            ]
        finally:
            vector.close(env)
    returns, lengths, capped = zip(*results, strict=True)
    mean = statistics.fmean(returns)
    deviation = statistics.fmean((each - mean) ** 2 for each in returns) ** 0.5
    return Evaluation(mean, deviation, episodes, statistics.fmean(lengths), sum(capped), list(returns))


def _episode(
    policy: Policy, env: Env, seed: int, stochastic: bool, max_steps: int
) -> tuple[float, int, bool]:
    policy.reset()
    observation, total = vector.reset(env, seed), 0.0
    for length in range(1, max_steps + 1):
        observation, reward, terminated, truncated = vector.step(
            env, policy.act(observation, stochastic=stochastic)
        )
        total += reward
        if terminated or truncated:
            return total, length, False
    return total, max_steps, True
