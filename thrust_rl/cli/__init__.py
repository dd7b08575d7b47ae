"""The `thrust-rl` command. Each subcommand imports what it needs only when it runs."""

import io
import os
import signal
import sys
import time
import traceback

import click
from click.shell_completion import get_completion_class

from thrust_rl.cli import admin, check, data, doctor, evaluate, run, watch
from thrust_rl.cli.options import is_verbose
from thrust_rl_core import __version__, logs
from thrust_rl_core.errors import EnvironmentFailure, ThrustError, UsageError, printable_lines, suggestion
from thrust_rl_core.user_code import signals

# Set before the libraries load. Our matrices are too small to gain from a pool of threads, and
# gRPC's own log would repeat, at length, what our errors say.
_DEFAULT_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "GRPC_VERBOSITY": "NONE"}
_REPEAT_SECONDS = 1.0


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.commands and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {args[0]}.{suggestion(args[0], self.commands)}")
        return super().resolve_command(ctx, args)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, message="thrust-rl %(version)s")
def cli() -> None:
    """Distributed reinforcement learning for people whose simulator is the slow part."""


for _module in (run, admin, watch, check, doctor, evaluate, data):
    for _member in vars(_module).values():  # the help lists them in this order
        if isinstance(_member, click.Command):
            cli.add_command(_member)


@cli.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script for tab completion. Use it as: eval "$(thrust-rl completion bash)\""""
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(cli, {}, "thrust-rl", "_THRUST_RL_COMPLETE").source())


def main() -> None:
    logs.open_closed_streams()
    for name, value in _DEFAULT_VARIABLES.items():
        os.environ.setdefault(name, value)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="replace")  # a terminal that lacks a character gets a question mark
    _handle_signals()
    # An environment may parse the command line too, and must not find our arguments there.
    arguments, sys.argv[1:] = sys.argv[1:], []
    sys.exit(_run(arguments))


def _handle_signals() -> None:
    """Make SIGTERM and SIGHUP act as Ctrl-C does. Of repeats, only a deliberate second Ctrl-C counts."""
    first: float | None = None

    def interrupt(number: int, frame: object) -> None:
        nonlocal first
        if first is None or (number == signal.SIGINT and time.monotonic() - first > _REPEAT_SECONDS):
            first = time.monotonic()
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup sets it
        signal.signal(signal.SIGHUP, interrupt)
    signals.restore_after_fork()


def _run(arguments: list[str]) -> int:
    try:
        return int(cli.main(arguments, prog_name="thrust-rl", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        return _fail(error.format_message() + (f" See: {context.command_path} --help" if context else ""), 2)
    except click.Abort:
        os._exit(_fail("interrupted.", 1))  # an ordinary exit would wait for a save that was abandoned
    except Exception as error:
        if is_verbose():
            traceback.print_exc()
        if isinstance(error, EnvironmentFailure):
            click.echo(printable_lines(error.trace), err=True, nl=False)
        if isinstance(error, ThrustError):
            return _fail(str(error), error.exit_code)
        if isinstance(error, ModuleNotFoundError):
            remedy = "The simulator's install leaves some out, so install thrust-rl itself."
            return _fail(f"this needs the package {error.name}. {remedy}", UsageError.exit_code)
        return _fail(f"{type(error).__name__}: {error}. Run again with --verbose to see where.", 1)


def _fail(message: str, exit_code: int) -> int:
    click.echo(f"error: {printable_lines(message)}", err=True)
    return exit_code
