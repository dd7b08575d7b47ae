"""The learner's hold on a run directory: its lock, its config and its durable record."""

import dataclasses
import errno
import hashlib
import json
import logging
import os
import platform
import re
import secrets
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock

from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.config.section import Scope
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.files import overwrite, remove_partial_files, replacing
from thrust_rl_core.run_files import RunRecord
from thrust_rl_core.user_code.digest import code_digest, was_edited
from thrust_rl_learner.storage import trust
from thrust_rl_learner.storage.migrations import as_first_named
from thrust_rl_learner.storage.resuming import refreshed_record, remaining_changes, resumed_config
from thrust_rl_learner.storage.run import VERSION_MARGIN, Run, limits_of

logger = logging.getLogger(__name__)


class RunDirectory(Run):
    """A `Run` that is kept in a locked directory. Opening one begins a new generation."""

    def __init__(self, config: Config, reads_code: bool = False, study_id: str = "") -> None:
        """Open or create the run. With `reads_code`, the environment's code on this host is digested."""
        self._path = choose_path(config).expanduser().resolve()
        self._lock_stat: os.stat_result | None = None  # while the run is open
        self._unchanged: RunRecord | None = None  # what to put back if a resume is refused
        try:
            self._created = not self.path.exists()
            self._take_lock()
        except filelock.Timeout:
            raise ThrustError(
                f"another learner is using {self.path}", "Stop it, or use another --run-dir."
            ) from None
        except OSError as error:
            raise ThrustError(
                f"cannot write to {self.path}: {error.strerror}", "Use another --run-dir."
            ) from error
        try:
            self._open(config, reads_code, study_id)
        except BaseException:
            self._lock.release()
            raise
        self._in_group = False
        self._lock_stat = (self.path / run_files.LOCK).stat()

    @property
    def path(self) -> Path:
        """The directory, which is begun anew if it is moved or removed while the run goes on."""
        if self._has_moved():
            with self._mutex:
                if self._has_moved():
                    self._begin_anew()
        return self._path

    def _take_lock(self) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._path / run_files.LOCK, thread_local=False)
        lock.acquire(blocking=False)
        self._lock = lock

    def _has_moved(self) -> bool:
        try:
            lock = self._path / run_files.LOCK
            return self._lock_stat is not None and not os.path.samestat(lock.stat(), self._lock_stat)
        except OSError as error:  # a disk that fails for a moment has moved nothing
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    def _begin_anew(self) -> None:
        old, self._lock_stat = self._path, None
        with suppress(ThrustError):
            if run_files.read_record(old).run_id != self.record.run_id:
                self._path = old.with_name(f"{old.name}-{self.record.run_id}")
        logger.warning("%s was moved or removed. The run goes on in %s.", old, self._path)
        with suppress(OSError, ThrustError):  # each later write will say what is wrong
            self._take_lock()
            self._lock_stat = (self._path / run_files.LOCK).stat()
            present = [each for each in self.record.resume_from if (self._path / each).exists()]
            self.change(resume_from=present)
            self.save_config()

    def _open(self, given: Config, reads_code: bool, study_id: str) -> None:
        exists = (self.path / run_files.RECORD).exists()
        stored = run_files.read_record(self.path) if exists else RunRecord(secrets.token_hex(6), 0)
        record = refreshed_record(self.path, stored) if exists else stored
        config, changed = given, False
        if record.resume_from:
            config, changed = resumed_config(given, self.path)
            self._unchanged = stored
            record = dataclasses.replace(record, env_changes=remaining_changes(record, config, self.path))
        elif not exists and (self.path / run_files.CONFIG).exists():
            raise UsageError(
                f"{self.path} has a {run_files.CONFIG} that is not a run's", "Use another --run-dir."
            )
        else:
            record = dataclasses.replace(record, seed=secrets.randbits(31))
        if config.seed is not None:
            record = dataclasses.replace(record, seed=config.seed)
        digest = code_digest(config.environment) if reads_code and config.environment else ""
        config = config.model_copy(update={"seed": record.seed})
        super().__init__(self.path, config, record, code_digest=digest, study_id=study_id)

        finished = record.finished
        if finished:
            never_began = finished["result"]["reason"] == "time" and not finished["result"]["env_steps"]
            edited = was_edited(finished.get("code_digest", ""), self.code_digest)
            if given.reopen or changed or edited or never_began or finished["limits"] != limits_of(config):
                finished = None
        remove_partial_files(self.path)  # first, since they may be what fills the disk
        self.change(generation=record.generation + 1, finished=finished)
        if not record.resume_from:
            self.save_config()

    def describe(self) -> bytes:
        self._in_group = True
        return super().describe()

    def save_config(self) -> None:
        settings = self.config.model_dump(mode="json")
        self._write(run_files.CONFIG, settings)
        trust.sign(self.path, settings)
        self._unchanged = None
        self._note_versions()

    def close(self, failed: bool = False) -> None:
        """Give back the unused numbers and the lock. A new run that failed with nothing saved is removed."""
        used = max(self._next_versions.values(), default=self.first_version)
        with suppress(ThrustError):
            if self._unchanged:
                self._keep(self._unchanged, urgent=False)
            else:
                self.change(next_version=used + VERSION_MARGIN * self._in_group, next_seed=self._next_seed)
        self._lock_stat = None
        self._lock.release()
        has_saved = self.record.resume_from or (self.path / run_files.STEPS).exists()
        if failed and self._created and not (has_saved or self.abandoned):
            with suppress(OSError):
                for folder in (run_files.EVENTS, run_files.LOGS):
                    shutil.rmtree(self.path / folder, ignore_errors=True)
                for name in {*run_files.NAMES} - {run_files.CHECKPOINTS, run_files.BEST}:
                    (self.path / name).unlink(missing_ok=True)
                self.path.rmdir()

    def _note_versions(self) -> None:
        """Add an entry whenever the run goes on with other software."""
        path, now = self.path / run_files.VERSIONS, versions()
        with suppress(ThrustError, LookupError, TypeError):  # a damaged list is left as it is
            entries = run_files.read_json(path) if path.exists() else []
            if not entries or any(entries[-1][key] != value for key, value in now.items()):
                self._write(run_files.VERSIONS, [*entries, {"generation": self.record.generation} | now])

    def _keep(self, record: RunRecord, urgent: bool) -> None:
        self._write(run_files.RECORD, dataclasses.asdict(record), urgent)

    def _write(self, name: str, value: Any, urgent: bool = False) -> None:
        data = (json.dumps(value, indent=2) + "\n").encode()
        try:
            try:
                with replacing(self.path / name) as partial:
                    partial.write_bytes(data)
            except OSError as error:
                if not (urgent and error.errno in (errno.ENOSPC, errno.EDQUOT)):
                    raise
                overwrite(self.path / name, data)
        except OSError as error:
            raise ThrustError(
                f"cannot write {self.path / name}: {error.strerror}", "Check the disk."
            ) from error


def choose_path(config: Config) -> Path:
    if config.run_dir:
        return Path(config.run_dir)
    name = re.sub(r"[^\w.-]+", "-", (config.env or "run").rpartition(":")[2])
    if config.run_root:
        # Only the settings that were given count, so that a new default leaves the name alone.
        given = config.model_dump(mode="json", include=Config.scoped(Scope.TRAINING), exclude_unset=True)
        texts = (json.dumps(each, sort_keys=True).encode() for each in (as_first_named(given), given))
        paths = [Path(config.run_root, f"{name}-{hashlib.sha256(text).hexdigest()[:8]}") for text in texts]
        return next(filter(Path.exists, paths), paths[0])
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def versions() -> dict[str, Any]:
    packages: dict[str, str] = {}
    # The folders' names say all that is needed. Parsing every package's metadata takes 100 times as long.
    for place in sys.path:
        for folder in Path(place).glob("*-*.*-info"):  # as NAME-VERSION.dist-info or .egg-info
            name, version, *_ = folder.stem.split("-")
            packages.setdefault(name.lower().replace("_", "-"), version)
    system = f"{platform.system()} {platform.machine()}"
    return {"python": platform.python_version(), "system": system, "packages": dict(sorted(packages.items()))}
