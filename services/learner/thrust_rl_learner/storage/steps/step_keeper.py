"""The writing of a run's steps, each of them once, as they come."""

import io
import itertools
import logging
import os
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from google.protobuf import proto

from thrust_rl_core import run_files
from thrust_rl_core.fragment import Fragment, concatenate, stitch
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES, MIB
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.transport.codec import encode_episode, encode_fragment
from thrust_rl_core.v1.experience_pb2 import KeptSteps, StepUse
from thrust_rl_learner.messages.inbox import Arrival
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.steps.kept_steps import (
    CLOSED,
    OPEN,
    Position,
    previous_of,
    step_files,
    used_steps,
)

logger = logging.getLogger(__name__)

WRITE_SECONDS = 0.5  # steps are gathered for this long, since a single one does not compress
LARGEST_FILE = 16 * MIB


@dataclass
class _Branch:
    """Where one policy's steps go."""

    spaces: Spaces
    position: Position
    needed: int  # the latest steps, which a checkpoint may need
    open_file: Path | None = None  # relative to the run, which may be moved while it goes on


class StepKeeper:
    """Appends steps to a file for each policy. At the size limit, the oldest go unless they are needed."""

    def __init__(self, run: Run) -> None:
        self._run, self._limit = run, run.config.keep_steps_size
        files = step_files(run.path)
        self._last_number = int(files[-1].stem) if files else 0
        self._files = deque(file.relative_to(run.path) for file in files)
        self._size = sum(file.stat().st_size for file in files)
        self._branches: dict[str, _Branch] = {}
        self._waiting = defaultdict[tuple[str, str], list[tuple[StepUse, Arrival]]](list)
        self._waiting_bytes, self._due_at = 0, 0.0
        self._has_removed = self._is_failing = False
        self._has_gaps = False  # whether steps could not be written

    @property
    def is_whole(self) -> bool:
        """Whether the files hold every step. A run that has moved to another disk has left them behind."""
        opened = (each.open_file for each in self._branches.values() if each.open_file)
        self._has_gaps |= not all((self._run.path / each).exists() for each in opened)
        return not self._has_gaps

    def begin(self, policy: str, spaces: Spaces, position: Position, needed: int, at_once: bool) -> None:
        """Go on from a position. After going back, a file must begin `at_once`, to show a resume the way."""
        self.write()
        self._close_file(policy)
        self._branches[policy] = _Branch(spaces, position, needed)
        if at_once:
            self._append(policy, None)

    def position(self, policy: str) -> Position:
        self.write()
        return self._branches[policy].position

    def add(self, arrival: Arrival, use: StepUse) -> None:
        if self._waiting_bytes + arrival.fragment.byte_size > min(FULL_FRAGMENT_BYTES, self._limit // 16):
            self.write()
        self._waiting[arrival.fragment.policy_id, arrival.sender].append((use, arrival))
        self._waiting_bytes += arrival.fragment.byte_size

    def write_due(self) -> None:
        if self._waiting and self._run.clock() >= self._due_at:
            self.write()

    def write(self) -> None:
        """Pass the waiting steps to the system, after which they outlast a crash of this process."""
        for (policy, sender), waiting in self._waiting.items():
            for use, group in itertools.groupby(waiting, key=lambda each: each[0]):
                arrivals = [arrival for _, arrival in group]
                steps = _joined(_own_part(each.fragment, self._branches[policy].spaces) for each in arrivals)
                record = KeptSteps(sender=sender, fragment=encode_fragment(steps), use=use)
                record.episodes.extend(encode_episode(one) for each in arrivals for one in each.episodes)
                record.sequence = arrivals[-1].sequence
                self._append(policy, record)
        self._waiting.clear()
        self._waiting_bytes, self._due_at = 0, self._run.clock() + WRITE_SECONDS

    def sync(self) -> None:
        """Make what is written outlast a loss of power. Any thread may call this."""
        for file in filter(None, [each.open_file for each in list(self._branches.values())]):
            with suppress(OSError), (self._run.path / file).open("rb+") as stream:
                os.fsync(stream.fileno())

    def close(self) -> None:
        self.write()
        for policy in self._branches:
            self._close_file(policy)

    def _append(self, policy: str, record: KeptSteps | None) -> None:
        branch, data = self._branches[policy], io.BytesIO()
        if not (self.is_whole or (branch.open_file and (self._run.path / branch.open_file).exists())):
            branch.open_file = None
        if branch.open_file is None:
            self._last_number += 1
            branch.open_file = Path(run_files.STEPS, policy, f"{self._last_number:08d}{OPEN}")
            self._files.append(branch.open_file)
            head = KeptSteps(spaces=branch.spaces.without_state().message, previous=branch.position._asdict())
            proto.serialize_length_prefixed(head, data)
        if record:
            proto.serialize_length_prefixed(record, data)
        path = self._run.path / branch.open_file
        try:
            self._make_room(data.tell())
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(data.getbuffer())
                size = file.tell()
        except OSError as error:
            if not self._is_failing:
                logger.warning("cannot keep steps: %s. Training goes on without, until it can.", error)
            self._is_failing = self._has_gaps = True
            branch.open_file = None  # nothing may follow half a record
            return
        self._size, self._is_failing = self._size + data.tell(), False
        steps = branch.position.steps + used_steps([record] if record else ())
        branch.position = Position(int(path.stem), size, steps)
        if size >= min(LARGEST_FILE, self._limit // (16 * len(self._branches))):
            self._close_file(policy)

    def _close_file(self, policy: str) -> None:
        if (branch := self._branches.get(policy)) and (name := branch.open_file):
            branch.open_file = None
            with suppress(OSError):  # it can be read all the same
                with (self._run.path / name).open("rb+") as file:
                    os.fsync(file.fileno())
                (self._run.path / name).rename(self._run.path / name.with_suffix(CLOSED))
                self._files[self._files.index(name)] = name.with_suffix(CLOSED)

    def _make_room(self, size: int) -> None:
        while self._size + size > self._limit and self._files and not self._is_needed(self._files[0]):
            if not self._has_removed:
                logger.warning(
                    "the kept steps have reached keep_steps_size, so the oldest are being removed."
                )
                self._has_removed = True
            with suppress(FileNotFoundError):
                file = self._run.path / self._files.popleft()
                self._size -= file.stat().st_size
                file.unlink()

    def _is_needed(self, file: Path) -> bool:
        if (branch := self._branches.get(file.parent.name)) is None:
            return False
        following = next((each for each in self._files if each.parent == file.parent and each != file), None)
        if following is None or not branch.needed:
            return file == branch.open_file or bool(branch.needed)
        end = previous_of(self._run.path / following)
        return end is not None and end.file > 0 and end.steps > branch.position.steps - branch.needed


def _own_part(fragment: Fragment, spaces: Spaces) -> Fragment:
    """Return the environment's own steps, without a GRU's state or a central critic's."""
    columns = {name: column for name, column in fragment.columns.items() if name != "memory"}
    observations = [fragment.observations[each] for each in spaces.observed]
    return replace(fragment, observations=observations, columns=columns).without_overlap()


def _joined(fragments: Iterable[Fragment]) -> Fragment:
    """Put fragments end to end, in their order, and store an observation once where one continues another."""
    runs: list[list[Fragment]] = []
    for fragment in fragments:
        if not (runs and _continues(runs[-1][-1], fragment)):
            runs.append([])
        runs[-1].append(fragment)
    return concatenate([stitch(run) if len(run) > 1 else run[0] for run in runs])


def _continues(before: Fragment, after: Fragment) -> bool:
    are_single = len(before.segments) == len(after.segments) == 1
    return are_single and not before.ends_episode and before.is_continued_by(after)
