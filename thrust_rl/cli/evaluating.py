"""`eval`."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import click

from thrust_rl.cli import options
from thrust_rl.cli.output import Output, number

logger = logging.getLogger(__name__)


@click.command("eval")
@click.argument("source", type=click.Path(path_type=Path))
@click.option("--env", metavar="ENV", help="Default: the one that the policy was trained in.")
@click.option("--episodes", type=click.IntRange(1), default=10, metavar="N", help="Default: 10.")
@click.option("--seed", metavar="S", help="Default: 0.")
@click.option("--stochastic", is_flag=True, help="Sample actions instead of taking the likeliest.")
@click.option(
    "--max-steps",
    type=click.IntRange(1),
    default=100_000,
    metavar="N",
    help="Of one episode. Default: 100000.",
)
@options.configuration
@options.reporting
def evaluate(
    source: Path, episodes: int, stochastic: bool, max_steps: int, as_json: bool, **flags: Any
) -> None:
    """Measure the policy in a run directory, checkpoint or snapshot."""
    output, config = Output(as_json), options.config_from(**flags)
    from thrust_rl.policies import environment_of, load_policy
    from thrust_rl_core.environment import EnvironmentSpec
    from thrust_rl_simulator import evaluation

    seed = config.seed or 0
    policy = load_policy(source, seed=seed)
    trained_in = policy.snapshot.environment_spec
    named = config.environment or environment_of(source, policy)
    inherited = trained_in.arguments if named.task == trained_in.task else {}
    spec = EnvironmentSpec(named.name, inherited | named.arguments | config.env_args)
    result = evaluation.evaluate(policy, spec, episodes, seed, stochastic, max_steps)
    if trained_in.name and (difference := spec.difference(trained_in)):
        logger.info("unlike in training, this has %s", difference)
    if result.capped_episodes:
        logger.warning(
            "%d episodes were cut off at %d steps. See --max-steps.", result.capped_episodes, max_steps
        )
    output.result(
        dataclasses.asdict(result) | {"policy_version": policy.version},
        f"Mean return {number(result.mean_return)} ± {number(result.std_return)} over {episodes} episodes.",
    )


COMMANDS = (evaluate,)
