"""The stream of a simulator whose actions the learner chooses."""

from collections.abc import Callable, Sequence

from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_core.v1.experience_pb2 import Action, TimeStep
from thrust_rl_simulator.client.stream import LearnerStream, Outgoing


class ActionStream(LearnerStream):
    """Sends one request for actions at a time, and again after a reconnect until it is answered."""

    _request: pb.SimulatorMessage | None = None
    _actions: Sequence[Action] = ()
    _asked = 0

    def wait_for_welcome(self) -> pb.Welcome | None:
        """Return None if the run is finished."""
        with self._changed:
            return self.welcome if self._wait_for(lambda: self.welcome) else None

    def ask(self, steps: Sequence[TimeStep], busy_seconds: float) -> None:
        with self._changed:
            self._asked += 1
            request = pb.ActionRequest(sequence=self._asked, steps=steps, busy_seconds=busy_seconds)
            self._request = pb.SimulatorMessage(action_request=request)
            if self._outgoing:
                self._outgoing.put(self._request)

    def wait_for_actions(self, is_busy: Callable[[], bool]) -> Sequence[Action] | None:
        """Return the answer to the last request, or None if it `is_busy` otherwise or the run is finished."""
        with self._changed:
            goes_on = self._wait_for(lambda: self._request is None or is_busy())
            return self._actions if goes_on and self._request is None else None

    def _on_actions(self, reply: pb.ActionReply) -> None:
        with self._changed:
            if self._request and reply.sequence == self._asked:
                self._request, self._actions = None, reply.actions
                self._changed.notify_all()

    def _send_again(self, outgoing: Outgoing) -> None:
        super()._send_again(outgoing)
        if self._request:
            outgoing.put(self._request)
