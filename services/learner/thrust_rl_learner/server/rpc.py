"""The error codes, call limits and polling that both gRPC services use."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import grpc

from thrust_rl_core.errors import NotFoundError, ThrustError, UsageError
from thrust_rl_core.limits import MAX_WATCHERS
from thrust_rl_core.transport.channels import FROM_LEARNER
from thrust_rl_core.v1.learner_pb2 import WatchRequest
from thrust_rl_learner.admission.policy_specs import named_policies
from thrust_rl_learner.messages.inbox import Stopping
from thrust_rl_learner.messages.view import PolicyView
from thrust_rl_learner.server.fleet.fleet import Fleet

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

MIN_WATCH_SECONDS = 0.01
_CODES = {
    UsageError: grpc.StatusCode.INVALID_ARGUMENT,
    NotFoundError: grpc.StatusCode.NOT_FOUND,
    Stopping: grpc.StatusCode.UNAVAILABLE,
    ThrustError: grpc.StatusCode.FAILED_PRECONDITION,
}


@asynccontextmanager
async def errors_as_status(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except ThrustError as error:
        codes = (code for kind, code in _CODES.items() if isinstance(error, kind))
        await context.abort(next(codes), str(error)[:1000], ((FROM_LEARNER, "1"),))


class CallLimit:
    """Bounds the open calls of one kind. gRPC's own bound is on all calls, and would lock the admin out."""

    def __init__(self, count: int, refusal: str) -> None:
        self._places, self._refusal = asyncio.Semaphore(count), refusal

    @asynccontextmanager
    async def taken(self, context: Context) -> AsyncIterator[None]:
        if self._places.locked():
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, self._refusal)
        async with self._places:
            yield


def watcher_limit() -> CallLimit:
    return CallLimit(MAX_WATCHERS, f"{MAX_WATCHERS} are watching already, which is the limit. Close one.")


async def new_versions(fleet: Fleet, request: WatchRequest) -> AsyncIterator[PolicyView]:
    """Yield a policy whenever it has a version that was not yielded before, until the learner stops."""
    interval = request.interval_seconds if request.interval_seconds > MIN_WATCH_SECONDS else MIN_WATCH_SECONDS
    seen: dict[str, int] = {}
    waited = interval
    while True:
        stopping, policies = fleet.stopping, fleet.view.policies
        if policies and (waited >= interval or stopping):
            for name in named_policies(list(policies), request.policy_id):
                if policies[name].snapshot.version != seen.get(name):
                    seen[name], waited = policies[name].snapshot.version, 0.0
                    yield policies[name]
        if stopping:
            return
        pause = min(interval, 0.1)
        await asyncio.sleep(pause)
        waited += pause
