"""The commands that talk to a running learner."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from thrust_rl.api.messages import Json
from thrust_rl.cli import options
from thrust_rl.cli.options import valued
from thrust_rl.cli.output import Output
from thrust_rl.cli.status_text import status_text
from thrust_rl_core.errors import printable

if TYPE_CHECKING:
    from thrust_rl.api.admin import Admin


def _control(
    name: str,
    text: str,
    *parameters: Callable[[Any], Any],
    call: Callable[..., Json] | None = None,
    **settings: Any,
) -> click.Command:
    """Make a command that passes its parameters to the `Admin` method of its name, or else to `call`."""

    @click.command(name, help=text, context_settings=settings)
    @options.together(options.connection, options.reporting, *parameters)
    def command(as_json: bool, **arguments: Any) -> None:
        with options.admin_from(arguments) as admin:
            reply = call(admin, **arguments) if call else getattr(admin, name)(**arguments)
        summary = status_text(reply) if name == "status" else printable(reply["message"], 2000)
        Output(as_json).result(reply, summary)

    return command


def _set_env(admin: "Admin", assignments: tuple[str, ...]) -> Json:
    from thrust_rl_core.config.loading import parse_assignment

    pairs = (parse_assignment(text, within="env_args.") for text in assignments)
    return admin.set_env(**{key.removeprefix("env_args."): value for key, value in pairs})


status = _control("status", "Show how a run is going.")
pause = _control(
    "pause",
    "Stop stepping and training until `resume`. With --policy, only that policy's training stops.",
    options.policy,
)
resume = _control("resume", "Go on after `pause`.", options.policy)
shutdown = _control("shutdown", "Save a checkpoint and finish the run.")
save = _control("save", "Save a checkpoint at PATH in the run directory.", click.argument("path"))
load = _control("load", "Go back to the checkpoint at PATH in the run directory.", click.argument("path"))
set_lr = _control(
    "set-lr",
    "Change the learning rate from the next update.",
    click.argument("rate", type=float),
    options.policy,
    call=lambda admin, rate, policy: admin.set_learning_rate(rate, policy),
    ignore_unknown_options=True,  # so that a negative rate is refused as a rate
)
set_env = _control(
    "set-env",
    "Change arguments of the environment, from each copy's next episode on.",
    click.argument("assignments", metavar="KEY=VALUE...", nargs=-1, required=True),
    call=_set_env,
)
pull = _control(
    "pull",
    "Write a snapshot of the policy to FILE on this machine.",
    click.argument("file", type=click.Path(dir_okay=False)),
    valued("--version", "N", "Which version to write. Default: the latest.", type=click.IntRange(0, 2**63)),
    options.policy,
)
