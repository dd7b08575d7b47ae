"""The network thread: a `grpc.aio` server that stays responsive during an update."""

import asyncio
import errno
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from thrust_rl_core.errors import ThrustError
from thrust_rl_core.transport.channels import SERVER_OPTIONS, split_address
from thrust_rl_core.transport.liveness import LivenessFile
from thrust_rl_core.transport.tls import server_credentials
from thrust_rl_core.v1 import admin_pb2_grpc, learner_pb2_grpc
from thrust_rl_core.v1.admin_pb2 import ControlMessage
from thrust_rl_learner.messages.inbox import Inbox
from thrust_rl_learner.messages.view import ViewFeed
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.server.admin_service import AdminService
from thrust_rl_learner.server.auth import TokenInterceptor, Tokens
from thrust_rl_learner.server.fleet.fleet import Fleet
from thrust_rl_learner.server.learner_service import LearnerService
from thrust_rl_learner.server.status import StatusReporter
from thrust_rl_learner.storage.run import Run

T = TypeVar("T")

TICK_SECONDS = 0.05
STOP_GRACE_SECONDS = 1.0
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}
_SERVICES = ("thrust_rl.v1.Learner", "thrust_rl.v1.Admin")


class PortBusy(ThrustError):
    pass


class Server:
    """Serves the `Learner` and `Admin` services on an event loop, in a thread of its own."""

    def __init__(
        self,
        run: Run,
        fleet: Fleet,
        inbox: Inbox,
        feed: ViewFeed,
        group: Group,
        tokens: Tokens,
        ended: Future[Any],
    ) -> None:
        self.reporter = StatusReporter(run, fleet, inbox, group)
        self.own_address = ""  # where this machine's own simulators connect
        self._fleet, self._tokens = fleet, tokens
        self._config = config = run.config
        self._credentials = server_credentials(config.tls_cert, config.tls_key, config.tls_client_ca)
        self._learner = LearnerService(run, fleet)
        self._admin = AdminService(inbox, feed, fleet, self.reporter, ended)
        self._stopping = threading.Event()
        self._feed, self._token_files = feed, ExitStack()
        self._thread: threading.Thread
        self._loop: asyncio.AbstractEventLoop
        feed.subscribe(lambda: self._loop.call_soon_threadsafe(self._catch_up))

    def start(self, address: str) -> str:
        """Listen, and return the address with its real port."""
        check_can_bind(address)
        port: Future[int] = Future()
        serving = self._serve(address, port)
        self._thread = threading.Thread(None, asyncio.run, "thrust-rl-network", [serving], daemon=True)
        self._thread.start()
        return f"{split_address(address)[0]}:{port.result()}"

    def call(self, function: Callable[[], T]) -> T:
        """Run a function on the event loop, from another thread."""

        async def run() -> T:
            return function()

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def control(self, message: ControlMessage) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(self._admin.apply(message), self._loop)

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._token_files.close()

    def _catch_up(self) -> None:
        for view, dropped in self._feed.take():
            self._fleet.advance(view, dropped)

    def _bind(self, server: grpc.aio.Server, address: str) -> int:
        try:
            if self._credentials:
                number = server.add_secure_port(address, self._credentials)
            else:
                number = server.add_insecure_port(address)
        except RuntimeError as error:  # it was taken since the check
            raise _busy(address) from error
        host = split_address(address)[0]
        self.own_address = f"{_LOOPBACK_OF.get(host, host)}:{number}"
        if self._credentials and self._fleet.size:
            # The simulators of `train` hold no certificate. Tokens apply on this port too.
            self.own_address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        return number

    async def _serve(self, address: str, port: Future[int]) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            server = grpc.aio.server(options=SERVER_OPTIONS, interceptors=[TokenInterceptor(self._tokens)])
            learner_pb2_grpc.add_LearnerServicer_to_server(self._learner, server)
            admin_pb2_grpc.add_AdminServicer_to_server(self._admin, server)
            checks = health.aio.HealthServicer()
            health_pb2_grpc.add_HealthServicer_to_server(checks, server)
            for service in _SERVICES:
                await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
            names = (*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME)
            reflection.enable_server_reflection(names, server)
            number = self._bind(server, address)
            self._token_files.enter_context(self._tokens.left_for_owner(number))
            await server.start()
        except Exception as error:
            port.set_exception(error)
            return
        port.set_result(number)
        alive = LivenessFile(self._config.alive_file)
        while not self._stopping.is_set():
            alive.touch()
            await asyncio.sleep(TICK_SECONDS)
            self._catch_up()
            self._fleet.tick()
            self.reporter.tick()
        await checks.enter_graceful_shutdown()
        self._fleet.close_streams()
        await server.stop(STOP_GRACE_SECONDS)
        if handlers := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(handlers, timeout=STOP_GRACE_SECONDS)


def check_can_bind(address: str) -> None:
    """Find out why an address cannot be used, since gRPC does not tell."""
    host, port = split_address(address)
    try:
        family, _, _, _, where = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            if os.name == "posix":
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(where)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise _busy(address) from error
        if isinstance(error, PermissionError):  # as Windows answers for the ranges that Hyper-V takes
            raise PortBusy(f"the system reserves {address}", "Choose another port with --listen.") from error
        reason = getattr(error, "strerror", error)
        raise ThrustError(
            f"cannot listen on {address}: {reason}", "Give --listen an address of this host."
        ) from error


def _busy(address: str) -> PortBusy:
    return PortBusy(
        f"{address} is already in use", "Stop what listens there, or choose another port with --listen."
    )
