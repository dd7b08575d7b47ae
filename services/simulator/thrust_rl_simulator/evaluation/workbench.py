"""One copy of an environment, on which tasks are carried out. `pool` is the other side."""

import base64
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import ArgumentError, EnvironmentFailure, ThrustError
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_simulator.envs.factory import Env, EnvironmentFactory, close
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog

T = TypeVar("T")
Task = Callable[["Workbench"], T]


class Workbench:
    """Holds one copy at a time, since an environment may need a licence or a port."""

    def __init__(self, settings: Settings, watchdog: Watchdog, renders: bool = False) -> None:
        assert settings.environment
        self.settings, self.watchdog, self.spec = settings, watchdog, settings.environment
        self.kept: dict[str, Any] = {}  # whatever tasks have made, and can use again
        self.factory: EnvironmentFactory | None = None
        self._env, self._is_bare, self._renders = None, False, renders

    def env(self, is_bare: bool = False) -> Env:
        """Return the copy, which is built if need be. For `is_bare`, see `EnvironmentFactory`."""
        is_bare &= bool(self.spec.wrappers)
        if self._env is None or is_bare != self._is_bare:
            self.close()
            self.watchdog.enter(Phase.BUILD)
            self._env, self._is_bare = self._build(is_bare), is_bare
            self.watchdog.enter(Phase.OURS)
        return self._env

    def carry_out(self, task: Task[T]) -> T | ThrustError:
        """Return the task's result or its failure. A copy that has failed is not used again."""
        try:
            return task(self)
        except ThrustError as error:
            if isinstance(error, EnvironmentFailure):
                self.carry_out(Workbench.close)
            return error
        finally:
            self.watchdog.enter(Phase.OURS)

    def close(self) -> None:
        env, factory, self._env, self.factory = self._env, self.factory, None, None
        if factory:
            self.watchdog.enter(Phase.CLOSE)
            with closing(factory), user_code(f"closing {self.spec.name}"):
                close(env)

    def _build(self, is_bare: bool) -> Env:
        def make(spec: EnvironmentSpec) -> Env:
            self.factory = EnvironmentFactory(spec, self.settings.first_port, is_bare)
            return self.factory.make()

        try:
            rendered = replace(self.spec, arguments=self.spec.arguments | {"render_mode": "rgb_array"})
            return make(rendered if self._renders else self.spec)
        except ArgumentError:
            if not self._renders:
                raise
            return make(self.spec)  # it may render without being told how


def serve(settings: Settings, watchdog: Watchdog, shared: Any) -> str:
    """In a child process, carry out the tasks that the parent sends down a private socket."""
    if sys.platform == "win32":
        channel = socket.fromshare(base64.b64decode(shared))
    else:
        channel = socket.socket(fileno=shared)
    channel.set_inheritable(False)
    with closing(Workbench(settings, watchdog)) as bench, Connection(channel.detach()) as parent:
        while True:
            try:
                task = parent.recv()
            except (EOFError, ConnectionError):
                return "finished"
            parent.send(bench.carry_out(task))
