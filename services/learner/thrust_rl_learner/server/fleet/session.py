"""One simulator, as the learner knows it."""

import logging
from dataclasses import dataclass

from thrust_rl_core.errors import printable
from thrust_rl_learner.admission.validation import DeliveryValidator
from thrust_rl_learner.server.fleet.acting import Acting
from thrust_rl_learner.server.fleet.outbox import Outbox

logger = logging.getLogger(__name__)

GRACE_SECONDS = 5.0


@dataclass(eq=False)
class SimulatorSession:
    """The state of one simulator process. It outlasts a stream, so that resent steps are recognised."""

    id: str
    host: str
    env: str
    seed: int
    validator: DeliveryValidator
    outbox: Outbox
    acting: Acting | None = None  # if the learner acts for it
    copies: int = 1
    sequence: int = 0
    env_steps: int = 0
    dropped_steps: int = 0
    refused_steps: int = 0
    busy_seconds: float = 0.0
    version: int = 0
    last_seen: float = 0.0  # on its stream
    last_keep_alive: float = 0.0
    sends_heartbeats: bool = False  # or calls KeepAlive, while it has nothing to deliver
    is_uploading: bool = False  # whether a delivery was long on its way at its last KeepAlive
    is_silent: bool = False  # whether it is connected, but frozen or cut off
    last_error: str = ""
    difference: str | None = None  # between its environment and the run's
    can_evaluate: bool = False
    is_evaluating: bool = False
    step_seconds: float = 0.0  # the longest that it has stepped between two messages
    can_hand_over: bool = False
    handed_over: bool = False
    said_goodbye: bool = False

    @property
    def last_alive(self) -> float:
        return max(self.last_seen, self.last_keep_alive)

    @property
    def patience(self) -> float:
        """How long it may take to end its step and answer."""
        return GRACE_SECONDS + 2 * self.step_seconds

    def note_error(self, message: str, known: bool = False) -> None:
        """Keep the latest error. Log the first, unless it is `known` because `train` has done so."""
        is_first, self.last_error = not self.last_error, printable(message)
        if is_first and not known:
            logger.warning("%s: %s", self, self.last_error)

    def link_busy(self, now: float) -> float:
        """Return the share of recent time that it has waited for a slow transfer, in either direction."""
        return 1.0 if self.is_uploading else self.outbox.pacing.busy_share(now)

    def __str__(self) -> str:
        return f"simulator {self.id} on {self.host}" if self.host else f"simulator {self.id}"
