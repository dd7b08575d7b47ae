"""Addresses, channels and the gRPC options that both ends must agree on."""

import ipaddress
import os
import re
import socket
from collections.abc import Callable
from typing import TypeVar

import grpc

from thrust_rl_core.errors import UsageError
from thrust_rl_core.limits import MAX_MESSAGE_BYTES
from thrust_rl_core.transport import tokens
from thrust_rl_core.transport.tls import ClientTls
from thrust_rl_core.v1.admin_pb2_grpc import AdminStub
from thrust_rl_core.v1.learner_pb2_grpc import LearnerStub

T = TypeVar("T")
Metadata = tuple[tuple[str, str], ...]

FROM_LEARNER = "thrust-rl-error"  # a key of trailing metadata, which tells the learner's errors from gRPC's

# gRPC's own resolver misses names that the system knows, as through NetBIOS or a VPN.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

_SHARED_OPTIONS = [
    ("grpc.keepalive_time_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
]
# Where only small messages travel, a frozen or cut-off peer is noticed within ten seconds.
_SHORT_TIMEOUTS = [("grpc.keepalive_timeout_ms", 7000), ("grpc.http2.ping_timeout_ms", 7000)]
# Pings and settings wait behind the data in a connection's buffers, which on a slow link takes minutes.
_TRANSFER_TIMEOUTS = [
    ("grpc.keepalive_timeout_ms", 120_000),  # also how long TCP may get nothing through
    ("grpc.http2.ping_timeout_ms", 900_000),
    ("grpc.http2.settings_timeout", 900_000),
]
SERVER_OPTIONS = [
    *_SHARED_OPTIONS,
    *_TRANSFER_TIMEOUTS,
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.so_reuseport", 0),  # or a second learner would silently share the port
]
_CLIENT_OPTIONS = [
    *_SHARED_OPTIONS,
    ("grpc.enable_http_proxy", 0),  # or a proxy variable would capture the traffic
    ("grpc.use_local_subchannel_pool", 1),  # so that a fresh channel inherits no backoff
    ("grpc.enable_retries", 0),
]


def split_address(address: str) -> tuple[str, int]:
    """Split HOST:PORT, where an IPv6 host stands in brackets."""
    host, _, port = address.rpartition(":")
    bare_ipv6 = ":" in host and not host.startswith("[")
    if not host or bare_ipv6 or "/" in host or not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise UsageError(f"{address!r} is not an address", "Write HOST:PORT, such as 127.0.0.1:50051.")
    return host, int(port)


def split_addresses(addresses: str) -> list[str]:
    """Split the addresses of a group of learners, which have commas between them."""
    return [address.strip() for address in addresses.split(",") if address.strip()] or [addresses]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _is_this_host(name: str) -> bool:
    try:
        return all(is_loopback(str(each[4][0])) for each in socket.getaddrinfo(name.strip("[]"), None))
    except (OSError, UnicodeError):
        return False


class Channel:
    """A connection to a learner, with the stubs of both its services.

    A stub that is made on a closed channel crashes the interpreter, so they are made here, before anyone can
    close it. A call on a closed one raises ValueError.
    """

    def __init__(self, channel: grpc.Channel) -> None:
        self.learner, self.admin = LearnerStub(channel), AdminStub(channel)
        self.close = channel.close


class Endpoint:
    """A learner, as a client reaches it. Unless `token` serves, it takes the learner's own."""

    def __init__(
        self, address: str, token: str | None, tls: ClientTls, role: tokens.Role = "simulator"
    ) -> None:
        self._host, self._port = split_address(address)
        self.address, self._role = address, role
        self._token = token
        self._refused: set[str | None] = {None}
        self._credentials = tls.credentials()
        name = [("grpc.ssl_target_name_override", tls.server_name)] if tls.server_name else []
        self._options = [*_CLIENT_OPTIONS, *name]

    @property
    def metadata(self) -> Metadata:
        # Call credentials would need TLS, so the token travels as plain metadata.
        return (("authorization", f"Bearer {self._token}"),) if self._token else ()

    def call(self, method: Callable[..., T], request: object, seconds: float | None) -> T:
        """Make a call with one answer, and if it is refused, again with the learner's own token."""
        while True:
            used = self._token
            try:
                return method(request, seconds, self.metadata)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAUTHENTICATED or not self._renew_token(used):
                    raise

    def _renew_token(self, refused: str | None) -> bool:
        """Look for a token that has not been refused yet, and return whether there is one."""
        if not (tokens.shared_folder() or _is_this_host(self._host)):
            return False
        self._refused.add(refused)
        token = tokens.token_left(self._role, self._port)
        if token in self._refused:
            token = tokens.token_in_container(self._role, self._port)
        self._token = token or self._token
        return token not in self._refused

    def open_channel(self, for_transfers: bool = False) -> Channel:
        """Open a fresh channel. An old one is slow to notice that the learner is back or has moved.

        One `for_transfers` outlasts a slow link, and needs a `KeepAlive` to notice a frozen learner soon.
        """
        target = f"dns:///{self.address}"
        options = [*self._options, *(_TRANSFER_TIMEOUTS if for_transfers else _SHORT_TIMEOUTS)]
        if self._credentials:
            return Channel(grpc.secure_channel(target, self._credentials, options))
        return Channel(grpc.insecure_channel(target, options))

    def explain(self, error: grpc.RpcError | None) -> str:
        """Say why a call did not get through, and what to do."""
        details = (error.details() or "").lower() if error else ""
        if error and error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return f"what answers at {self.address} is not a thrust-rl learner. Check --learner."
        remedy = "Start one, or check --learner."
        if re.search("resolution failed|errors resolving|lookup failed", details):
            remedy = "This host does not know that name. Check it, or give an IP address."
        elif re.search("ssl|tls|handshake|certificate|verification|peer name", details):
            remedy = "TLS failed. Check that the learner uses it, and the --tls options."
        elif re.search("socket closed|reset by peer|end of tcp|broken pipe", details):
            remedy = "It hung up. If it uses TLS, check the --tls options."
        return f"cannot reach a learner at {self.address}. {remedy}"
