"""TLS credentials from PEM files, checked before gRPC gets them, since it would not say what is wrong."""

import os
import ssl
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import grpc

from thrust_rl_core.errors import UsageError


@dataclass(frozen=True)
class ClientTls:
    """How a client checks the learner, and proves itself. With nothing set, there is no TLS."""

    ca: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    server_name: str | None = None

    @classmethod
    def of(cls, settings: Any) -> "ClientTls":
        """Take the `tls_` attributes of a config."""
        return cls(*(getattr(settings, f"tls_{field.name}") for field in fields(cls)))

    @classmethod
    def from_variables(cls) -> "ClientTls":
        return cls(*(os.environ.get(f"THRUST_RL_TLS_{field.name.upper()}") or None for field in fields(cls)))

    def credentials(self) -> grpc.ChannelCredentials | None:
        if self == ClientTls():
            return None
        if not self.ca:
            raise UsageError("TLS needs --tls-ca: the learner's certificate, or that of whoever signed it.")
        pair = _key_pair(self.client_cert, self.client_key, "--tls-client-cert", "--tls-client-key")
        return grpc.ssl_channel_credentials(_authority(self.ca), *(pair or ()))


def server_credentials(
    cert: str | None, key: str | None, client_ca: str | None
) -> grpc.ServerCredentials | None:
    pair = _key_pair(cert, key, "--tls-cert", "--tls-key")
    if pair is None:
        if client_ca:
            raise UsageError("--tls-client-ca needs TLS itself", "Give --tls-cert and --tls-key too.")
        return None
    authority = _authority(client_ca) if client_ca else None
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(client_ca))


def _key_pair(cert: str | None, key: str | None, cert_flag: str, key_flag: str) -> tuple[bytes, bytes] | None:
    if not (cert or key):
        return None
    if not (cert and key):
        raise UsageError(f"{cert_flag} and {key_flag} go together", "Give both.")
    pair = _read(key), _read(cert)
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(Path(cert).expanduser(), Path(key).expanduser(), "")
    except ssl.SSLError as error:
        raise UsageError(f"{cert} and {key} are not a PEM certificate and its unencrypted key.") from error
    return pair


def _authority(path: str) -> bytes:
    data = _read(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(Path(path).expanduser())
    except ssl.SSLError as error:
        raise UsageError(f"{path} holds no PEM certificate", "Check the path.") from error
    return data


def _read(path: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
        raise UsageError(problem, "Check the path and its permissions.") from error
