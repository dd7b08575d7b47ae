"""The commands `record` and `imitate`."""

from typing import Any

import click

from thrust_rl.cli import options
from thrust_rl.cli.options import valued
from thrust_rl.cli.output import Output, RunOutput, number


@click.command()
@click.argument("source", type=click.Path())
@valued("--out", "DIR", "The dataset's folder.", required=True, type=click.Path())
@options.playing
@options.configuration
@options.quiet
@options.reporting
def record(as_json: bool, quiet: bool, **flags: Any) -> int:
    """Play episodes, and write them as a Minari dataset. The same command continues an interrupted one.

    SOURCE is a controller as file.py:name, a run directory, a checkpoint, a snapshot, or `random`.
    """
    terms = {key: flags.pop(key) for key in ("source", "out", "episodes", "stochastic", "max_steps")}
    output, config = RunOutput(as_json), options.config_from(**flags)
    from thrust_rl.api.record import RecordingOptions, run_recording

    report = run_recording(RecordingOptions(**terms, progress=not quiet), config)
    text = "{path} has {episodes:,} episodes of {steps:,} steps in all.".format(**report)
    lead = "Interrupted. " if report["reason"] == "interrupted" else ""
    output.result(report, f"{lead}{text} Mean return: {number(report['mean_return'])}.")
    return int(bool(report["failures"]))


@click.command()
@click.argument("data", type=click.Path(), nargs=-1, required=True)
@valued("--out", "FILE.policy", "The snapshot to write.", required=True, type=click.Path())
@valued("--env", "ENV", "The data's environment. Only an .npz needs it, for its spaces.")
@valued("--updates", "N", "How many gradient steps to take. Default: 4000.", type=click.IntRange(1))
@valued("--seed", "S", "The seed of all randomness. Default: 0.")
@options.device
@options.configuration
@options.quiet
@options.reporting
def imitate(out: str, updates: int | None, as_json: bool, quiet: bool, **flags: Any) -> None:
    """Clone the behaviour in DATA into a policy, for `eval` or for `train --init-from`.

    DATA is a folder from `record`, a Minari dataset, an .npz, or a run directory.
    """
    output, config = Output(as_json), options.config_from(**flags)
    from thrust_rl.api.imitate import UPDATES, run_imitation

    report = run_imitation(config, out, updates or UPDATES, progress=not quiet)

    def error(key: str) -> str:
        if report["metric"] == "wrong_actions":
            return f"{report[key]:.1%} of its actions differ"
        return f"its actions differ by {report[key]:.3f} (root mean square, on a scale of -1 to 1)"

    lines = [f"On the {report['episodes']:,} episodes that it learned from, {error('training_error')}."]
    if count := report["held_out_episodes"]:
        lines.append(f"On {count:,} that were held out, {error('held_out_error')}.")
    output.result(report, "\n".join([*lines, f"Wrote {report['path']}"]))
