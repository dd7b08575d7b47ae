"""Feeding each tracker from a thread of its own, so that none can slow or stop training."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from thrust_rl.tracking.trackers import TRACKERS, Tracker
from thrust_rl_core.config import Config
from thrust_rl_core.errors import printable
from thrust_rl_core.run_files import ROLLED_BACK, numbers_of, read_metrics

logger = logging.getLogger(__name__)

SEND_SECONDS = 1.0
CLOSE_SECONDS = 30.0
MOST_WAITING_ROWS, MOST_EARLIER_ROWS = 10_000, 1000


class Tracking:
    """Sends a run's settings, metrics and best policy to the trackers that `track` names."""

    def __init__(self, config: Config, run_id: str, directory: Path) -> None:
        self._config, self._run_id, self._directory = config, run_id, directory
        self._rows: dict[str, deque[tuple[str, dict[str, float]]]] = {
            name: deque(maxlen=MOST_WAITING_ROWS) for name in config.track
        }
        self._branch, self._generation = self._present_branch(), None
        self._closing = threading.Event()
        self._ending: tuple[Path | None, bool] = (None, False)
        self._threads = [threading.Thread(None, self._feed, name, [name], daemon=True) for name in self._rows]
        for thread in self._threads:
            thread.start()

    def log(self, row: Mapping[str, Any]) -> None:
        if row.get("generation") != self._generation:
            self._branch, self._generation = self._present_branch(), row.get("generation")
        for rows in self._rows.values():
            rows.append((self._branch, numbers_of(row)))

    def close(self, best_policy: Path, failed: bool) -> None:
        self._ending = (best_policy if best_policy.exists() else None, failed)
        self._closing.set()
        deadline = time.monotonic() + CLOSE_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                logger.warning("%s does not answer, and may lack the end of this run.", thread.name)

    def _feed(self, name: str) -> None:
        branch, rows, has_warned, is_last = self._branch, self._rows[name], False, False

        def attempt(action: Callable[..., None], *arguments: Any) -> None:
            nonlocal has_warned
            try:
                action(*arguments)
            except Exception as error:
                if not has_warned:
                    _warn(name, error)
                has_warned = True

        tracker = self._open(name, branch)
        while tracker and not is_last:
            is_last = self._closing.wait(SEND_SECONDS)
            while tracker and rows:
                if rows[0][0] == branch:
                    attempt(tracker.log, rows.popleft()[1])
                else:
                    attempt(tracker.finish, None, False)
                    tracker = self._open(name, branch := rows[0][0])
                    began = rows[0][1]["time"]
                    earlier = [each for each in read_metrics(self._directory) if each["time"] < began]
                    thinned = earlier[:: -(1 + len(earlier) // MOST_EARLIER_ROWS)]
                    rows.extendleft((branch, numbers_of(each)) for each in thinned)
        if tracker:
            attempt(tracker.finish, *self._ending)

    def _open(self, name: str, branch: str) -> Tracker | None:
        try:
            return TRACKERS[name](self._config, self._run_id + branch, self._directory)
        except ModuleNotFoundError as error:
            logger.warning("cannot log to %s: %s. Install the extra thrust-rl[%s].", name, error, name)
        except Exception as error:
            _warn(name, error)
        return None

    def _present_branch(self) -> str:
        """Name the history since the run last went back. A tracker cannot forget rows, so each gets a run."""
        rolled_back = self._directory / ROLLED_BACK
        return f"-{rolled_back.stat().st_size}" if rolled_back.exists() else ""


def _warn(name: str, error: Exception) -> None:
    logger.warning("cannot log to %s: %s. The run directory has everything.", name, printable(str(error)))
