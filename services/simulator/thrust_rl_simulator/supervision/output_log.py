"""The file that takes what one simulator's environment prints."""

import logging
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

logger = logging.getLogger(__name__)

MAX_BYTES, KEPT_BYTES = 1 << 24, 1 << 20
QUOTED_BYTES, QUOTED_LINES = 2000, 10


@cache
def _announce(folder: Path) -> None:
    logger.info("what the environment prints goes to %s", folder)


class OutputLog:
    """A file of bounded size that outlasts a simulator's processes. An empty one is removed at the end."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        with suppress(OSError):  # on a full disk, the output goes to the terminal
            path.parent.mkdir(exist_ok=True)
            self._file = path.open("a+b", buffering=0)
        self._start = self._size()  # of the present process's output

    def begin(self) -> BinaryIO | None:
        """Return the file for a new process."""
        self._start = self._size()
        return self._file

    def tend(self) -> None:
        """Say where the output is once there is any, and drop all but the end of a long one."""
        if self._size() > self._start:
            _announce(self._path.parent)
        if self._file and self._size() > MAX_BYTES:
            with suppress(OSError):
                kept, self._start = self._end(KEPT_BYTES), 0
                self._file.truncate(0)
                self._file.write(kept)

    def quote(self) -> str:
        """Return the last lines that the present process has printed, under a heading."""
        lines = self._end(min(QUOTED_BYTES, self._size() - self._start)).decode(errors="replace").splitlines()
        quoted = "".join(f"  {line}\n" for line in lines[-QUOTED_LINES:])
        return quoted and f"The environment's last output:\n{quoted}"

    def close(self) -> None:
        if self._file:
            is_empty = not self._size()
            self._file.close()
            with suppress(OSError):
                if is_empty:
                    self._path.unlink()
                    self._path.parent.rmdir()

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size if self._file else 0

    def _end(self, size: int) -> bytes:
        if not self._file or size <= 0:
            return b""
        self._file.seek(-size, os.SEEK_END)
        return self._file.read(size)
