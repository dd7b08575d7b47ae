"""The learner's hold on a run directory: its lock, its config and its durable record."""

import dataclasses
import errno
import hashlib
import json
import logging
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock

from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.config.loading import merged, validated
from thrust_rl_core.config.schema import TRAINING_SETTINGS, WHEN_ABSENT
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.files import overwrite, remove_partial_files, replacing
from thrust_rl_core.run_files import RunRecord
from thrust_rl_learner.run import VERSION_MARGIN, Run, limits_of
from thrust_rl_learner.versions import versions

logger = logging.getLogger(__name__)


class RunDirectory(Run):
    """Opening one opens a generation."""

    def __init__(self, config: Config) -> None:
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
        self._in_group = False

    def _open(self, given: Config) -> None:
        exists = (self.path / run_files.RECORD).exists()
        record = run_files.read_record(self.path) if exists else RunRecord(secrets.token_hex(6), 0)
        config, changed = given, False
        if record.resume_from:
            config, changed = _resumed(given, run_files.read_json(self.path / run_files.CONFIG), self.path)
        elif not exists and (self.path / run_files.CONFIG).exists():
            raise UsageError(
                f"{self.path} has a {run_files.CONFIG} that is not a run's. Use another --run-dir."
            )
        else:
            record = dataclasses.replace(record, seed=secrets.randbits(31))
        if config.seed is not None:
            record = dataclasses.replace(record, seed=config.seed)
        super().__init__(self.path, config.model_copy(update={"seed": record.seed}), record)

        finished = record.finished
        if finished:
            never_began = finished["result"]["reason"] == "time" and not finished["result"]["env_steps"]
            if given.reopen or changed or never_began or finished["limits"] != limits_of(config):
                finished = None
        remove_partial_files(self.path)  # first, since they may be what fills the disk
        self.change(generation=record.generation + 1, finished=finished)
        if not record.resume_from:
            self.save_config()

    def describe(self) -> bytes:
        self._in_group = True
        return super().describe()

    def save_config(self) -> None:
        self._write(run_files.CONFIG, self.config.model_dump(mode="json"))
        self._note_versions()

    def close(self, failed: bool = False) -> None:
        """Give back the unused numbers and the lock. A new run that failed with nothing saved is removed."""
        used = max(self._next_versions.values(), default=self.first_version)
        with suppress(ThrustError):
            self.change(next_version=used + VERSION_MARGIN * self._in_group, next_seed=self._next_seed)
        self._lock.release()
        if failed and self._created and not self.record.resume_from:
            with suppress(OSError):
                for name in (
                    run_files.RECORD,
                    run_files.CONFIG,
                    run_files.VERSIONS,
                    run_files.METRICS,
                    run_files.LOCK,
                ):
                    (self.path / name).unlink(missing_ok=True)
                shutil.rmtree(self.path / run_files.EVENTS, ignore_errors=True)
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
    # The run cannot have used an algorithm that its config has no section for.
    stored = merged({**WHEN_ABSENT, "ppo": given.ppo.model_dump(mode="json")}, stored)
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
