"""Writing a file so that a crash leaves either the old one or the new one."""

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from thrust_rl_core.errors import ThrustError

_PREFIX = ".thrust-rl-partial-"
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a path to write to, and move it durably over `path` if the block succeeds."""
    # A folder, because a library may write through temporary files of its own.
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=path.parent) as folder:
        partial = Path(folder, "file")
        partial.touch()
        mode = 0o600 if private else partial.stat().st_mode
        yield partial
        partial.chmod(mode)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _move(partial, path)
    with suppress(OSError):  # not every system can open a directory
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def _move(source: Path, target: Path) -> None:
    """Rename a file. Windows refuses while a virus scanner or a reader has it open, so try for a while."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def overwrite(path: Path, text: bytes) -> None:
    """Write a short text over an earlier one, in the room that the file has, as a full disk allows."""
    with path.open("rb+", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.write(b" " * (len(text) - size))  # first, so that a lack of room leaves the old text whole
        if file.tell() < len(text):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        file.seek(0)
        file.write(text.ljust(size))
        os.fsync(file.fileno())


def write_for_user(file: str | os.PathLike[str], data: bytes) -> Path:
    """Write a file that the user has named, with its folder, and return its full path."""
    path = Path(file).expanduser().resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(data)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ThrustError(f"cannot write {path}: {reason}", "Name another file.") from error
    return path


def remove_partial_files(directory: Path) -> None:
    """Remove what writers that were killed have left below `directory`."""
    for folder in list(directory.rglob(f"{_PREFIX}*")):
        shutil.rmtree(folder, ignore_errors=True)


def state_folder() -> Path:
    """Return the folder in which this account keeps its key and its learners' tokens."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "thrust-rl")
