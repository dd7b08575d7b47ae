"""An index, a port and a folder that no other copy on this host has.

They are held by file locks, which the system gives back however a process ends.
"""

import itertools
import json
import os
import re
import shutil
import socket
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from thrust_rl_core.errors import ThrustError

DEFAULT_FIRST_PORT = 20_000
_PLACEHOLDER = re.compile(r"\{(\{(?:index|port|workdir)\}|index|port|workdir)\}")


class Placeholders(ExitStack):
    """The `{index}`, `{port}` and `{workdir}` of one copy. Each is reserved when it is first used."""

    def __init__(self, first_port: int) -> None:
        super().__init__()
        self._first_port = first_port

    @staticmethod
    def is_needed_for(arguments: Any) -> bool:
        return _PLACEHOLDER.search(json.dumps(arguments)) is not None

    def expand(self, value: Any) -> Any:
        """Fill the placeholders in. One alone keeps its type, and doubled braces keep one as text."""
        if isinstance(value, dict):
            return {key: self.expand(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.expand(each) for each in value]
        if not isinstance(value, str):
            return value
        if whole := _PLACEHOLDER.fullmatch(value):
            return self._value(whole[1])
        return _PLACEHOLDER.sub(lambda found: str(self._value(found[1])), value)

    @cached_property
    def index(self) -> int:
        return next(index for index in itertools.count() if self._take(f"index-{index}"))

    @cached_property
    def port(self) -> int:
        for port in range(self._first_port, 65536):
            if _is_free(port) and self._take(f"port-{port}"):
                return port
        raise ThrustError(f"no port from {self._first_port} on is free", "Lower first_port.")

    @cached_property
    def workdir(self) -> str:
        """A folder that starts empty, and is left as it is until another copy gets this index."""
        path = _root() / f"copy-{self.index}"
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(exist_ok=True)
        return str(path)

    def _value(self, name: str) -> Any:
        return name if name.startswith("{") else getattr(self, name)

    def _take(self, name: str) -> bool:
        import filelock  # only here, since most simulators start without it

        lock = filelock.FileLock(_root() / f"{name}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        self.callback(lock.release)
        return True


def _root() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else 0  # where there is none, each user has a folder already
    root = Path(tempfile.gettempdir(), f"thrust-rl-copies-{user}")
    try:
        root.mkdir(0o700, exist_ok=True)
        if root.lstat().st_uid != user:
            raise PermissionError(0, "it belongs to another user")
    except OSError as error:
        raise ThrustError(f"cannot use {root}: {error.strerror}", "Set TMPDIR to another folder.") from error
    return root


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
