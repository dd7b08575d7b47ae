"""Options that several commands share, and the config that they add up to."""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from thrust_rl_core import DEFAULT_ADDRESS, logs

if TYPE_CHECKING:
    from thrust_rl.api.admin import Admin
    from thrust_rl_core.config import Config

F = TypeVar("F", bound=Callable[..., Any])

_SETTING_OF_FLAG = {"greedy_target": "evaluation.decides_target", "eval_every": "evaluation.interval_steps"}


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def valued(name: str, metavar: str, text: str, **settings: Any) -> Callable[[F], F]:
    """Make an option that takes a value, which the help shows as `metavar`."""
    return click.option(name, metavar=metavar, help=text, **settings)


def switch(name: str, text: str) -> Callable[[F], F]:
    """Make a flag that, when it is not given, leaves the config's value alone."""
    return click.option(name, is_flag=True, callback=lambda context, option, given: given or None, help=text)


def _tls(name: str, metavar: str, text: str) -> Callable[[F], F]:
    return valued(f"--tls-{name}", metavar, text, envvar=f"THRUST_RL_TLS_{name.upper().replace('-', '_')}")


def is_verbose() -> bool:
    return logging.getLogger("thrust_rl").isEnabledFor(logging.DEBUG)


verbose = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    expose_value=False,
    callback=lambda context, option, given: logs.configure(logging.DEBUG if given else logging.INFO),
    help="Log more, and show tracebacks.",
)
reporting = together(
    click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object."), verbose
)
client_tls = together(
    _tls("ca", "FILE", "Use TLS, and trust this certificate."),
    _tls("client-cert", "FILE", "This client's own certificate, for mutual TLS."),
    _tls("client-key", "FILE", "The private key of that certificate."),
    _tls("server-name", "NAME", "The name in the learner's certificate."),
)
connection = together(
    valued(
        "--learner",
        "HOST:PORT",
        f"The learner's address. Default: THRUST_RL_LEARNER, or {DEFAULT_ADDRESS}.",
        default=DEFAULT_ADDRESS,
        envvar="THRUST_RL_LEARNER",
    ),
    client_tls,
)
quiet = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
policy = valued("--policy", "NAME", "Which policy is meant, if the run has several.")
config_file = valued("--config", "FILE", "Read settings from this TOML or YAML file.", type=click.Path())
device = valued("--device", "cpu|cuda|auto", "Where to train. Default: auto.")
reconnect_timeout = valued(
    "--reconnect-timeout", "TIME", "How long to wait for a lost learner. Default: 10m."
)
playing = together(
    valued("--env", "ENV", "The environment to play. Default: the one that it was trained in."),
    valued("--episodes", "N", "How many episodes to play. Default: 10.", type=click.IntRange(1), default=10),
    valued("--seed", "S", "The seed of the episodes. Default: 0 for record, and an unused one for eval."),
    click.option("--stochastic", is_flag=True, help="Sample actions instead of taking the likeliest."),
    valued(
        "--max-steps",
        "N",
        "Cut an episode off after this many steps. Default: 100000.",
        type=click.IntRange(1),
        default=100_000,
    ),
    valued("--processes", "N", "How many episodes to play at once. Default: 1."),
)
configuration = together(
    valued("--preset", "NAME", "A named set of settings, such as classic or atari."),
    click.option(
        "--wrapper",
        "wrappers",
        multiple=True,
        metavar="NAME",
        help="A wrapper of Gymnasium's, or your own as file.py:Name. The first one is the innermost.",
    ),
    valued("--env-arg", "KEY=VALUE", "An argument for the environment.", multiple=True),
    config_file,
    click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="KEY=VALUE",
        help="Give any setting, as in a2c.gamma=0.98.",
    ),
)


def config_from(
    config: str | None, env_arg: Sequence[str] = (), assignments: Sequence[str] = (), **flags: Any
) -> "Config":
    """Lay a command's options over the environment variables and the file."""
    from thrust_rl_core.config.loading import load_config, parse_assignment

    settings = dict(map(parse_assignment, assignments))
    settings |= dict(parse_assignment(text, within="env_args.") for text in env_arg)
    for flag, value in flags.items():
        if value not in (None, ()):  # what an option holds when it is not given
            settings[_SETTING_OF_FLAG.get(flag, flag)] = list(value) if isinstance(value, tuple) else value
    return load_config(settings, file=config)


def admin_from(arguments: dict[str, Any]) -> "Admin":
    """Take the options of `connection` out of a command's arguments, and connect."""
    from thrust_rl.api.admin import Admin
    from thrust_rl_core.transport.tls import ClientTls

    tls = {key.removeprefix("tls_"): arguments.pop(key) for key in list(arguments) if key.startswith("tls_")}
    return Admin(arguments.pop("learner"), tls=ClientTls(**tls))


def duration(flag: str, text: str) -> float:
    from pydantic import TypeAdapter, ValidationError

    from thrust_rl_core.config.values import Duration

    try:
        return float(TypeAdapter(Duration).validate_python(text))
    except ValidationError:
        problem = f"{text} is no time. Give one such as 0.5s or 10m."
        raise click.BadParameter(problem, param_hint=flag) from None
