"""What both services need."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import grpc

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.errors import NotFoundError, ThrustError, UsageError, printable
from thrust_rl_core.limits import MAX_WATCHERS
from thrust_rl_core.v1.learner_pb2 import WatchRequest
from thrust_rl_learner.fleet import Fleet
from thrust_rl_learner.inbox import Stopping
from thrust_rl_learner.view import View

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

MIN_WATCH_SECONDS = 0.01
_CODES = {
    UsageError: grpc.StatusCode.INVALID_ARGUMENT,
    NotFoundError: grpc.StatusCode.NOT_FOUND,
    Stopping: grpc.StatusCode.UNAVAILABLE,
}


@asynccontextmanager
async def errors_as_status(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except ThrustError as error:
        await context.abort(_CODES.get(type(error), grpc.StatusCode.FAILED_PRECONDITION), str(error)[:1000])


class Seats:
    """Bounds the open calls of one kind. gRPC's own bound is on all calls, and would lock the admin out."""

    def __init__(self, count: int, refusal: str) -> None:
        self._free, self._refusal = count, refusal

    @asynccontextmanager
    async def taken(self, context: Context) -> AsyncIterator[None]:
        if not self._free:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, self._refusal)
        self._free -= 1
        try:
            yield
        finally:
            self._free += 1


def watcher_seats() -> Seats:
    return Seats(MAX_WATCHERS, f"{MAX_WATCHERS} are watching already, which is the limit. Close one.")


def check_policy(policy_id: str) -> None:
    if policy_id not in ("", DEFAULT_POLICY):
        raise NotFoundError(
            f'there is no policy {printable(policy_id, 64)}. This run has only "{DEFAULT_POLICY}".'
        )


async def new_versions(fleet: Fleet, request: WatchRequest) -> AsyncIterator[View]:
    """Yield the view whenever it has a version that was not yielded before, until the learner stops."""
    check_policy(request.policy_id)
    interval = request.interval_seconds if request.interval_seconds > MIN_WATCH_SECONDS else MIN_WATCH_SECONDS
    seen, waited = None, interval
    while True:
        stopping, view = fleet.stopping, fleet.view
        if view.snapshot is not seen and (waited >= interval or stopping):
            seen, waited = view.snapshot, 0.0
            yield view
        if stopping:
            return
        pause = min(interval, 0.1)
        await asyncio.sleep(pause)
        waited += pause
