"""The supervised way to play: tasks run in child processes, which are replaced if they crash or hang."""

import logging
import socket
import time
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import EnvironmentFailure, ThrustError, UsageError
from thrust_rl_simulator.evaluation.workbench import Task, Workbench
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.process import SimulatorProcess, packed
from thrust_rl_simulator.supervision.watchdog import Watchdog

T = TypeVar("T")

POLL_SECONDS = 0.05


class _Worker:
    def __init__(self, settings: Settings, is_lenient: bool) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = SimulatorProcess(settings, logging.WARNING, tasks=theirs, is_lenient=is_lenient)
        self.connection = Connection(ours.detach())

    def poll(self) -> list[Any]:
        """Return the outcome of its task, alone in a list, if there is one yet. Raise if it has died."""
        outcomes = []
        with suppress(EOFError, ConnectionError):
            outcomes = [self.connection.recv()] if self.connection.poll() else []
        if (ending := self.process.poll()) is not None and not outcomes:
            raise ending if isinstance(ending, ThrustError) else EnvironmentFailure("its process has ended.")
        return outcomes

    def close(self, deadline: float = 0.0) -> None:
        self.process.reap(deadline)
        self.connection.close()


class Pool(AbstractContextManager["Pool"]):
    """Carries out tasks on up to `size` copies of an environment.

    At a size of 0, or for an environment that cannot be handed over, they run here and unsupervised.
    """

    def __init__(
        self,
        settings: Settings,
        spec: EnvironmentSpec,
        size: int = 1,
        renders: bool = False,
        is_lenient: bool = False,
    ) -> None:
        self._settings = replace(
            settings, env=spec.name, env_args=spec.arguments, wrappers=spec.wrappers, hook=None
        )
        try:
            packed(self._settings.code)
        except UsageError:
            size = 0
        self._bench = None if size else Workbench(self._settings, Watchdog(), renders)
        self._size, self._is_lenient = size, is_lenient
        self._idle: list[_Worker] = []

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(self, task: Task[T]) -> T:
        """Return a task's result, or raise its failure."""
        ((_, outcome),) = self.outcomes([task])
        if isinstance(outcome, ThrustError):
            raise outcome
        return outcome

    def outcomes(self, tasks: Iterable[Task[T]]) -> Generator[tuple[int, T | ThrustError], None, None]:
        """Yield each task's place with its result or failure, as they end. None is begun early."""
        waiting, busy = enumerate(tasks), dict[_Worker, int]()
        if self._bench:
            yield from ((place, self._bench.carry_out(task)) for place, task in waiting)
            return
        try:
            while True:
                while len(busy) < self._size and (item := next(waiting, None)):
                    worker = self._idle.pop() if self._idle else _Worker(self._settings, self._is_lenient)
                    busy[worker] = item[0]
                    with suppress(ConnectionError):  # it has died, which `poll` will tell
                        worker.connection.send(item[1])
                if not busy:
                    return
                wait([each.connection for each in busy], POLL_SECONDS)
                for worker in list(busy):
                    try:
                        outcomes = worker.poll()
                    except ThrustError as error:
                        worker.close()
                        yield busy.pop(worker), error
                        continue
                    if outcomes:
                        self._idle.append(worker)
                        yield busy.pop(worker), outcomes[0]
        finally:
            self._stop(list(busy))

    def close(self) -> None:
        workers, self._idle = self._idle, []
        self._stop(workers)
        if self._bench:
            self._bench.close()

    def _stop(self, workers: list[_Worker]) -> None:
        for worker in workers:
            worker.process.ask_to_stop()
        deadline = time.monotonic() + self._settings.stop_seconds
        for worker in workers:
            worker.close(deadline)
