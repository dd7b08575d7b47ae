"""Noticing a frozen or cut-off learner while a transfer fills the connection to it."""

import threading
import time
from collections.abc import Callable

import grpc

from thrust_rl_core.transport.channels import Endpoint
from thrust_rl_core.v1.learner_pb2 import KeepAliveRequest

INTERVAL_SECONDS = 2.0
SILENT_SECONDS = 7.0


class KeepAlive:
    """Calls the learner on a second connection, and ends the transfer when both connections have failed.

    The calls have no deadline. They fail through gRPC's pings, which a busy interpreter does not delay.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        end_transfer: Callable[[], object],
        request: Callable[[], KeepAliveRequest] = KeepAliveRequest,
    ) -> None:
        self.finished: str | None = None  # the reason, once the learner has said that the run is over
        self._endpoint, self._end_transfer, self._request = endpoint, end_transfer, request
        self._channel, self._progress_at = endpoint.open_channel(), time.monotonic()
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="thrust-rl-keepalive", daemon=True).start()

    def note_progress(self) -> None:
        """Note that a message of the transfer has come."""
        self._progress_at = time.monotonic()

    def close(self) -> None:
        self._closed.set()
        self._channel.close()

    def _run(self) -> None:
        call = self._channel.learner.KeepAlive
        while not self._closed.is_set():
            try:
                self.finished = call(self._request(), None, self._endpoint.metadata).finished.reason or None
            except grpc.RpcError as error:
                # Any other error is an answer, such as that of a learner which lacks this call.
                unanswered = error.code() == grpc.StatusCode.UNAVAILABLE
                if unanswered and time.monotonic() - self._progress_at > SILENT_SECONDS:
                    self._end_transfer()
            except ValueError:  # the channel was closed just now
                return
            self._closed.wait(INTERVAL_SECONDS)
