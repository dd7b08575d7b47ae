"""The learner's hold on a run directory: its lock, its config and its durable record."""

import dataclasses
import hashlib
import json
import logging
import re
import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.config.loading import merged, validated
from thrust_rl_core.config.schema import LIMITS, TRAINING_SETTINGS
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.files import remove_partial_files, replacing
from thrust_rl_core.run_files import RunRecord

logger = logging.getLogger(__name__)

# Numbers are reserved in blocks, so that only one in a block waits for the disk.
VERSION_BLOCK = 100_000
SEED_BLOCK = 1000


class RunDirectory:
    """Opening one opens a generation. Its methods may be called from any thread."""

    def __init__(self, config: Config) -> None:
        self._mutex = threading.RLock()
        self.path = _choose_path(config).expanduser().resolve()
        try:
            self._created = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(self.path / run_files.LOCK, thread_local=False)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise ThrustError(
                f"another learner is using {self.path}. Stop it, or use another --run-dir."
            ) from None
        except OSError as error:
            raise ThrustError(
                f"cannot write to {self.path}: {error.strerror}. Use another --run-dir."
            ) from error
        try:
            self._open(config)
        except BaseException:
            self._lock.release()
            raise

    def _open(self, given: Config) -> None:
        exists = (self.path / run_files.RECORD).exists()
        self.record = run_files.read_record(self.path) if exists else RunRecord(secrets.token_hex(6), 0)
        changed = False
        if self.record.resume_from:
            self.config, changed = _resumed(
                given, run_files.read_json(self.path / run_files.CONFIG), self.path
            )
        else:
            if not exists and (self.path / run_files.CONFIG).exists():
                raise UsageError(
                    f"{self.path} has a {run_files.CONFIG} that is not a run's. Use another --run-dir."
                )
            self.config = given
            self.record = dataclasses.replace(self.record, seed=secrets.randbits(31))
        if self.config.seed is not None:
            self.record = dataclasses.replace(self.record, seed=self.config.seed)
        self.config = self.config.model_copy(update={"seed": self.record.seed})

        finished = self.record.finished
        if finished:
            never_began = finished["result"]["reason"] == "time" and not finished["result"]["env_steps"]
            if given.reopen or changed or never_began or finished["limits"] != self._limits():
                finished = None
        remove_partial_files(self.path)  # first, since they may be what fills the disk
        self._next_version, self._next_seed = self.record.next_version, self.record.next_seed
        self.change(generation=self.record.generation + 1, finished=finished)
        if not self.record.resume_from:
            self.save_config()

    def change(self, **changes: Any) -> None:
        """Make a change to the record durable, or fail and leave it as it was."""
        with self._mutex:
            record = dataclasses.replace(self.record, **changes)
            self._write(run_files.RECORD, dataclasses.asdict(record))
            self.record = record

    def take_version(self) -> int:
        """Return a version above all that this run has ever used."""
        if self._next_version >= self.record.next_version:
            self.change(next_version=self._next_version + VERSION_BLOCK)
        self._next_version += 1
        return self._next_version - 1

    def take_seed(self) -> int:
        """Return a seed that no other simulator of this run gets."""
        with self._mutex:
            if self._next_seed >= self.record.next_seed:
                self.change(next_seed=self._next_seed + SEED_BLOCK)
            self._next_seed += 1
            run_part = np.random.SeedSequence(self.record.seed, spawn_key=(1,)).generate_state(1)
            return int(run_part[0]) << 32 | self._next_seed

    def mark_finished(self, result: Mapping[str, Any]) -> None:
        self.change(finished={"result": dict(result), "limits": self._limits()})

    def save_config(self) -> None:
        """Record the settings. A resumed run does so only once they have proved to fit its checkpoint."""
        self._write(run_files.CONFIG, self.config.model_dump(mode="json"))

    def close(self, failed: bool = False) -> None:
        """Give back the unused numbers and the lock. A new run that failed with nothing saved is removed."""
        with suppress(ThrustError):
            self.change(next_version=self._next_version, next_seed=self._next_seed)
        self._lock.release()
        if failed and self._created and not self.record.resume_from:
            with suppress(OSError):
                for name in (run_files.RECORD, run_files.CONFIG, run_files.METRICS, run_files.LOCK):
                    (self.path / name).unlink(missing_ok=True)
                self.path.rmdir()

    def _limits(self) -> dict[str, Any]:
        return {name: getattr(self.config, name) for name in LIMITS}

    def _write(self, name: str, value: Any) -> None:
        try:
            with replacing(self.path / name) as partial:
                partial.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise ThrustError(
                f"cannot write {self.path / name}: {error.strerror}. Check the disk."
            ) from error


def _choose_path(config: Config) -> Path:
    if config.run_dir:
        return Path(config.run_dir)
    name = re.sub(r"[^\w.-]+", "-", (config.env or "run").rpartition(":")[2])
    if config.run_root:
        # Only the settings that were given count, so that a new default leaves the name alone.
        given = config.model_dump(mode="json", include=set(TRAINING_SETTINGS), exclude_unset=True)
        digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
        return Path(config.run_root, f"{name}-{digest[:8]}")
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def _resumed(given: Config, stored: Mapping[str, Any], path: Path) -> tuple[Config, bool]:
    """Lay the given settings over the run's own, and return whether they differ.

    A setting that is not given keeps the run's value, so a new default never changes an old run.
    """
    before = validated({name: value for name, value in stored.items() if name in TRAINING_SETTINGS})
    old = before.model_dump(mode="json", include=set(TRAINING_SETTINGS))
    config = validated(merged(old, given.model_dump(mode="json", exclude_unset=True)))
    changes = list(_differences(old, config.model_dump(mode="json", include=set(TRAINING_SETTINGS))))
    listed = "; ".join(changes)
    if changes and not given.allow_changes:
        raise UsageError(
            f"the run in {path} has other settings: {listed}. "
            "Use another --run-dir for a new run, or --allow-changes to go on with these."
        )
    if changes:
        logger.warning("resuming with changed settings: %s", listed)
    return config, bool(changes)


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in new.items():
        was = old.get(name)
        if isinstance(value, Mapping) and isinstance(was, Mapping):
            yield from _differences(was, value, f"{prefix}{name}.")
        elif value != was:
            yield f"{prefix}{name} was {'unset' if was is None else was}, and is now {value}"
