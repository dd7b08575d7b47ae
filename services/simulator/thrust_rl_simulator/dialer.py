"""Reaching the learner, however long it takes to come up or come back."""

import logging
import random
import threading
import time

import grpc

from thrust_rl_core.channels import SIMULATOR_TOKEN, open_channel, read_token, token_metadata
from thrust_rl_core.errors import ThrustError, UsageError, printable
from thrust_rl_core.v1.learner_pb2 import DescribeRequest, RunDescription
from thrust_rl_core.v1.learner_pb2_grpc import LearnerStub
from thrust_rl_simulator.settings import Settings

logger = logging.getLogger(__name__)

ATTEMPT_SECONDS = 3.0
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0
_FINAL: dict[grpc.StatusCode, type[ThrustError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: ThrustError,
    grpc.StatusCode.FAILED_PRECONDITION: UsageError,
    grpc.StatusCode.UNAUTHENTICATED: ThrustError,
    grpc.StatusCode.PERMISSION_DENIED: ThrustError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: ThrustError,
}


class Abandoned(Exception):
    """The simulator is stopping, so nobody waits for the learner any more."""


class Dialer:
    def __init__(self, settings: Settings) -> None:
        self.address = settings.learner
        self.metadata = token_metadata(read_token(SIMULATOR_TOKEN))
        self._settings = settings
        self._patience = settings.connect_timeout
        self._failing_since: float | None = None
        self._pause = 0.0
        self._said_so = False

    def dial(self, abandon: threading.Event | None = None) -> tuple[grpc.Channel, RunDescription]:
        """Return a fresh channel on which the learner has answered, and its answer."""
        abandon = abandon or threading.Event()
        while not abandon.wait(self._pause * random.uniform(0.5, 1)):
            self._pause = min(max(2 * self._pause, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            channel = open_channel(self.address)
            try:
                request = DescribeRequest()
                return channel, LearnerStub(channel).Describe(request, ATTEMPT_SECONDS, self.metadata)
            except grpc.RpcError as error:
                channel.close()
                self.failed(error)
        raise Abandoned

    def succeeded(self) -> None:
        """Note that the learner has let us in, so that the next failure starts afresh."""
        self._failing_since, self._pause, self._said_so = None, 0.0, False
        self._patience = self._settings.reconnect_timeout

    def failed(self, error: grpc.RpcError | None) -> None:
        """Note that a call has ended, and raise if trying again is of no use."""
        if error is not None and error.code() == grpc.StatusCode.UNIMPLEMENTED:
            raise ThrustError(f"what answers at {self.address} is not a thrust-rl learner. Check --learner.")
        if error is not None and (kind := _FINAL.get(error.code())):
            raise kind(f"the learner refused this simulator: {printable(error.details() or '', 1000)}")
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        if now - self._failing_since >= self._patience:
            raise ThrustError(
                f"cannot reach a learner at {self.address}, after trying for {self._patience:g} s. "
                "Start one with `thrust-rl learner`, or check --learner."
            )
        if not self._said_so:
            self._said_so = True
            logger.warning(
                "cannot reach a learner at %s. Trying for up to %g s.", self.address, self._patience
            )
