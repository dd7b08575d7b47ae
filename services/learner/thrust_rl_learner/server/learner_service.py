"""The `Learner` service."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator

import grpc

from thrust_rl_core import PROTOCOL_VERSION
from thrust_rl_core.errors import FormatError, NotFoundError, ThrustError, UsageError, printable
from thrust_rl_core.policy_mapping import agents_of
from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_core.v1.learner_pb2_grpc import LearnerServicer
from thrust_rl_core.v1.policy_pb2 import PolicySnapshot, PolicyUpdate
from thrust_rl_learner.admission.policy_specs import named_policies
from thrust_rl_learner.messages.inbox import Stopping
from thrust_rl_learner.server.fleet.fleet import Fleet
from thrust_rl_learner.server.fleet.outbox import Outbox
from thrust_rl_learner.server.fleet.session import SimulatorSession
from thrust_rl_learner.server.rpc import CallLimit, Context, errors_as_status, new_versions, watcher_limit
from thrust_rl_learner.storage.run import Run

logger = logging.getLogger(__name__)

JOIN_SECONDS = 30.0
OVERFULL_PAUSE_SECONDS = 0.02


class LearnerService(LearnerServicer):
    def __init__(self, run: Run, fleet: Fleet) -> None:
        self._run, self._fleet = run, fleet
        most = run.config.max_simulators
        self._streams = CallLimit(most, f"{most} are connected already. Raise the learner's max_simulators.")
        self._watchers = watcher_limit()
        self._turns = itertools.count()

    async def Describe(self, request: pb.DescribeRequest, context: Context) -> pb.RunDescription:
        named = self._fleet.environment
        return pb.RunDescription(
            protocol_version=PROTOCOL_VERSION,
            run_id=self._run.record.run_id,
            environment=named.wire_fields() if named else None,
            finished=self._fleet.finished,
            generation=self._run.record.generation,
            turn=next(self._turns) if request.wants_turn else 0,
            wants_state=self._run.config.has_central_critic,
            critic_keys=self._run.config.critic_view.keys,
            inference=self._run.config.inference or "simulator",
            study_id=self._run.study_id,
        )

    async def Stream(self, request_iterator: AsyncIterator[pb.SimulatorMessage], context: Context) -> None:
        async with self._streams.taken(context):
            await self._serve(context)

    async def KeepAlive(self, request: pb.KeepAliveRequest, context: Context) -> pb.KeepAliveReply:
        self._fleet.keep_alive(request)
        return pb.KeepAliveReply(finished=self._fleet.finished)

    async def GetSnapshot(
        self, request: pb.SnapshotRequest, context: Context
    ) -> AsyncIterator[PolicySnapshot]:
        async with errors_as_status(context):
            histories = self._fleet.histories
            names = named_policies(list(histories), request.policy_id)
            if not names:
                raise NotFoundError("there is no policy until a simulator has joined", "Start one first.")
            if len(names) > 1:
                raise UsageError("there are several policies", f"Pick one with --policy: {', '.join(names)}.")
            snapshot = histories[names[0]].get(request.version if request.HasField("version") else None)
        for piece in snapshot.pieces():
            yield piece

    async def WatchUpdates(self, request: pb.WatchRequest, context: Context) -> AsyncIterator[PolicyUpdate]:
        async with self._watchers.taken(context), errors_as_status(context):
            async for policy in new_versions(self._fleet, request):
                name, version = policy.snapshot.policy_id, policy.snapshot.version
                yield PolicyUpdate(
                    agent_id=agents_of(name, policy.snapshot.roles),
                    policy_id=name,
                    version=version,
                    model_path=f"snapshots/{name}/{version}",
                    stats=policy.stats(),
                )

    async def _serve(self, context: Context) -> None:
        session = await self._join(context)
        if session is None:
            await context.write(pb.LearnerMessage(finished=self._fleet.finished))
            return
        outbox = session.outbox
        reader = asyncio.create_task(self._read(context, session, outbox))
        try:
            async for message in outbox.messages():
                await context.write(message)
        except (grpc.aio.InternalError, grpc.aio.UsageError, asyncio.InvalidStateError):
            return  # the simulator has gone
        finally:
            self._fleet.leave(session, outbox)
            reader.cancel()
        if reader.done() and (problem := reader.result()):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)

    async def _join(self, context: Context) -> SimulatorSession | None:
        """Admit the simulator, or end the call with the reason why not. None means the run is finished."""
        try:
            first = await asyncio.wait_for(context.read(), JOIN_SECONDS)
        except TimeoutError:
            await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "no Join came")
        if not isinstance(first, pb.SimulatorMessage) or not first.HasField("join"):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a stream must begin with a Join")
        try:
            return None if self._fleet.finished else await self._fleet.join(first.join)
        except Stopping as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        except ThrustError as error:
            name, host = printable(first.join.simulator_id, 64), printable(first.join.host, 80)
            self._fleet.note_refused(name, host, error)
            malformed = isinstance(error, FormatError)
            code = grpc.StatusCode.INVALID_ARGUMENT if malformed else grpc.StatusCode.FAILED_PRECONDITION
            await context.abort(code, str(error)[:1000])

    async def _read(self, context: Context, session: SimulatorSession, outbox: Outbox) -> str | None:
        """Hand the simulator's messages to the fleet, and return what was wrong if one broke the protocol."""
        try:
            while isinstance(message := await context.read(), pb.SimulatorMessage) and not outbox.closed:
                self._fleet.handle(session, message)
                while self._fleet.overfull:
                    await asyncio.sleep(OVERFULL_PAUSE_SECONDS)
        except FormatError as error:
            return str(error)
        except Exception as error:
            logger.debug("cannot read from %s", session, exc_info=True)
            return f"a message could not be read: {printable(str(error))}"
        finally:
            outbox.close()
        return None
