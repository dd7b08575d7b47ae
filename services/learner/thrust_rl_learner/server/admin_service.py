"""The `Admin` service."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.limits import MAX_WAITING_CONTROLS, check_learning_rate
from thrust_rl_core.v1 import admin_pb2 as pb
from thrust_rl_core.v1.admin_pb2_grpc import AdminServicer
from thrust_rl_core.v1.learner_pb2 import WatchRequest
from thrust_rl_core.v1.policy_pb2 import TrainingStats
from thrust_rl_learner.messages.inbox import Inbox, Stopping
from thrust_rl_learner.messages.view import View, ViewFeed
from thrust_rl_learner.server.fleet.fleet import Fleet
from thrust_rl_learner.server.rpc import CallLimit, Context, errors_as_status, new_versions, watcher_limit
from thrust_rl_learner.server.status import StatusReporter

T = TypeVar("T")


class AdminService(AdminServicer):
    def __init__(
        self, inbox: Inbox, feed: ViewFeed, fleet: Fleet, reporter: StatusReporter, ended: Future[Any]
    ) -> None:
        self._inbox = inbox
        self._feed = feed
        self._fleet = fleet
        self._reporter = reporter
        self._ended = ended
        self._watchers = watcher_limit()
        self._controllers = CallLimit(MAX_WAITING_CONTROLS, "too many controls are waiting. Try again later.")

    async def Control(self, request: pb.ControlMessage, context: Context) -> pb.ControlReply:
        async with self._controllers.taken(context), errors_as_status(context):
            message, path, view = await self.apply(request)
        named = view.policies.get(request.policy_id)
        return pb.ControlReply(
            message=message,
            path=str(path or ""),
            policy_version=named.snapshot.version if named else view.version,
            updates=named.updates if named else view.totals.updates,
            generation=view.generation.number if view.generation else 0,
        )

    async def GetStatus(self, request: pb.StatusRequest, context: Context) -> pb.Status:
        return self._reporter.status(request.with_curve)

    async def WatchStats(self, request: WatchRequest, context: Context) -> AsyncIterator[TrainingStats]:
        async with self._watchers.taken(context), errors_as_status(context):
            async for policy in new_versions(self._fleet, request):
                if stats := policy.stats():
                    yield stats

    async def apply(self, request: pb.ControlMessage) -> tuple[str, Path | None, View]:
        """Carry out a control. Return a message, any checkpoint's path, and the view after it."""
        kind, rate = request.WhichOneof("kind"), request.set_learning_rate.rate
        if kind is None:
            raise UsageError("the control is empty, or newer than this learner", "Set one of its kinds.")
        if kind == "set_learning_rate":
            check_learning_rate(rate)
        if kind == "set_environment":
            self._check_all_accept_changes()
        done = self._inbox.control(request)
        if kind == "shutdown":
            with suppress(Stopping):  # it is on its way there already
                await _result(done)
            await _result(self._ended)
            saved = self._feed.latest.last_checkpoint
            return f"shut down, and saved {saved}" if saved else "shut down", saved, self._feed.latest
        try:
            result = await asyncio.wrap_future(done)
            if result.trial:
                await _result(result.trial)
        except asyncio.CancelledError:  # a call that has failed must not take effect later
            if kind == "set_environment":
                self._inbox.call_off(request.set_environment.arguments_json)
            raise
        path = await _result(result.saving) if result.saving else result.loaded
        messages = {
            "set_environment": "each copy has the new arguments from its next episode on",
            "pause": "paused",
            "resume": "resumed",
            "set_learning_rate": f"the learning rate is now {rate:g}",
            "save_checkpoint": f"saved {path}",
            "load_checkpoint": f"loaded {path}" + (f", but {result.warning}" if result.warning else ""),
        }
        return (f"{request.policy_id}: " if request.policy_id else "") + messages[kind], path, result.view

    def _check_all_accept_changes(self) -> None:
        simulators = self._reporter.status().simulators
        if unwilling := [f"{each.id} on {each.host}" for each in simulators if not each.accepts_changes]:
            problem = f"these simulators take no arguments from the learner: {', '.join(unwilling[:5])}"
            raise ThrustError(problem, "Start them with --accept-env-args.")
        if self._fleet.size != 0 and not any(each.can_evaluate for each in simulators):
            raise ThrustError("no simulator is there to try the arguments", "Start one first.")


async def _result(future: Future[T]) -> T:
    """Wait for work that must go on even if the caller gives up."""
    return await asyncio.shield(asyncio.wrap_future(future))
