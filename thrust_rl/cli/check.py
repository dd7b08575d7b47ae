"""The command `check`."""

import textwrap
from typing import Any

import click

from thrust_rl.cli import options
from thrust_rl.cli.options import valued
from thrust_rl.cli.output import Output, facts_text
from thrust_rl_core.errors import UsageError, printable, printable_lines

MOST_AGENTS_SHOWN = 8


@click.command()
@click.argument("env", required=False)
@valued("--algo", "NAME", "The algorithm to time. Default: as `train` would choose.")
@valued("--steps", "N", "How many random steps to take at most. Default: 1000.")
@valued("--max-time", "TIME", "How long to take them for at most. Default: 5s.")
@options.configuration
@options.reporting
def check(as_json: bool, **flags: Any) -> int:
    """Say whether ENV will train, with what, and how fast it steps."""
    output = Output(as_json)
    limits = {"steps": flags.pop("steps"), "max_time": flags.pop("max_time")}
    # The limits in a config file are those of training.
    config = options.config_from(**flags)
    own = options.config_from(**flags, **limits)
    config = config.model_copy(update={key: given and getattr(own, key) for key, given in limits.items()})
    from thrust_rl.api.check import run_check

    report = run_check(config)
    click.echo(printable_lines(report["traceback"]), err=True, nl=False)
    output.result(report, _text(report))
    return 0 if report["ok"] else UsageError.exit_code


def _text(report: dict[str, Any]) -> str:
    facts = [("environment", report["env"])]
    for agent in report["agents"][:MOST_AGENTS_SHOWN]:
        facts += [("agent", agent["agent"])] if agent["agent"] else []
        facts += [("observation", leaf) for leaf in agent["observation"]]
        facts += [("action", agent["action"] + (", with masks" if report["action_masks"] else ""))]
    if (more := len(report["agents"]) - MOST_AGENTS_SHOWN) > 0:
        facts.append(("agent", f"and {more} more"))
    if report["algorithms"]:
        through = ", through a CNN" if any(agent["has_image"] for agent in report["agents"]) else ""
        facts.append(("algorithms", ", ".join(report["algorithms"]) + through))
    if report["step_seconds"] is not None:
        step, reset = _time(report["step_seconds"]), _time(report["reset_seconds"])
        ended = f"{report['episodes']:,} episodes ended in {report['steps']:,} random steps"
        rate = report["steps_per_second"]
        speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
        facts += [("speed", f"{step} a step, {reset} a reset: {speed} steps/s"), ("episodes", ended)]
    if report["info_keys"]:
        facts.append(("info", ", ".join(report["info_keys"]) + " (see info_keys)"))
    if report["simulators_that_pay"]:
        learner = "{algo} on {device} trains on {learner_steps_per_second:,.0f} steps/s".format(**report)
        paying = f"up to {report['simulators_that_pay']:,} would pay, given the cores or hosts for them"
        facts += [("learner", learner), ("simulators", paying)]
    lines = [facts_text(facts), ""]
    for finding in report["findings"]:
        text = printable(f"{finding['severity']}: {finding['problem']}. {finding['remedy']}", 2000)
        lines.append(textwrap.fill(text, 80, subsequent_indent="  ", break_on_hyphens=False))
    lines += [printable(report["advice"], 2000)] if report["advice"] else []
    if not report["ok"]:
        offer = " This does so:" if report["command"] else ""
        lines.append(f"It will not train until the errors are mended.{offer}")
    elif report["findings"]:
        lines.append("It will train. Heed the warnings, or it may learn little.")
    else:
        lines.append("No mistakes found. It will train.")
    return "\n".join([*lines, printable_lines(report["command"])] if report["command"] else lines)


def _time(seconds: float) -> str:
    unit, size = ("s", 1.0) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:.3g} {unit}"
