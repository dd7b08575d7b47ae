"""The collection of the steps that simulators still hold when the learner stops."""

import logging
from collections.abc import Mapping

from thrust_rl_learner.server.fleet.session import SimulatorSession

logger = logging.getLogger(__name__)

GRACE_SECONDS = 5.0  # beyond two steps
LONGEST_SECONDS = 60.0  # which leaves time to save before a container is killed


class Handover:
    def __init__(self, step_seconds: Mapping[SimulatorSession, float], now: float) -> None:
        """Ask these simulators for their steps. Each is given with the time that one of its steps takes."""
        self._began_at, self._awaited = now, dict(step_seconds)
        for session in self._awaited:
            session.outbox.ask_for_steps()

    def is_complete(self, now: float) -> bool:
        """Return whether every simulator has answered, gone, or run out of time."""
        for session, step_seconds in list(self._awaited.items()):
            allowed = LONGEST_SECONDS if session.is_uploading else GRACE_SECONDS + 2 * step_seconds
            if session.handed_over or session.outbox.closed:
                del self._awaited[session]
            elif now - self._began_at > min(allowed, LONGEST_SECONDS):
                del self._awaited[session]
                logger.warning("%s did not hand over its last steps in time.", session)
        return not self._awaited
