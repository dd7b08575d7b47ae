"""A run's settings, record and numbers, as every learner of a group holds them."""

import dataclasses
import json
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.config import Config
from thrust_rl_core.config.section import Scope
from thrust_rl_core.errors import ThrustError
from thrust_rl_core.run_files import RunRecord

# Numbers are reserved in blocks, so that only one in a block waits for the disk.
VERSION_BLOCK = 100_000
SEED_BLOCK = 1000
# The other learners of a group may be an update ahead of the one that writes the record.
VERSION_MARGIN = 2
MAX_RANKS = 4096


class Run:
    """A run's settings and record, held in memory alone. Its methods may be called from any thread."""

    def __init__(
        self,
        path: Path,
        config: Config,
        record: RunRecord,
        rank: int = 0,
        code_digest: str = "",
        study_id: str = "",
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._path, self.config, self.record = path, config, record
        self.code_digest = code_digest  # of the environment, where `train` has read its code on this host
        self.study_id = study_id  # if the run is a trial of `tune`
        self.clock = clock  # by which all its rules of time go
        self.abandoned = False
        self.first_version = record.next_version
        self._mutex = threading.RLock()
        self._next_versions: dict[str, int] = {}
        self._next_seed = record.next_seed
        # The record covers the leader's seeds alone. The others' differ by generation and rank.
        self._seed_offset = record.generation * MAX_RANKS + rank if rank else 0

    @classmethod
    def following(cls, description: bytes, given: Config, rank: int, study_id: str = "") -> "Run":
        """Take what the leader's `describe` gave. Settings such as the address stay this learner's own."""
        values = json.loads(description)
        own = (given.model_fields_set | Config.scoped(Scope.COMMAND)) - Config.scoped(Scope.GROUP)
        config = Config.model_validate(values["config"] | given.model_dump(mode="json", include=own))
        record = RunRecord(**values["record"])
        return cls(Path(values["path"]), config, record, rank, values["code_digest"], study_id)

    @property
    def path(self) -> Path:
        return self._path

    def describe(self) -> bytes:
        self._reserve(self.first_version)
        record = dataclasses.asdict(self.record) | {"next_version": self.first_version}
        config = self.config.model_dump(mode="json", exclude_unset=True)
        values = {"path": str(self.path), "config": config, "record": record, "code_digest": self.code_digest}
        return json.dumps(values).encode()

    def change(self, *, urgent: bool = False, **changes: Any) -> None:
        """Make a change to the record durable, or fail and leave it as it was.

        Training cannot go on without an `urgent` one, so that must get through on a full disk too.
        """
        with self._mutex:
            self.check_not_abandoned()
            record = dataclasses.replace(self.record, **changes)
            self._keep(record, urgent)
            self.record = record

    def take_version(self, policy: str = DEFAULT_POLICY) -> int:
        """Return a version above all that this policy has ever had."""
        version = self._next_versions.get(policy, self.first_version)
        self._reserve(version)
        self._next_versions[policy] = version + 1
        return version

    def take_seed(self) -> int:
        """Return a seed that no other simulator of this run gets."""
        with self._mutex:
            if self._next_seed >= self.record.next_seed:
                self.change(urgent=True, next_seed=self._next_seed + SEED_BLOCK)
            self._next_seed += 1
            run_part = np.random.SeedSequence(self.record.seed, spawn_key=(1,)).generate_state(1)
            return (int(run_part[0]) + self._seed_offset) % 2**32 << 32 | self._next_seed

    def mark_finished(self, result: Mapping[str, Any]) -> None:
        limits = limits_of(self.config)
        self.change(finished={"result": dict(result), "limits": limits, "code_digest": self.code_digest})

    def abandon(self) -> None:
        """Give up the save in progress, and all later ones."""
        self.abandoned = True

    def check_not_abandoned(self) -> None:
        if self.abandoned:
            raise ThrustError("the save was abandoned.")

    def save_config(self) -> None:
        """Record the settings. A resumed run does so only once they have proved to fit."""

    def close(self, failed: bool = False) -> None:
        """Let go of the run."""

    def _keep(self, record: RunRecord, urgent: bool) -> None:
        """Make a record durable."""

    def _reserve(self, version: int) -> None:
        if version + VERSION_MARGIN >= self.record.next_version:
            self.change(urgent=True, next_version=version + VERSION_BLOCK)


def limits_of(config: Config) -> dict[str, Any]:
    greedy = {"greedy_target": True} if config.evaluation.decides_target else {}  # older records lack the key
    return {name: getattr(config, name) for name in sorted(Config.scoped(Scope.LIMIT))} | greedy
