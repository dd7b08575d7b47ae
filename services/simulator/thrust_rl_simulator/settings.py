"""The settings of a simulator process."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

from thrust_rl_core.environment import EnvironmentSpec

LAST_STEP_SECONDS = 6.0  # that a step in progress gets at a stop, beyond twice the longest so far
DRAIN_SECONDS = 3.0  # that its steps then get to arrive


@dataclass(frozen=True)
class Settings:
    """The keys of the config that a simulator uses. A child process gets these, and loads no config."""

    learner: str
    env: str | None
    env_args: dict[str, Any]
    wrappers: list[dict[str, Any]]
    hook: str | None
    first_port: int
    envs: int | None
    inference: str | None
    accept_env_args: bool
    connect_timeout: float
    reconnect_timeout: float
    delivery_interval: float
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
    token: str | None = field(default=None, repr=False)  # that of the learner in the same command

    @property
    def stop_seconds(self) -> float:
        """How long a process may take to send its steps and close its environment, beyond a measured step."""
        return LAST_STEP_SECONDS + DRAIN_SECONDS + self.close_timeout

    @property
    def environment(self) -> EnvironmentSpec | None:
        return EnvironmentSpec(self.env, self.env_args, self.wrappers) if self.env else None

    @property
    def code(self) -> list[str]:
        """The names of the user's code that a simulator may need."""
        return [name for name in (self.env, self.hook, *(each["name"] for each in self.wrappers)) if name]

    @classmethod
    def of(cls, config: Any) -> "Settings":
        return cls(**config.model_dump(include={each.name for each in fields(cls)}))

    def beside_learner(self, address: str, token: str | None) -> "Settings":
        """Adapt these for the simulators of `train`, which need no TLS, and wait for as long as it lives."""
        unused = {each.name: None for each in fields(self) if each.name.startswith("tls_")}
        changes: dict[str, Any] = {"learner": address, "alive_file": None, "accept_env_args": True, **unused}
        changes |= {"connect_timeout": math.inf, "reconnect_timeout": math.inf, "token": token}
        return replace(self, **changes)
