"""The command `doctor`."""

import importlib.util
import os
import platform
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thrust_rl.cli import options
from thrust_rl.cli.options import valued
from thrust_rl.cli.output import Output, facts_text
from thrust_rl_core import __version__
from thrust_rl_core.errors import ThrustError

if TYPE_CHECKING:
    from thrust_rl_core.config import Config

WAIT_SECONDS = 5.0


@click.command()
@valued("--device", "cpu|cuda|auto", "With cuda, the lack of a GPU is a problem.")
@valued("--listen", "HOST:PORT", "Where a learner would listen. Default: 127.0.0.1:50051.")
@options.switch("--insecure", "Check as if that learner needed no tokens.")
@valued("--tls-cert", "FILE", "That learner's certificate.")
@valued("--tls-key", "FILE", "The private key of that certificate.")
@valued("--learner", "HOST:PORT", "A learner to reach. Default: 127.0.0.1:50051.")
@options.client_tls
@options.config_file
@options.reporting
def doctor(as_json: bool, **flags: Any) -> int:
    """Say what this host can do, and what stands in the way.

    Only what you ask for, by an option or a setting, counts as a problem and makes the exit status 1.
    """
    output, config = Output(as_json), options.config_from(**flags)
    checks = []
    for name, examine, is_needed in _examinations(config):
        try:
            verdict, text = "ok", examine()
        except ThrustError as error:
            verdict, text = "problem" if is_needed else "note", str(error)
        checks.append({"name": name, "verdict": verdict, "text": text})
    ok = all(each["verdict"] != "problem" for each in checks)
    lines = facts_text((each["name"], f"{each['verdict']}: {each['text']}") for each in checks)
    output.result({"ok": ok, "checks": checks}, lines)
    return int(not ok)


def _examinations(config: "Config") -> Iterator[tuple[str, Callable[[], str], bool]]:
    """Yield the name of each, a function that describes or raises, and whether the settings need it."""
    from thrust_rl_core.transport.channels import split_addresses

    given = config.model_fields_set
    wants_gpu, wants_port = config.device.startswith("cuda"), bool(given & {"listen", "tls_cert", "tls_key"})
    yield "host", _host, True
    yield "training", _training, wants_gpu or wants_port
    if importlib.util.find_spec("torch"):
        yield "compiler", _compiler, False
        yield "gpu", partial(_gpu, config.device if wants_gpu else "cuda"), wants_gpu
        yield "port", partial(_port, config), wants_port
    yield "images", _images, False
    for address in split_addresses(config.learner):
        yield "learner", partial(_learner, config, address), bool(given & {"learner", "tls_ca"})


def _host() -> str:
    system = f"{platform.system()} on {platform.machine()} with {os.cpu_count()} cores"
    return f"thrust-rl {__version__}, Python {platform.python_version()}, {system}."


def _training() -> str:
    if not importlib.util.find_spec("torch"):
        raise ThrustError("without torch, this host can only simulate and steer", "Install thrust-rl itself.")
    import torch

    return f"it can run a learner, with torch {torch.__version__}."


def _compiler() -> str:
    if not (compiler := shutil.which(os.environ.get("CXX", "c++"))):
        raise ThrustError("there is no C++ compiler", "DQN and SAC update more slowly on a CPU without one.")
    return f"{compiler} can compile updates."


def _gpu(name: str) -> str:
    from thrust_rl_learner.runtime.devices import choose_device, describe_gpu

    return describe_gpu(choose_device(name))


def _port(config: "Config") -> str:
    from thrust_rl_core.transport.tls import server_credentials
    from thrust_rl_learner.server.auth import Tokens
    from thrust_rl_learner.server.grpc_server import check_can_bind

    check_can_bind(config.listen)
    tokens = Tokens.for_address(config.listen, config.insecure)
    tls = server_credentials(config.tls_cert, config.tls_key, config.tls_client_ca)
    admits = "with tokens" if tokens.simulator else "for anyone" if config.insecure else "for your account"
    guards = f"{'with' if tls else 'without'} TLS and {admits}"
    return f"a learner can listen on {config.listen}, {guards}."


def _images() -> str:
    if not importlib.util.find_spec("onnxruntime"):
        raise ThrustError(
            "a policy with an encoder cannot run here", "Install onnxruntime, or let the learner act."
        )
    return "a policy with an encoder can run here."


def _learner(config: "Config", address: str) -> str:
    """Go through the steps of a connection one by one, since gRPC reports most failures alike."""
    import grpc

    from thrust_rl_core.transport import channels, tokens
    from thrust_rl_core.transport.tls import ClientTls
    from thrust_rl_core.v1.learner_pb2 import DescribeRequest

    token = tokens.read_token(tokens.SIMULATOR_TOKEN) or tokens.read_token(tokens.ADMIN_TOKEN)
    endpoint = channels.Endpoint(address, token, ClientTls.of(config))
    host, port = channels.split_address(address)
    host = host.strip("[]")
    try:
        connection = socket.create_connection((host, port), WAIT_SECONDS)
    except (socket.gaierror, UnicodeError) as error:
        raise ThrustError(f"the name {host} is unknown here", "Check it, or give an IP address.") from error
    except ConnectionRefusedError as error:
        raise ThrustError(
            f"nothing listens at {address}", "Start a learner, or check its --listen."
        ) from error
    except OSError as error:
        raise ThrustError(f"{address} does not answer ({error})", "Check the route and firewalls.") from error
    with connection:
        tls = _shake_hands(connection, config, host)
    with closing(endpoint.open_channel()) as channel:
        try:
            run = endpoint.call(channel.learner.Describe, DescribeRequest(), WAIT_SECONDS)
        except grpc.RpcError as error:
            is_refused = error.code() == grpc.StatusCode.UNAUTHENTICATED
            raise ThrustError(str(error.details()) if is_refused else endpoint.explain(error)) from error
    return f"{address} serves run {run.run_id}, {tls}."


def _shake_hands(connection: socket.socket, config: "Config", host: str) -> str:
    """Check the learner's certificate with a library that says what is wrong with it."""
    import ssl  # only here, to keep simulators small

    if not config.tls_ca:
        return "without TLS"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(Path(config.tls_ca).expanduser())
    context.set_alpn_protocols(["h2"])
    try:
        with context.wrap_socket(connection, server_hostname=config.tls_server_name or host) as secured:
            return f"with a certificate that lasts until {(secured.getpeercert() or {})['notAfter']}"
    except ssl.SSLCertVerificationError as error:
        problem = f"the learner's certificate is refused: {error.verify_message.rstrip('.')}"
        raise ThrustError(problem, "Check --tls-ca and --tls-server-name.") from error
    except OSError as error:
        raise ThrustError(
            "the learner does not speak TLS", "Give it --tls-cert, or drop --tls-ca."
        ) from error
