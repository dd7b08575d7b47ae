"""Noticing that a policy has stopped exploring."""

import logging

from thrust_rl_core.config import EntropyGuardConfig
from thrust_rl_core.errors import EntropyCollapse

logger = logging.getLogger(__name__)


class EntropyGuard:
    def __init__(self, config: EntropyGuardConfig, algo: str = "a2c") -> None:
        self._config, self._algo = config, algo
        self.low_updates = 0
        self._warned = False

    def observe(self, entropy: float) -> EntropyCollapse | None:
        """Note an update's entropy. On a collapse, warn once or return the error to stop with."""
        config = self._config
        self.low_updates = self.low_updates + 1 if entropy < config.threshold else 0
        if self.low_updates < config.patience:
            return None
        message = (
            f"entropy collapse: the policy's entropy was below {config.threshold:g} for {self.low_updates} "
            f"updates in a row. Unless the task is solved, lower --lr or raise {self._algo}.entropy_coef."
        )
        if config.response == "stop":
            return EntropyCollapse(message)
        if not self._warned:
            logger.warning(message)
            self._warned = True
        return None
