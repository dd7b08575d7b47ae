"""What a simulator is told by whoever starts it."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any


@dataclass(frozen=True)
class Settings:
    """The keys of the config that a simulator uses. A child process gets these, and loads no config."""

    learner: str
    env: str | None
    env_args: dict[str, Any]
    envs: int | None
    accept_env_args: bool
    connect_timeout: float
    reconnect_timeout: float
    build_timeout: float
    reset_timeout: float
    step_timeout: float
    close_timeout: float
    max_failures: int
    rebuild_every: int | None
    alive_file: str | None
    tls_ca: str | None
    tls_client_cert: str | None
    tls_client_key: str | None
    tls_server_name: str | None

    @property
    def stop_seconds(self) -> float:
        """How long a process may take to stop: for its last steps to arrive, and its environment to close."""
        return 3.0 + self.close_timeout

    @classmethod
    def of(cls, config: Any) -> "Settings":
        return cls(**{each.name: getattr(config, each.name) for each in fields(cls)})

    def beside_learner(self, address: str) -> "Settings":
        """Adapt these for the simulators of `train`, which need no TLS, and wait for as long as it lives."""
        unused = {each.name: None for each in fields(self) if each.name.startswith("tls_")}
        changes: dict[str, Any] = {"learner": address, "alive_file": None, **unused}
        changes |= {"connect_timeout": math.inf, "reconnect_timeout": math.inf}
        return replace(self, **changes)
