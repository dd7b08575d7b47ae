"""A file whose age tells a container's probe that we are at work. It needs no port, token or Python."""

import math
import time
from contextlib import suppress
from pathlib import Path

INTERVAL_SECONDS = 1.0


class LivenessFile:
    def __init__(self, path: str | None) -> None:
        self._path = Path(path) if path else None
        self._touched_at = -math.inf

    def touch(self) -> None:
        if self._path and time.monotonic() - self._touched_at >= INTERVAL_SECONDS:
            self._touched_at = time.monotonic()
            with suppress(OSError):  # the probe will tell
                self._path.touch()
