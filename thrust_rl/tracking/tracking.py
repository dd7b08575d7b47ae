"""Feeding each tracker from a thread of its own, so that none can slow or stop training."""

import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from thrust_rl.tracking.trackers import TRACKERS
from thrust_rl_core.config import Config
from thrust_rl_core.errors import printable
from thrust_rl_core.run_files import numbers_of

logger = logging.getLogger(__name__)

SEND_SECONDS = 1.0
CLOSE_SECONDS = 30.0
MOST_WAITING_ROWS = 10_000


class Tracking:
    """Sends a run's settings, metrics and best policy to the trackers that `track` names."""

    def __init__(self, config: Config, run_id: str, directory: Path) -> None:
        self._config, self._run_id, self._directory = config, run_id, directory
        self._rows: dict[str, deque[dict[str, float]]] = {
            name: deque(maxlen=MOST_WAITING_ROWS) for name in config.track
        }
        self._closing = threading.Event()
        self._ending: tuple[Path | None, bool] = (None, False)
        self._threads = [threading.Thread(None, self._feed, name, [name], daemon=True) for name in self._rows]
        for thread in self._threads:
            thread.start()

    def log(self, row: Mapping[str, Any]) -> None:
        for rows in self._rows.values():
            rows.append(numbers_of(row))

    def close(self, best_policy: Path, failed: bool) -> None:
        self._ending = (best_policy if best_policy.exists() else None, failed)
        self._closing.set()
        deadline = time.monotonic() + CLOSE_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                logger.warning("%s does not answer, and may lack the end of this run.", thread.name)

    def _feed(self, name: str) -> None:
        try:
            tracker = TRACKERS[name](self._config, self._run_id, self._directory)
        except ModuleNotFoundError as error:
            logger.warning("cannot log to %s: %s. Install the extra thrust-rl[%s].", name, error, name)
            return
        except Exception as error:
            _warn(name, error)
            return
        rows, has_warned, is_last = self._rows[name], False, False
        while not is_last:
            is_last = self._closing.wait(SEND_SECONDS)
            try:
                while rows:
                    tracker.log(rows.popleft())
                if is_last:
                    tracker.finish(*self._ending)
            except Exception as error:
                if not has_warned:
                    _warn(name, error)
                has_warned = True


def _warn(name: str, error: Exception) -> None:
    logger.warning("cannot log to %s: %s. The run directory has everything.", name, printable(str(error)))
