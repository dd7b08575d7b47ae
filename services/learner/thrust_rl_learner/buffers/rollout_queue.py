"""On-policy steps that wait to be trained on, and the rule that forms batches of long traces from them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from thrust_rl_core.archive import under_prefix, with_prefix
from thrust_rl_core.arrays import Array
from thrust_rl_core.config.schema import MemoryConfig
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment, Segment, check_steps
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.buffers.memories import Sequences, StoredHistory, cut_into_sequences
from thrust_rl_learner.buffers.step_store import StepStore

_PREFIX = "queue/"
_TRAINED_ON = 1 << 40  # the lag that marks a saved step which only a memory still needs
SILENT_BATCHES = 32  # an episode's last steps are kept for a memory until this many batches have come after
A = TypeVar("A")  # a NumPy array or a torch tensor


class RolloutBatch(NamedTuple, Generic[A]):
    """B steps in a network's terms, as S traces laid end to end."""

    features: A  # [B, D], unscaled
    end_features: A  # [S, D]: those that follow each step that is `last`
    actions: A  # [B, A]
    rewards: A  # [B]
    terminated: A  # [B]
    last: A  # [B]: the step after this one is not its successor
    ends: A  # [S]: the indices of the steps that are `last`
    log_probs: A  # [B]: under the policies that acted
    masks: A | None  # [B, choices]
    states: A | None = None  # [B + S, width]: what only the critic sees, at each step and then at each end
    sequences: Sequences[A] | None = None  # for a GRU


@dataclass(eq=False, slots=True)
class _Trace:
    """The waiting steps of one agent in one episode, in order."""

    sender: str
    rows: list[int] = field(default_factory=list)
    versions: list[int] = field(default_factory=list)  # of the policies that acted


class RolloutQueue:
    """Forms batches whose traces do not depend on how the steps were split into fragments.

    Each trace is divided into pieces of `reach` steps, and a batch takes the oldest pieces. The last piece
    of an episode in progress is held until it is full, or until it nears the lag limit.
    """

    def __init__(
        self,
        spaces: Spaces,
        batch_size: int,
        trace_length: int,
        max_lag: int | None,
        memory: MemoryConfig | None = None,
    ) -> None:
        """Make an empty queue. With no `max_lag`, no step is held or dropped."""
        self._spaces, self._batch_size, self._trace_length = spaces, batch_size, trace_length
        self.max_lag = max_lag
        self._memory = memory = memory or MemoryConfig()
        self._store = StepStore(spaces, links_back=memory.reach > 0)
        self._inputs = StoredHistory(self._store, spaces, memory.history_steps)
        self._traces: list[_Trace] = []
        self._open: dict[int, _Trace] = {}  # those that may yet be continued, by their last row
        self._size = self._version = 0
        self._oldest = 0  # no waiting step has an earlier version
        self._was_loaded = False
        self._held: dict[_Trace, int] | None = None  # worked out when it is first needed after a change
        self.mean_lag = 0.0  # of the batch that was taken last

    def __len__(self) -> int:
        return self._size

    @property
    def reach(self) -> int:
        """The length that a trace is held for. The held steps of all copies may use half of the lag limit."""
        if not (self.max_lag and self._open):
            return self._trace_length
        allowed = max(self.max_lag, 2) * self._batch_size // (2 * len(self._open))
        return max(1, min(self._trace_length, allowed))

    @property
    def held(self) -> int:
        """How many steps wait for their successors, and so cannot go into the next batch."""
        if self._size < self._batch_size:
            return 0
        pieces = self._held_pieces().values()
        return sum(pieces) - max(pieces, default=0)  # a batch of a fixed size cuts one trace in any case

    def add(self, fragment: Fragment, sender: str) -> None:
        versions, start = fragment.columns["policy_version"].tolist(), 0
        for rows, previous, ends_episode in self._store.add(fragment, sender):
            if (trace := self._open.pop(previous, None)) is None:
                self._traces.append(trace := _Trace(sender))
            trace.rows += rows
            trace.versions += versions[start : (start := start + len(rows))]
            if not ends_episode:
                self._open[rows[-1]] = trace
        self._oldest = min(self._oldest, int(fragment.columns["policy_version"].min()))
        self._size += len(fragment)
        self._held = None

    def close_traces(self) -> None:
        """Stop waiting for the successors of the steps that are queued."""
        self._open, self._held = {}, None

    def set_version(self, version: int) -> Counter[str]:
        """Note the policy's version, discard the steps that are too old for it, and count them by sender."""
        if self._was_loaded:  # the policy has a new number, but its steps are no older
            self._was_loaded, self._oldest = False, self._oldest + version - self._version
            for trace in self._traces:
                trace.versions = [each + version - self._version for each in trace.versions]
        self._version, self._held = version, None
        if self.max_lag is not None and self._oldest < version - self.max_lag:
            self._oldest = min((min(trace.versions) for trace in self._traces), default=version)
            if self._oldest < version - self.max_lag:
                return self._drop_before(version - self.max_lag)
        return Counter()

    def clear(self) -> None:
        self._drop_before(self._version + 1)

    def take(self) -> RolloutBatch[Array]:
        """Remove a batch."""
        counts, chosen, versions = self._choose(), list[int](), 0
        for trace in self._traces:
            if count := counts.get(trace):
                chosen += trace.rows[:count]
                versions += sum(trace.versions[:count])
                del trace.rows[:count], trace.versions[:count]
        self.mean_lag = self._version - versions / len(chosen)
        batch = self._batch(np.array(chosen, np.int64))
        self._forget(len(chosen))
        return batch

    def _batch(self, rows: Array) -> RolloutBatch[Array]:
        store, spaces, action = self._store, self._spaces, self._spaces.action
        columns, last = self._columns(rows)
        states = sequences = None
        if spaces.state:
            first = len(spaces.observation.leaves)
            both = store.observations(rows), store.next_observations(rows[last])
            states = np.concatenate([spaces.state.features(leaves[first:]) for leaves in both])
        if self._memory.gru_size:
            sequences = cut_into_sequences(store, spaces, rows, last, self._memory.reach)
        return RolloutBatch(
            self._inputs.features(rows),
            self._inputs.features(rows[last], following=True),
            action.to_unit(columns["action"]),
            columns["reward"],
            columns["terminated"],
            last,
            np.flatnonzero(last),
            columns["log_prob"] + action.log_scale,
            columns.get("action_mask"),
            states,
            sequences,
        )

    def tensors(self) -> dict[str, Array]:
        """Return the waiting steps as the arrays of one fragment, with each step's lag for its version."""
        if not self._size:
            return {}
        lags: dict[int, int] = {}  # by row
        for trace in self._traces:
            earlier, exists = self._store.earlier(np.array(trace.rows[:1]), self._memory.reach)
            lags |= dict.fromkeys(earlier[exists][::-1].tolist(), _TRAINED_ON)
            lags |= {row: self._version - each for row, each in zip(trace.rows, trace.versions, strict=True)}
        rows = np.array(list(lags), np.int64)
        columns, last = self._columns(rows)
        ends = np.flatnonzero(last) + 1
        del columns["next"], columns["policy_version"]
        columns["lag"] = np.array(list(lags.values()), np.int64)
        columns["lengths"] = np.diff(ends, prepend=0)
        columns |= {f"observation/{i}": leaf for i, leaf in enumerate(self._store.with_ends(rows, ends))}
        return with_prefix(_PREFIX, columns)

    def load(self, tensors: Mapping[str, Array]) -> None:
        """Take the steps that `tensors` gave, if there were any."""
        if not (saved := under_prefix(_PREFIX, tensors)):
            return
        lengths, leaves = saved.pop("lengths"), range(len(self._spaces.leaves))
        observations = [saved.pop(f"observation/{index}") for index in leaves]
        saved["policy_version"] = self._version - saved.pop("lag")
        if (
            lengths.dtype != np.int64
            or lengths.min() < 1
            or any(len(column) != lengths.sum() for column in saved.values())
            or any(len(leaf) != lengths.sum() + len(lengths) for leaf in observations)
        ):
            raise FormatError("the arrays of its queued steps differ in length")
        segments = [Segment(copy, 0, 0, length) for copy, length in enumerate(lengths.tolist())]
        fragment = Fragment(segments, observations, saved)
        check_steps(fragment, self._spaces, self._memory.column_width(self._spaces.action.width))
        self.add(fragment, "")
        self._drop_before(self._version - _TRAINED_ON + 1)
        self.close_traces()
        self._was_loaded = True

    def _held_pieces(self) -> dict[_Trace, int]:
        """Return the length of each open trace's last piece, where that is not full and can still wait."""
        if self._held is None:
            self._held = {}
            if self.max_lag:
                reach, due = self.reach, self._version - (self.max_lag - self.max_lag // 4)
                for trace in self._open.values():
                    if (count := len(trace.rows) % reach) and trace.versions[-count] > due:
                        self._held[trace] = count
        return self._held

    def _choose(self) -> dict[_Trace, int]:
        """Return how many of each trace's first steps go into the batch."""
        held, reach = self._held_pieces(), self.reach
        oldest_first = sorted(
            (trace.versions[start], trace.rows[start], min(reach, len(trace.rows) - start), trace)
            for trace in self._traces
            for start in range(0, len(trace.rows) - held.get(trace, 0), reach)
        )
        pieces = [(count, trace) for _, _, count, trace in oldest_first]
        pieces += [(held[trace], trace) for trace in sorted(held, key=held.__getitem__, reverse=True)]
        counts, wanted = Counter[_Trace](), self._batch_size
        for count, trace in pieces:
            counts[trace] += min(count, wanted)
            if (wanted := wanted - count) <= 0:
                break
        return counts

    def _columns(self, rows: Array) -> tuple[dict[str, Array], Array]:
        """Return the steps' columns, and whether each is the last of a trace."""
        columns, last = self._store.columns(rows), np.ones(len(rows), bool)
        last[:-1] = columns["next"][:-1] != rows[1:]
        return columns, last

    def _drop_before(self, version: int) -> Counter[str]:
        dropped: Counter[str] = Counter()
        for trace in self._traces:
            if min(trace.versions) < version:
                fresh = [each >= version for each in trace.versions]
                dropped[trace.sender] += fresh.count(False)
                trace.rows = list(compress(trace.rows, fresh))
                trace.versions = list(compress(trace.versions, fresh))
        self._forget(dropped.total())
        return dropped

    def _forget(self, count: int) -> None:
        """Tidy up after `count` steps have left their traces."""
        self._size -= count
        self._traces = [trace for trace in self._traces if trace.rows]
        self._open = {row: trace for row, trace in self._open.items() if trace.rows}
        store, needed = self._store, [trace.rows[0] for trace in self._traces]
        if self._memory.reach:  # it also needs the steps before those that wait, and before those to come
            silent_before = store.end - SILENT_BATCHES * self._batch_size
            needed += [row for row in store.unfinished() if row > silent_before]
            needed = store.earlier(np.array(needed, np.int64), self._memory.reach)[0][:, -1].tolist()
        store.release(min(needed, default=store.end))
        self._held = None
