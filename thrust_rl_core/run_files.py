"""Where things are in a run directory, and reading them without a learner."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from thrust_rl_core import DEFAULT_POLICY, archive
from thrust_rl_core.errors import FormatError, NotFoundError
from thrust_rl_core.snapshot import Snapshot

RECORD = "run.json"
CONFIG = "config.json"
METRICS = "metrics.jsonl"
BEST = "best.policy"
LOCK = "lock"
CHECKPOINTS = "checkpoints"
SNAPSHOT_TENSOR = f"{DEFAULT_POLICY}/snapshot"


@dataclass(frozen=True)
class RunRecord:
    """What must outlast both a crash and the loading of an older checkpoint."""

    run_id: str
    seed: int
    format: int = 1
    generation: int = 0
    next_version: int = 0  # no snapshot has had this version, or a later one
    next_seed: int = 0  # the same, for the index of a simulator's seed
    resume_from: list[str] = field(default_factory=list)  # checkpoints, the last saved or loaded first
    automatic: list[str] = field(default_factory=list)  # those that may be removed, newest first
    best: dict[str, Any] | None = None  # the version and the score of the best policy
    finished: dict[str, Any] | None = None  # the result, and the limits under which it was reached


def read_record(directory: Path) -> RunRecord:
    values = read_json(directory / RECORD)
    try:
        if values["format"] > RunRecord.format:
            raise FormatError(f"{directory} has format {values['format']}, which needs a newer thrust-rl.")
        return RunRecord(**{each.name: values[each.name] for each in fields(RunRecord)})
    except (KeyError, TypeError) as error:
        raise FormatError(
            f"{directory / RECORD} is damaged ({error!r}). Restore it, or start a new run."
        ) from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise FormatError(f"cannot read {path}: {error}. Restore it, or start a new run.") from error


def read_metrics(directory: Path) -> list[dict[str, Any]]:
    """Return the rows of a run's metrics, without one that a crash cut short."""
    path, rows = directory / METRICS, []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
    return rows


def read_snapshot(source: Path) -> Snapshot:
    """Read the policy in a run directory, a checkpoint or a snapshot file."""
    if source.is_dir():
        source = _latest_checkpoint(source)
    if not source.is_file():
        raise NotFoundError(f"there is no {source}. Name a run directory, a checkpoint or a pulled snapshot.")
    try:
        _, tensors = archive.peek(source, SNAPSHOT_TENSOR)
        return Snapshot.parse(tensors[SNAPSHOT_TENSOR].tobytes() if tensors else source.read_bytes())
    except (FormatError, OSError) as error:
        raise FormatError(f"cannot read {source}: {error}. Use another checkpoint or snapshot.") from error


def _latest_checkpoint(directory: Path) -> Path:
    if not (directory / RECORD).exists():
        raise NotFoundError(
            f"{directory} is not a run directory. Name one with a {RECORD}, such as those in runs/."
        )
    for name in read_record(directory).resume_from:
        if (directory / name).is_file():
            return directory / name
    raise NotFoundError(f"{directory} has no checkpoint yet. Make one with: thrust-rl save NAME")
