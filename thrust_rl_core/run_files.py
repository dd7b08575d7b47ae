"""Where things are in a run directory, and reading them without a learner."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_core import archive
from thrust_rl_core.errors import FormatError, NotFoundError, UsageError, printable
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.policy_mapping import POLICY_ID

RECORD = "run.json"
CONFIG = "config.json"
METRICS = "metrics.jsonl"
ROLLED_BACK = "rolled-back.jsonl"
LINEAGE = "lineage.jsonl"
EVENTS = "tensorboard"
VERSIONS = "versions.json"
BEST = "best.policy"
EARLIER_TASKS = "earlier-tasks"
LOCK = "lock"
CHECKPOINTS = "checkpoints"
STEPS = "steps"
LOGS = "logs"
SIGNATURE = "signature"
NAMES = (RECORD, CONFIG, METRICS, ROLLED_BACK, EVENTS, VERSIONS, BEST, LOCK, CHECKPOINTS, LOGS, SIGNATURE)
SNAPSHOT_ENDING = "/snapshot"  # of the tensor that holds a policy's snapshot, after its id
_RESTORE = "Restore it, or start a new run."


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
    changes: list[dict[str, Any]] = field(default_factory=list)  # of the environment, oldest first
    env_changes: dict[str, Any] = field(default_factory=dict)  # the arguments that `set-env` has changed


def read_record(directory: Path) -> RunRecord:
    values = read_json(directory / RECORD)
    try:
        if values["format"] > RunRecord.format:
            raise FormatError(f"{directory} has format {values['format']}, which needs a newer thrust-rl.")
        values = {"changes": [], "env_changes": {}} | values
        return RunRecord(**{each.name: values[each.name] for each in fields(RunRecord)})
    except (KeyError, TypeError) as error:
        raise FormatError(f"{directory / RECORD} is damaged ({error!r})", _RESTORE) from error


def with_unlisted_checkpoints(directory: Path, record: RunRecord) -> RunRecord:
    """Add the run's checkpoints that a stale record lacks, as after a backup that copied it first."""
    files = [*directory.glob("*.ckpt"), *directory.glob(f"{CHECKPOINTS}/*.ckpt")]
    unlisted = {file.relative_to(directory).as_posix() for file in files} - set(record.resume_from)
    if not unlisted:
        return record
    versions: dict[str, int] = {}
    for name in (*record.resume_from, *sorted(unlisted)):
        with suppress(FormatError, OSError), archive.malformed_as_error():
            header, tensors = archive.peek(directory / name, SNAPSHOT_ENDING)
            # Another run's checkpoint may have been put here for `load`. One that names no run counts
            # only as a last resort.
            last_resort = header["config"].get("seed") == record.seed and versions.keys() <= unlisted
            if name not in unlisted or header.get("run_id", last_resort and record.run_id) == record.run_id:
                versions[name] = max(each.version for each in take_snapshots(tensors).values())
    newest = max((versions[name] for name in versions.keys() - unlisted), default=-1)
    newer = sorted((name for name in versions if versions[name] > newest), key=lambda name: -versions[name])
    automatic = [name for name in newer if name.startswith(f"{CHECKPOINTS}/version-")]
    return replace(
        record,
        resume_from=newer + record.resume_from,
        automatic=automatic + record.automatic,
        next_version=max([record.next_version, *(versions[name] + 1 for name in newer)]),
    )


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise FormatError(f"cannot read {path}: {error}", _RESTORE) from error


def read_metrics(directory: Path, name: str = METRICS) -> list[dict[str, Any]]:
    """Return the rows of a run's metrics or lineage, without any that is damaged, as by a crash."""
    path = directory / name
    return list(filter(None, map(parse_metrics_row, path.read_bytes().splitlines() if path.exists() else [])))


def without_rolled_back(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leave out the rows that a run has gone back on, by resuming from an earlier checkpoint."""
    kept: list[dict[str, Any]] = []
    for row in rows:
        while kept and kept[-1]["env_steps"] > row["env_steps"]:
            kept.pop()
        kept.append(row)
    return kept


def numbers_of(row: Mapping[str, Any]) -> dict[str, float]:
    return {name: each for name, each in row.items() if isinstance(each, int | float)}


def parse_metrics_row(line: bytes) -> dict[str, Any] | None:
    """Return a row, or None if it is damaged."""
    with suppress(ValueError):
        if isinstance(row := json.loads(line), dict) and isinstance(row.get("env_steps"), int):
            return row
    return None


def read_snapshots(source: Path) -> dict[str, Snapshot]:
    """Read the policies in a run directory, a checkpoint or a snapshot file."""
    source = file_of(source)
    try:
        _, tensors = archive.peek(source, SNAPSHOT_ENDING)
        return take_snapshots(tensors) if tensors else _by_id([Snapshot.parse(source.read_bytes())])
    except (FormatError, OSError) as error:
        raise FormatError(f"cannot read {source}: {error}", "Use another checkpoint or snapshot.") from error


def parse_snapshots(data: bytes) -> dict[str, Snapshot]:
    """Do as `read_snapshots` does, for a file's contents."""
    kind = archive.kind_of(data)
    if kind == "snapshot":
        return _by_id([Snapshot.parse(data)])
    return take_snapshots(archive.unpack(data, kind)[1])


def file_of(source: Path) -> Path:
    """Return a file that exists: the one named, or a run directory's latest checkpoint."""
    if source.is_dir():
        source = _latest_checkpoint(source)
    if not source.is_file():
        raise NotFoundError(
            f"there is no {source}", "Name a run directory, a checkpoint or a pulled snapshot."
        )
    return source


def snapshot_tensors(snapshots: Iterable[Snapshot]) -> archive.Tensors:
    return {each.policy_id + SNAPSHOT_ENDING: np.frombuffer(each.data, np.uint8) for each in snapshots}


def take_snapshots(tensors: archive.Tensors) -> dict[str, Snapshot]:
    """Remove what `snapshot_tensors` gave from among other tensors, and parse it."""
    names = [name for name in sorted(tensors) if re.fullmatch(POLICY_ID + SNAPSHOT_ENDING, name)]
    if not names:
        raise FormatError("it holds no policy")
    return _by_id(Snapshot.parse(tensors.pop(name).tobytes()) for name in names)


def policy_file(snapshots: Collection[Snapshot]) -> bytes:
    """Serialise a snapshot, or a bundle of several policies' snapshots."""
    if len(snapshots) == 1:
        return next(iter(snapshots)).data
    return archive.pack("bundle", {}, snapshot_tensors(snapshots))


def pick(snapshots: Mapping[str, Snapshot], policy: str | None) -> Snapshot:
    """Return the policy that is named, or else the only one."""
    if policy in snapshots or (policy is None and len(snapshots) == 1):
        return snapshots[policy or next(iter(snapshots))]
    problem = (
        "there are several policies" if policy is None else f"there is no policy {printable(policy, 64)}"
    )
    raise UsageError(problem, f"Pick one with --policy: {printable(', '.join(snapshots))}.")


def _by_id(snapshots: Iterable[Snapshot]) -> dict[str, Snapshot]:
    return {each.policy_id: each for each in snapshots}


def _latest_checkpoint(directory: Path) -> Path:
    if not (directory / RECORD).exists():
        raise NotFoundError(
            f"{directory} is not a run directory", f"Name one with a {RECORD}, such as those in runs/."
        )
    for name in with_unlisted_checkpoints(directory, read_record(directory)).resume_from:
        if (directory / name).is_file():
            return directory / name
    raise NotFoundError(f"{directory} has no checkpoint yet", "Make one with: thrust-rl save NAME")


def score_of_best(best: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Return the version, greedy return and episodes of a record's best policy, if it was evaluated."""
    if not (best and "evaluation" in best):
        return None
    return {key: best[key] for key in ("policy_version", "mean_return", "episodes")}


def run_of(source: Path) -> Path | None:
    """Return the run directory that a file lies in, or that it is."""
    place = source.expanduser().resolve()
    return next((each for each in (place, *place.parents) if (each / RECORD).is_file()), None)


def better_than(source: Path, version: int) -> dict[str, Any] | None:
    """Return the path and the score of the `best.policy` beside a source, if that is another version."""
    if (run := run_of(source)) is None or not (run / BEST).is_file():
        return None
    best = score_of_best(read_record(run).best)
    return best | {"path": str(run / BEST)} if best and best["policy_version"] != version else None
