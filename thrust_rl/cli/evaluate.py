"""The commands `eval` and `export`."""

from pathlib import Path
from typing import Any

import click

from thrust_rl.cli import options
from thrust_rl.cli.options import valued
from thrust_rl.cli.output import Output, number
from thrust_rl.display.tables import aligned, brief
from thrust_rl_core.errors import printable

_OWN_OPTIONS = ("episodes", "stochastic", "max_steps", "policy", "opponent", "baseline", "video")


@click.command("eval")
@click.argument("source", type=click.Path())
@click.argument("others", type=click.Path(), nargs=-1)
@options.playing
@click.option("--baseline", is_flag=True, help="Measure random play on the same episodes too.")
@click.option("--video", type=click.Path(dir_okay=False), help="Record the episodes, as .mp4, .webm or .gif.")
@valued("--opponent", "SOURCE|random", "Play against this opponent, taking each side in turn.")
@options.policy
@options.configuration
@options.reporting
def evaluate(source: str, others: tuple[str, ...], as_json: bool, **flags: Any) -> int:
    """Measure a policy, and any others on the same episodes.

    Each is a run directory, a checkpoint, a snapshot, a controller as file.py:name, or `random`.
    """
    terms = {key: flags.pop(key) for key in _OWN_OPTIONS}
    output, config = Output(as_json), options.config_from(**flags)
    from thrust_rl.api.evaluate import EvaluationOptions, run_evaluation

    report = run_evaluation(EvaluationOptions([source, *others], **terms), config)
    output.result(report, "\n".join(_lines(report)))
    return int(any(each["failures"] for each in report["sources"]))


def _lines(report: dict[str, Any]) -> list[str]:
    def spread(prefix: str) -> str:
        ends = report[prefix + "interval"]
        return number(report[prefix + "mean_return"]) + (f" (95% interval {_span(ends)})" if ends else "")

    def outcomes(counts: dict[str, int]) -> str:
        return f"{counts['wins']} wins, {counts['draws']} draws and {counts['losses']} losses"

    if len(report["sources"]) > 1:
        note = f"Each played the same {report['episodes']} episodes. The intervals are for 95% confidence."
        lines = [*_table(report["sources"]), note]
    else:
        of_version = "" if report["policy_version"] is None else f" of version {report['policy_version']}"
        lines = [f"Mean return {spread('')} over {report['episodes']} episodes{of_version}."]
        if report["success_rate"] is not None:
            lines.append(f"{report['success_rate']:.0%} of them succeeded.")
        lines += [f"{printable(key)}: {number(value)}" for key, value in _info(report).items()]
    for each in report["sources"]:
        if count := len(each["failures"]):
            lines.append(f"{printable(each['source'])} failed in {count} more, which the figures leave out.")
    lines += dict.fromkeys(_better(each["better"]) for each in report["sources"] if each["better"])
    if "wins" in report and len(report["sources"]) == 1:
        lines.append(f"{outcomes(report)}:")
        lines += [f"  as {printable(seat)}, {outcomes(each)}" for seat, each in report["seats"].items()]
    if "random_mean_return" in report:
        lines.append(f"Random play gets {spread('random_')}.")
    if "video" in report:
        lines.append(f"The video is {report['video']}")
    return [*lines, *filter(None, [report["advice"]])]


def _span(ends: list[float] | None) -> str:
    return " to ".join(map(number, ends)) if ends else ""


def _info(report: dict[str, Any]) -> dict[str, float]:
    return {key: value for key, value in report["info"].items() if not key.endswith("/is_success")}


def _better(best: dict[str, Any]) -> str:
    score = f"{number(best['mean_return'])} over {best['episodes']} episodes"
    return f"The run's evaluations chose version {best['policy_version']}, with {score}: {best['path']}"


def _table(reports: list[dict[str, Any]]) -> list[str]:
    """Return a line for each source, without the columns that are empty for all."""
    columns = {
        "source": [each["source"] for each in reports],
        "version": [brief(each["policy_version"]) for each in reports],
        "mean return": [number(each["mean_return"]) for each in reports],
        "interval": [_span(each["interval"]) for each in reports],
        "gain on the first": [_span(each.get("difference_interval")) for each in reports],
        "success": ["" if (rate := each["success_rate"]) is None else f"{rate:.0%}" for each in reports],
        "wins": [str(each.get("wins", "")) for each in reports],
    }
    for key in dict.fromkeys(key for each in reports for key in _info(each)):
        columns[key] = [number(each["info"].get(key)) for each in reports]
    return aligned([*zip(*([title, *cells] for title, cells in columns.items() if any(cells)), strict=True)])


@click.command()
@click.argument("source", type=click.Path())
@click.argument("file", type=click.Path(dir_okay=False))
@options.policy
@options.reporting
def export(source: str, file: str, policy: str | None, as_json: bool) -> None:
    """Write a policy to FILE as ONNX. It takes a batch of raw observations, and gives greedy actions."""
    from thrust_rl.api import policies
    from thrust_rl_core import run_files

    path = policies.export(source, file, policy=policy)
    snapshots = run_files.read_snapshots(Path(source).expanduser())
    version = run_files.pick(snapshots, policy).version
    better = run_files.better_than(Path(source), max(each.version for each in snapshots.values()))
    lines = [f"Wrote version {version} to {path}", *([_better(better)] if better else [])]
    Output(as_json).result({"path": str(path), "policy_version": version, "better": better}, "\n".join(lines))
