"""Where tokens are kept: in variables, or in the files that a learner leaves for its own account."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Literal

from thrust_rl_core.errors import UsageError
from thrust_rl_core.files import state_folder

SIMULATOR_TOKEN = "THRUST_RL_TOKEN"
ADMIN_TOKEN = "THRUST_RL_ADMIN_TOKEN"
TOKEN_FOLDER = "THRUST_RL_TOKEN_FOLDER"
DOCKER_SECONDS = 10.0

Role = Literal["simulator", "admin"]


def read_token(variable: str) -> str | None:
    """Return the token in an environment variable, or in the file that its `_FILE` twin names."""
    token = os.environ.get(variable, "")
    if not token and (path := os.environ.get(f"{variable}_FILE")):
        try:
            token = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            problem = f"cannot read {variable}_FILE, {path}: {error.strerror}"
            raise UsageError(problem, "Check the path.") from error
        if not token.strip():
            raise UsageError(f"{variable}_FILE names an empty file, {path}", "Put the token in it.")
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{variable} must be one line of ASCII", "Make one with: openssl rand -hex 32")
    return token or None


def shared_folder() -> str | None:
    """Return the folder through which a learner hands its tokens to other hosts, if there is one."""
    return os.environ.get(TOKEN_FOLDER) or None


def token_file(role: Role, port: int) -> Path:
    """Return where the learner on a port of this host leaves a role's token."""
    folder = shared_folder() or state_folder() / "tokens" / socket.gethostname()  # hosts may share a home
    return Path(folder, role, str(port))


def token_left(role: Role, port: int) -> str | None:
    with suppress(OSError, ValueError, RuntimeError):  # the last is that of an account with no home
        return token_file(role, port).read_text(encoding="ascii")
    return None


def token_in_container(role: Role, port: int) -> str | None:
    """Return the token of a learner that Compose has published on a port, if this account may use Docker."""

    def docker(*arguments: str) -> str:
        run = subprocess.run(["docker", *arguments], capture_output=True, timeout=DOCKER_SECONDS, check=True)
        return run.stdout.decode("ascii")

    with suppress(OSError, ValueError, subprocess.SubprocessError):
        learners = docker("ps", "--filter=label=thrust-rl.learner", "--format={{.ID}} {{.Ports}}")
        for line in learners.splitlines():
            if f":{port}->50051/tcp" in line:
                return docker("exec", line.split()[0], "cat", f"/tokens/{role}/50051")
    return None
