"""The commands that talk to a running learner."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from thrust_rl.api.messages import Json
from thrust_rl.cli import options
from thrust_rl.cli.output import Output
from thrust_rl.cli.status_text import status_text
from thrust_rl_core.errors import printable

if TYPE_CHECKING:
    from thrust_rl.api.admin import Admin


def _message(reply: Json) -> str:
    return printable(reply["message"], 2000)


def _control(
    name: str, describe: Callable[[Json], str] = _message, **settings: Any
) -> Callable[[Callable[..., Json]], click.Command]:
    """Make a command of a function that takes an `Admin`."""

    def decorate(function: Callable[..., Json]) -> click.Command:
        @click.command(name, context_settings=settings)
        @options.connection
        @options.reporting
        @functools.wraps(function)
        def command(as_json: bool, **arguments: Any) -> None:
            with options.admin_from(arguments) as admin:
                reply = function(admin, **arguments)
            Output(as_json).result(reply, describe(reply))

        return command

    return decorate


@_control("status", status_text)
def status(admin: "Admin") -> Json:
    """Show how a run is going."""
    return admin.status()


@_control("pause")
@options.policy
def pause(admin: "Admin", policy: str | None) -> Json:
    """Stop stepping and training until `resume`. With --policy, only that policy's training stops."""
    return admin.pause(policy)


@_control("resume")
@options.policy
def resume(admin: "Admin", policy: str | None) -> Json:
    """Go on after `pause`."""
    return admin.resume(policy)


@_control("shutdown")
def shutdown(admin: "Admin") -> Json:
    """Save a checkpoint and finish the run."""
    return admin.shutdown()


@_control("save")
@click.argument("path")
def save(admin: "Admin", path: str) -> Json:
    """Save a checkpoint at PATH in the run directory."""
    return admin.save(path)


@_control("load")
@click.argument("path")
def load(admin: "Admin", path: str) -> Json:
    """Go back to the checkpoint at PATH in the run directory."""
    return admin.load(path)


@_control("set-lr", ignore_unknown_options=True)  # so that a negative rate is refused as a rate
@click.argument("rate", type=float)
@options.policy
def set_lr(admin: "Admin", rate: float, policy: str | None) -> Json:
    """Change the learning rate from the next update."""
    return admin.set_learning_rate(rate, policy)


@_control("set-env")
@click.argument("assignments", metavar="KEY=VALUE...", nargs=-1, required=True)
def set_env(admin: "Admin", assignments: tuple[str, ...]) -> Json:
    """Change arguments of the environment, from each copy's next episode on."""
    from thrust_rl_core.config.loading import parse_assignment

    pairs = (parse_assignment(text, within="env_args.") for text in assignments)
    return admin.set_env(**{key.removeprefix("env_args."): value for key, value in pairs})


@_control("pull")
@click.argument("file", type=click.Path(dir_okay=False))
@click.option(
    "--version",
    type=click.IntRange(0, 2**63),
    metavar="N",
    help="Which version to write. Default: the latest.",
)
@options.policy
def pull(admin: "Admin", file: str, version: int | None, policy: str | None) -> Json:
    """Write a snapshot of the policy to FILE on this machine."""
    return admin.pull(file, version, policy)


COMMANDS = (status, pause, resume, shutdown, save, load, set_lr, set_env, pull)
