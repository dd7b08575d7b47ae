"""One simulator, as the learner knows it."""

from dataclasses import dataclass

from thrust_rl_learner.intake import Intake
from thrust_rl_learner.outbox import Outbox


@dataclass(eq=False)
class Member:
    """One simulator process. It outlasts its stream, so that what it sends again is recognised."""

    id: str
    host: str
    env: str
    seed: int
    intake: Intake
    outbox: Outbox
    copies: int = 1
    sequence: int = 0
    env_steps: int = 0
    segments: int = 0
    dropped_steps: int = 0
    refused_steps: int = 0
    busy_seconds: float = 0.0
    version: int = 0
    last_seen: float = 0.0
    last_error: str = ""
    difference: str | None = None  # between its environment and the run's
    can_evaluate: bool = False
    said_goodbye: bool = False

    def __str__(self) -> str:
        return f"simulator {self.id} on {self.host}" if self.host else f"simulator {self.id}"
