"""The `Admin` service."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from thrust_rl_core.errors import UsageError
from thrust_rl_core.limits import MAX_WAITING_CONTROLS, check_learning_rate
from thrust_rl_core.v1 import admin_pb2 as pb
from thrust_rl_core.v1.admin_pb2_grpc import AdminServicer
from thrust_rl_core.v1.learner_pb2 import WatchRequest
from thrust_rl_core.v1.policy_pb2 import TrainingStats
from thrust_rl_learner.fleet import Fleet
from thrust_rl_learner.servicers.common import (
    Context,
    Seats,
    check_policy,
    errors_as_status,
    new_versions,
    watcher_seats,
)
from thrust_rl_learner.status import StatusReporter
from thrust_rl_learner.trainer import Trainer

T = TypeVar("T")


class AdminService(AdminServicer):
    def __init__(self, trainer: Trainer, fleet: Fleet, reporter: StatusReporter, ended: Future[Any]) -> None:
        self._trainer, self._fleet, self._reporter, self._ended = trainer, fleet, reporter, ended
        self._watchers = watcher_seats()
        self._controllers = Seats(MAX_WAITING_CONTROLS, "too many controls are waiting. Try again later.")

    async def Control(self, request: pb.ControlMessage, context: Context) -> pb.ControlReply:
        async with self._controllers.taken(context), errors_as_status(context):
            check_policy(request.policy_id)
            message, path = await self._apply(request)
        view = self._fleet.view
        return pb.ControlReply(
            message=message,
            path=str(path or ""),
            policy_version=view.version,
            updates=view.totals.updates,
            generation=view.generation.number if view.generation else 0,
        )

    async def GetStatus(self, request: pb.StatusRequest, context: Context) -> pb.Status:
        return self._reporter.status()

    async def WatchStats(self, request: WatchRequest, context: Context) -> AsyncIterator[TrainingStats]:
        async with self._watchers.taken(context), errors_as_status(context):
            async for view in new_versions(self._fleet, request):
                if stats := view.stats():
                    yield stats

    async def _apply(self, request: pb.ControlMessage) -> tuple[str, Path | None]:
        trainer = self._trainer
        match request.WhichOneof("kind"):
            case "pause":
                await self._between_updates(lambda: trainer.set_paused(True))
                return "paused", None
            case "resume":
                await self._between_updates(lambda: trainer.set_paused(False))
                return "resumed", None
            case "set_learning_rate":
                rate = check_learning_rate(request.set_learning_rate.rate)
                await self._between_updates(lambda: trainer.set_learning_rate(rate))
                return f"the learning rate is now {rate:g}", None
            case "save_checkpoint":
                path = await _result(
                    await self._between_updates(lambda: trainer.save(request.save_checkpoint.path))
                )
                return f"saved {path}", path
            case "load_checkpoint":
                path = await self._between_updates(lambda: trainer.load(request.load_checkpoint.path))
                return f"loaded {path}", path
            case "shutdown":
                trainer.inbox.call(lambda: trainer.stop("shutdown"))
                await _result(self._ended)
                saved = trainer.last_checkpoint
                return f"shut down, and saved {saved}" if saved else "shut down", saved
        raise UsageError("the control is empty, or newer than this learner. Set one of its kinds.")

    async def _between_updates(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._trainer.inbox.call(function))


async def _result(future: Future[T]) -> T:
    """Wait for work that must go on even if the caller gives up."""
    return await asyncio.shield(asyncio.wrap_future(future))
