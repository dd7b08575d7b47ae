"""The collection of the steps that simulators still hold when the learner stops."""

import logging
from collections.abc import Iterable

from thrust_rl_learner.server.fleet.session import SimulatorSession

logger = logging.getLogger(__name__)

UPLOAD_SECONDS = 60.0


class Handover:
    def __init__(self, sessions: Iterable[SimulatorSession], step_timeout: float, now: float) -> None:
        """Ask these simulators for their steps. One whose step is not measured yet gets `step_timeout`."""
        self._began_at, self._awaited, self._step_timeout = now, set(sessions), step_timeout
        for session in self._awaited:
            session.outbox.ask_for_steps()

    def is_complete(self, now: float) -> bool:
        """Return whether every simulator has answered, gone, or run out of time."""
        for session in list(self._awaited):
            is_unmeasured = session.sends_heartbeats and not session.step_seconds
            allowed = session.patience + UPLOAD_SECONDS * session.is_uploading
            allowed += self._step_timeout * is_unmeasured
            if (session.handed_over and not session.is_evaluating) or session.outbox.closed:
                self._awaited.remove(session)
            elif session.is_silent or now - self._began_at > allowed:
                self._awaited.remove(session)
                logger.warning("%s did not hand over its last steps in time.", session)
        return not self._awaited
