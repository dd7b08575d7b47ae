"""Reaching the learner, however long it takes to come up or come back."""

import logging
import random
import threading
import time
from contextlib import suppress

import grpc

from thrust_rl_core.errors import ThrustError, UsageError, printable
from thrust_rl_core.transport.channels import Channel, Endpoint, split_addresses
from thrust_rl_core.transport.liveness import LivenessFile
from thrust_rl_core.transport.tls import ClientTls
from thrust_rl_core.transport.tokens import SIMULATOR_TOKEN, read_token
from thrust_rl_core.v1.learner_pb2 import DescribeRequest, RunDescription
from thrust_rl_simulator.settings import Settings

logger = logging.getLogger(__name__)

ATTEMPT_SECONDS = 5.0
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0
_FINAL: dict[grpc.StatusCode, type[ThrustError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: ThrustError,
    grpc.StatusCode.FAILED_PRECONDITION: UsageError,
    grpc.StatusCode.UNAUTHENTICATED: ThrustError,
    grpc.StatusCode.PERMISSION_DENIED: ThrustError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: ThrustError,
}


class Connector:
    """Connects to the learner, with backoff, and gives up after the configured time."""

    def __init__(self, settings: Settings) -> None:
        token, tls = settings.token or read_token(SIMULATOR_TOKEN), ClientTls.of(settings)
        self._endpoints = [Endpoint(address, token, tls) for address in split_addresses(settings.learner)]
        self.endpoint, self._generation = self._endpoints[0], 0
        self.alive = LivenessFile(settings.alive_file)
        self._settings = settings
        self._timeout = settings.connect_timeout
        self._failing_since: float | None = None
        self._pause, self._jitter = 0.0, random.Random()  # the global generator is the environment's
        self._has_warned = False
        self._connected = False
        self._served: RunDescription | None = None

    def connect(self, abandon: threading.Event | None = None) -> tuple[Channel, RunDescription]:
        """Return a fresh channel on which a learner has answered, and its answer."""
        abandon = abandon or threading.Event()
        while not abandon.wait(self._pause * self._jitter.uniform(0.5, 1)):
            self._pause = min(max(2 * self._pause, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            try:
                channel, run = self._reach()
            except grpc.RpcError as error:
                self.failed(error)
                continue
            if not self._is_for_others(run):
                self._served = run
                return channel, run
            channel.close()
            self._note_failure("the learner has begun a run of another environment. Restart with its --env.")
        raise ThrustError("the simulator is stopping, so nobody waits for the learner any more")

    def succeeded(self, generation: int) -> None:
        """Note that the learner has let us in, so that the next failure starts afresh."""
        self._failing_since, self._pause, self._has_warned = None, 0.0, False
        self._timeout, self._connected, self._generation = self._settings.reconnect_timeout, True, generation

    def _reach(self) -> tuple[Channel, RunDescription]:
        """Try our own learner, and then the others of its group."""
        if self._served is None and len(self._endpoints) > 1:
            self._take_turn()
        try:
            return _describe(self.endpoint)
        except grpc.RpcError:
            for other in (each for each in self._endpoints if each is not self.endpoint):
                with suppress(grpc.RpcError):
                    channel, run = _describe(other)
                    # Within a generation, only our own learner would recognise what we send again.
                    is_same_run = self._served and run.run_id == self._served.run_id
                    if not is_same_run or run.generation > self._generation:
                        self.endpoint = other
                        return channel, run
                    channel.close()
            raise

    def _take_turn(self) -> None:
        """Let the first learner that answers spread the simulators over the group."""
        for endpoint in self._endpoints:
            with suppress(grpc.RpcError):
                channel, run = _describe(endpoint, wants_turn=True)
                channel.close()
                self.endpoint = self._endpoints[run.turn % len(self._endpoints)]
                return

    def failed(self, error: grpc.RpcError | None) -> None:
        """Note that a call has ended, and raise if trying again is of no use."""
        if error is not None and error.code() == grpc.StatusCode.UNIMPLEMENTED:
            raise ThrustError(self.endpoint.explain(error))
        if error is not None and (kind := _FINAL.get(error.code())):
            raise kind(f"the learner refused this simulator: {printable(error.details() or '', 1000)}")
        was_connected = self._connected and self._failing_since is None
        lost = f"lost the learner at {self.endpoint.address}."
        self._note_failure(lost if was_connected else self.endpoint.explain(error))

    def _is_for_others(self, run: RunDescription) -> bool:
        """Whether joining would fix a new run's spaces with an environment left over from the last."""
        served = self._served
        is_new = served is not None and run.run_id != served.run_id and run.HasField("environment")
        return bool(self._settings.env and served and is_new and run.environment != served.environment)

    def _note_failure(self, complaint: str) -> None:
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        if now - self._failing_since >= self._timeout:
            raise ThrustError(f"{complaint} Gave up after {self._timeout:g} s.")
        if not self._has_warned:
            logger.warning("%s Trying for up to %g s.", complaint, self._timeout)
        self._has_warned = True


def _describe(endpoint: Endpoint, wants_turn: bool = False) -> tuple[Channel, RunDescription]:
    channel = endpoint.open_channel(for_transfers=True)
    try:
        request = DescribeRequest(wants_turn=wants_turn)
        return channel, endpoint.call(channel.learner.Describe, request, ATTEMPT_SECONDS)
    except grpc.RpcError:
        channel.close()
        raise
