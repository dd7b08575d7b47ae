"""The commands `eval` and `export`."""

from typing import Any

import click

from thrust_rl.cli import options
from thrust_rl.cli.output import Output, number
from thrust_rl_core.errors import printable

_TRIAL = ("source", "episodes", "stochastic", "max_steps", "policy", "opponent", "baseline", "video")


@click.command("eval")
@click.argument("source", type=click.Path())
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
@click.option("--baseline", is_flag=True, help="Measure random play on the same episodes too.")
@click.option("--video", type=click.Path(dir_okay=False), help="Record the episodes, as .mp4, .webm or .gif.")
@click.option("--opponent", metavar="SOURCE|random", help="Take each seat in turn against this.")
@options.policy
@options.configuration
@options.reporting
def evaluate(as_json: bool, **flags: Any) -> None:
    """Measure the policy in a run directory, checkpoint or snapshot. SOURCE may also be `random`."""
    terms = {key: flags.pop(key) for key in _TRIAL}
    output, config = Output(as_json), options.config_from(**flags)
    from thrust_rl.api.evaluate import EvaluationOptions, run_evaluation

    report = run_evaluation(EvaluationOptions(**terms), config)
    output.result(report, "\n".join(_lines(report)))


def _lines(report: dict[str, Any]) -> list[str]:
    def spread(prefix: str) -> str:
        return f"{number(report[prefix + 'mean_return'])} ± {number(report[prefix + 'std_return'])}"

    def outcomes(counts: dict[str, int]) -> str:
        return f"{counts['wins']} wins, {counts['draws']} draws and {counts['losses']} losses"

    lines = [f"Mean return {spread('')} over {report['episodes']} episodes."]
    if "wins" in report:
        lines.append(f"{outcomes(report)}:")
        lines += [f"  as {printable(seat)}, {outcomes(each)}" for seat, each in report["seats"].items()]
    if "random_mean_return" in report:
        lines.append(f"Random play gets {spread('random_')}.")
    if "video" in report:
        lines.append(f"The video is {report['video']}")
    return lines


@click.command()
@click.argument("source", type=click.Path())
@click.argument("file", type=click.Path(dir_okay=False))
@options.policy
@options.reporting
def export(source: str, file: str, policy: str | None, as_json: bool) -> None:
    """Write a policy to FILE as ONNX. It takes a batch of raw observations, and gives greedy actions."""
    from thrust_rl.api import policies

    path = policies.export(source, file, policy=policy)
    Output(as_json).result({"path": str(path)}, f"Wrote {path}")


COMMANDS = (evaluate, export)
