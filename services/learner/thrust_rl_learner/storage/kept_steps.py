"""The files in which a run keeps every step, for later runs to learn from."""

import io
import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from google.protobuf import proto
from google.protobuf.message import DecodeError

from thrust_rl_core import run_files
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment, concatenate
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES, MIB
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.transport.codec import encode_fragment
from thrust_rl_core.v1.experience_pb2 import KeptSteps
from thrust_rl_learner.buffers.episodes import EpisodeJoiner
from thrust_rl_learner.storage.run import Run

logger = logging.getLogger(__name__)

WRITE_SECONDS = 1.0  # steps are gathered for this long, since a single one does not compress
LARGEST_FILE = 16 * MIB
# A file that is still open, or was when its learner was killed, may end in half a record.
OPEN, CLOSED = ".open", ".steps"


def step_files(run_dir: Path, policy: str = "*") -> list[Path]:
    """Return a run's files of kept steps, oldest first."""
    files = (run_dir / run_files.STEPS).glob(f"{policy}/*")
    ours = (file for file in files if file.suffix in (OPEN, CLOSED) and file.stem.isdecimal())
    return sorted(ours, key=lambda file: int(file.stem))


def read_records(file: Path) -> Iterator[KeptSteps]:
    stream = io.BytesIO(file.read_bytes())
    try:
        while (record := proto.parse_length_prefixed(KeptSteps, stream)) is not None:
            if not record.ByteSize():
                raise ValueError("an empty record")
            yield record
    except (DecodeError, ValueError, OverflowError) as error:
        if file.suffix == CLOSED:
            raise FormatError(f"{file} is cut off or damaged") from error


class StepKeeper:
    """Appends a run's steps to a file for each policy, and removes the oldest files beyond the size limit."""

    def __init__(self, run: Run) -> None:
        self._run, self._limit = run, run.config.keep_steps_size
        files = step_files(run.path)
        self._last_number = int(files[-1].stem) if files else 0
        # Paths are relative to the run, which may be moved while it goes on.
        self._closed = deque((file.relative_to(run.path), file.stat().st_size) for file in files)
        self._open: dict[str, Path] = {}
        self._size = sum(size for _, size in self._closed)
        self._spaces: dict[str, Spaces] = {}
        self._waiting: list[tuple[str, Fragment]] = []
        self._waiting_bytes, self._due_at = 0, 0.0
        self._has_removed = self._has_failed = False

    def add(self, fragment: Fragment, sender: str, spaces: Mapping[str, Spaces]) -> None:
        """Keep the environment's own steps, without a GRU's state or a central critic's."""
        own = spaces[fragment.policy_id]
        columns = {name: column for name, column in fragment.columns.items() if name != "memory"}
        fragment = replace(
            fragment, observations=[fragment.observations[each] for each in own.observed], columns=columns
        )
        if self._waiting_bytes + fragment.byte_size > min(FULL_FRAGMENT_BYTES, self._limit // 16):
            self.write()
        self._spaces.update(spaces)
        self._waiting.append((sender, fragment))
        self._waiting_bytes += fragment.byte_size

    def write_due(self) -> None:
        if self._waiting and time.monotonic() >= self._due_at:
            self.write()

    def write(self) -> None:
        """Pass the waiting steps to the system, after which they outlast a crash of this process."""
        joiner = EpisodeJoiner()
        joined = [each for sender, fragment in self._waiting for each in joiner.add(fragment, sender)]
        groups = defaultdict[tuple[str, str], list[Fragment]](list)
        for sender, steps in (*joined, *joiner.flush()):
            groups[steps.policy_id, sender].append(steps)
        self._waiting, self._waiting_bytes, self._due_at = [], 0, time.monotonic() + WRITE_SECONDS
        for (policy, sender), parts in groups.items():
            try:
                self._append(policy, KeptSteps(sender=sender, fragment=encode_fragment(concatenate(parts))))
                self._has_failed = False
            except OSError as error:
                if not self._has_failed:
                    logger.warning("cannot keep steps: %s. Training goes on without, until it can.", error)
                self._has_failed = True
                if file := self._open.pop(policy, None):  # nothing may follow half a record
                    with suppress(OSError):
                        self._closed.append((file, (self._run.path / file).stat().st_size))

    def close(self) -> None:
        self.write()
        for policy in list(self._open):
            with suppress(OSError):  # it can be read all the same
                self._close_file(policy)

    def _append(self, policy: str, record: KeptSteps) -> None:
        data = io.BytesIO()
        if policy not in self._open:
            self._last_number += 1
            self._open[policy] = Path(run_files.STEPS, policy, f"{self._last_number:08d}{OPEN}")
            proto.serialize_length_prefixed(
                KeptSteps(spaces=self._spaces[policy].without_state().message), data
            )
        proto.serialize_length_prefixed(record, data)
        self._make_room(data.tell())
        path = self._run.path / self._open[policy]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data.getbuffer())
            size = file.tell()
        self._size += data.tell()
        if size >= min(LARGEST_FILE, self._limit // (16 * len(self._spaces))):
            self._close_file(policy)

    def _close_file(self, policy: str) -> None:
        path = self._run.path / self._open[policy]
        with path.open("ab") as file:
            os.fsync(file.fileno())
            size = file.tell()
        path.rename(path.with_suffix(CLOSED))
        self._closed.append((self._open.pop(policy).with_suffix(CLOSED), size))

    def _make_room(self, needed: int) -> None:
        while self._closed and self._size + needed > self._limit:
            if not self._has_removed:
                logger.warning(
                    "the kept steps have reached keep_steps_size, so the oldest are being removed."
                )
                self._has_removed = True
            file, size = self._closed.popleft()
            (self._run.path / file).unlink(missing_ok=True)
            self._size -= size
