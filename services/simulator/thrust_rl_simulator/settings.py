"""What a simulator is told by whoever starts it."""

from dataclasses import dataclass, field
from typing import Any

from thrust_rl_core import DEFAULT_ADDRESS


@dataclass(frozen=True)
class Settings:
    """The keys of the config that a simulator uses. A child process gets these, and loads no config."""

    learner: str = DEFAULT_ADDRESS
    env: str | None = None
    env_args: dict[str, Any] = field(default_factory=dict)
    envs: int | None = None
    accept_env_args: bool = False
    connect_timeout: float = 60.0
    reconnect_timeout: float = 600.0
    alive_file: str | None = None
    tls_ca: str | None = None
    tls_client_cert: str | None = None
    tls_client_key: str | None = None
    tls_server_name: str | None = None
