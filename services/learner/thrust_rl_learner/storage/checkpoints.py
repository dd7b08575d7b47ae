"""Checkpoint files: their contents, their places in a run directory, and which are kept."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_core import archive, run_files
from thrust_rl_core.errors import FormatError, NotFoundError, ThrustError, UsageError, printable, suggestion
from thrust_rl_core.files import replacing
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_learner.algorithms.base import State
from thrust_rl_learner.storage.migrations import upgraded_checkpoint
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.steps.kept_steps import History

logger = logging.getLogger(__name__)

_OPPONENT = "opponent/"


@dataclass(frozen=True)
class SavedPolicy:
    algo: str
    state: State
    snapshot: Snapshot
    counts: dict[str, Any]
    opponents: tuple[Snapshot, ...] = ()
    history: History | None = None  # the run's kept steps, once read, if `counts` has a `replay` among them


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs in order to continue: each policy's state, the counters and the settings."""

    policies: dict[str, SavedPolicy]
    counters: dict[str, Any]
    config: dict[str, Any]  # as it was; a resumed run takes its settings from its directory
    code_digests: tuple[str, ...] = ()  # of each form that the environment's code has had, the latest last
    run_id: str = ""

    @property
    def snapshots(self) -> dict[str, Snapshot]:
        return {name: policy.snapshot for name, policy in self.policies.items()}

    def write(self, path: Path) -> None:
        archive.write(path, "checkpoint", *self._contents())

    def pack(self) -> bytes:
        return archive.pack("checkpoint", *self._contents())

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        return cls._of(*archive.read(path, "checkpoint"))

    @classmethod
    def parse(cls, data: bytes) -> "Checkpoint":
        return cls._of(*archive.unpack(data, "checkpoint"))

    def _contents(self) -> tuple[archive.Header, archive.Tensors]:
        policies, tensors = {}, archive.Tensors()
        for name, policy in self.policies.items():
            policies[name] = {"algo": policy.algo, "values": policy.state.values, "counts": policy.counts}
            tensors |= archive.with_prefix(f"{name}/", policy.state.tensors)
            for index, opponent in enumerate(policy.opponents):
                tensors[f"{name}/{_OPPONENT}{index}"] = np.frombuffer(opponent.data, np.uint8)
        tensors |= run_files.snapshot_tensors(self.snapshots.values())
        header: archive.Header = {"config": self.config, "tally": self.counters, "policies": policies}
        header["format"] = archive.CHECKPOINT_FORMAT
        return header | {"code_digests": self.code_digests, "run_id": self.run_id}, tensors

    @classmethod
    def _of(cls, header: archive.Header, tensors: archive.Tensors) -> "Checkpoint":
        with archive.malformed_as_error():
            header, tensors = upgraded_checkpoint(header, tensors)
            counters, policies = dict(header["tally"]), {}
            for name, snapshot in run_files.take_snapshots(tensors).items():
                saved = header["policies"][name]
                own = archive.under_prefix(f"{name}/", tensors)
                opponents: list[Snapshot] = []
                while (data := own.pop(f"{_OPPONENT}{len(opponents)}", None)) is not None:
                    opponents.append(Snapshot.parse(data.tobytes()))
                state, counts = State(dict(saved["values"]), own), dict(saved["counts"])
                policies[name] = SavedPolicy(str(saved["algo"]), state, snapshot, counts, tuple(opponents))
            digests = tuple(map(str, header["code_digests"]))
            return cls(policies, counters, dict(header["config"]), digests, str(header["run_id"]))


class CheckpointStore:
    """Saves and finds the checkpoints in a run directory, and removes the old automatic ones."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def save(self, checkpoint: Checkpoint, name: str | None = None) -> Path:
        """Write a named checkpoint, or an automatic one, and make it where a restart resumes."""
        version = max(snapshot.version for snapshot in checkpoint.snapshots.values())
        automatic = f"{run_files.CHECKPOINTS}/version-{version:09d}.ckpt"
        directory, path = self._run.path, self._writable(automatic if name is None else name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                checkpoint.write(partial)
                self._run.check_not_abandoned()
        except MemoryError as error:
            raise ThrustError(f"there is no memory for writing {path}", "Free some.") from error
        except OSError as error:
            if self._run.path != directory:  # it was moved in the meantime
                return self.save(checkpoint, name)
            raise ThrustError(
                f"cannot write {path}: {error.strerror or error}", "Check the disk and the path."
            ) from error
        self.remember(path.relative_to(directory).as_posix(), automatic=name is None)
        return path

    def find(self, name: str) -> Path:
        """Return the path of a checkpoint that exists."""
        path = self._inside(name)
        if not path.is_file():
            known = [each for each in self._run.record.resume_from if (self._run.path / each).is_file()]
            listing = f" It has {', '.join(known[:4])}." if known else " Save one first."
            hint = suggestion(name, known) or listing
            raise NotFoundError(f"there is no checkpoint {printable(name)} in {self._run.path}.{hint}")
        return path

    def counters_to_resume(self) -> dict[str, Any]:
        """Read the counters of the checkpoint that is first in line, from its header alone."""
        header, _ = archive.peek(self._run.path / self._run.record.resume_from[0])
        return dict(upgraded_checkpoint(header, {})[0]["tally"])

    def to_resume(self) -> tuple[Path, Checkpoint]:
        """Return the checkpoint last saved or loaded, or the nearest before it that can be read."""
        for name in self._run.record.resume_from:
            path = self._run.path / name
            try:
                return path, Checkpoint.read(path)
            except (FormatError, OSError) as error:
                logger.warning("cannot resume from %s: %s. Trying the checkpoint before it.", path, error)
        raise ThrustError(
            f"no checkpoint in {self._run.path} can be read", "Restore one, or use another --run-dir."
        )

    def remember(self, name: str, automatic: bool | None = None, **changes: Any) -> None:
        """Put a checkpoint first in line for a restart, and remove the automatic ones beyond those kept."""
        record = self._run.record
        others = [each for each in record.automatic if each != name]
        is_automatic = name in record.automatic if automatic is None else automatic
        removable = [name, *others] if is_automatic else others
        keep = self._run.config.checkpoint.keep
        kept, old = removable[:keep], removable[keep:]
        resume_from = [name, *(each for each in record.resume_from if each != name and each not in old)]
        self._run.change(resume_from=resume_from, automatic=kept, **changes)
        for each in old:
            with suppress(OSError, UsageError):
                self._inside(each).unlink()

    def _inside(self, name: str) -> Path:
        try:
            path = (self._run.path / name).resolve()
            with suppress(FileNotFoundError):
                path.stat()  # refuses a name that is too long, a loop of links, or a file used as a folder
        except (OSError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"{printable(name, 80)} cannot be used as a path", "Give a plain name."
            ) from error
        if self._run.path not in path.parents:
            raise UsageError(
                f"{printable(name) or 'an empty path'} is not inside the run directory, {self._run.path}",
                "Give a path relative to it, such as best.ckpt.",
            )
        return path

    def _writable(self, name: str) -> Path:
        path = self._inside(name)
        top, *below = path.relative_to(self._run.path).parts
        reserved = top in run_files.NAMES and not (top == run_files.CHECKPOINTS and below)
        has_steps = self._run.config.keep_steps or (self._run.path / run_files.STEPS).is_dir()
        reserved |= top == run_files.STEPS and has_steps
        if reserved or (path.exists() and not self._is_checkpoint(path)):
            raise UsageError(
                f"{printable(name)} is taken by something other than a checkpoint", "Choose another name."
            )
        return path

    def _is_checkpoint(self, path: Path) -> bool:
        if path.relative_to(self._run.path).as_posix() in self._run.record.resume_from:
            return True  # even if it has been damaged since
        try:
            return bool(archive.peek(path)[0].get("kind") == "checkpoint")
        except (FormatError, OSError):
            return False
