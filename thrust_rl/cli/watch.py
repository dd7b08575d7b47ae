"""The commands `watch` and `plot`."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from thrust_rl.api.messages import Json
from thrust_rl.cli import options
from thrust_rl.cli.options import valued
from thrust_rl.cli.output import Output, scores_text
from thrust_rl.cli.status_text import plain_line

Statuses = Iterator[tuple[Json, float | None]]


@click.command()
@options.connection
@valued("--interval", "TIME", "How often to refresh. Default: 1s.", default="1s")
@options.reconnect_timeout
@click.option("--json", "as_json", is_flag=True, help="Print each status as a line of JSON.")
@options.verbose
def watch(interval: str, reconnect_timeout: str | None, as_json: bool, **connection: Any) -> None:
    """Show a live dashboard. When piped, print a line each second."""
    from thrust_rl.api.admin import follow

    seconds = options.duration("--interval", interval)
    patience = options.duration("--reconnect-timeout", reconnect_timeout or "10m")
    live = sys.stdout.isatty() and not as_json
    with options.admin_from(connection) as admin, suppress(KeyboardInterrupt):
        statuses = follow(admin, seconds, patience, with_curve=live)
        last = _draw(statuses) if live else _print(statuses, as_json)
        ending = f"The run is finished ({last['finished']}) after {last['env_steps']:,} steps."
        click.echo(f"{ending} {scores_text(last)}", err=as_json)


def _draw(statuses: Statuses) -> Json:
    from rich.console import Console
    from rich.live import Live

    from thrust_rl.cli.dashboard import dashboard

    console, (status, _) = Console(), next(statuses)
    with Live(dashboard(status, console), console=console, screen=True, auto_refresh=False) as live:
        live.refresh()
        for status, age in statuses:
            absence = "" if age is None else f"no learner for {age:.0f} s, still trying"
            live.update(dashboard(status, console, absence), refresh=True)
    return status


def _print(statuses: Statuses, as_json: bool) -> Json:
    was_away = False
    for status, age in statuses:
        if age is None:
            click.echo(json.dumps(status) if as_json else plain_line(status))
        elif not was_away:
            click.echo("the learner is away. Still trying.", err=True)
        was_away = age is not None
    return status


@click.command()
@click.argument("run_dirs", nargs=-1, required=True, metavar="RUN_DIR...", type=click.Path())
@click.option(
    "--out",
    default="plot.png",
    type=click.Path(dir_okay=False),
    help="The .png, .svg or .pdf file to write. Default: plot.png.",
)
@valued(
    "--metric",
    "NAME",
    "What to draw: a key of metrics.jsonl, or lineage. Default: the greedy and the training return.",
)
@options.reporting
def plot(run_dirs: tuple[str, ...], out: str, metric: str | None, as_json: bool) -> None:
    """Compare runs by steps and by time. Those that differ only in seed become a mean with a band."""
    from thrust_rl.display import plots

    report = plots.plot(*run_dirs, out=out, metric=metric)
    Output(as_json).result(report, f"Wrote {report['path']}")
