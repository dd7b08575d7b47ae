"""The most recent snapshots of a policy."""

from thrust_rl_core.errors import NotFoundError
from thrust_rl_core.limits import MIB
from thrust_rl_core.policy.snapshot import Snapshot

MAX_BYTES = 256 * MIB


class SnapshotHistory:
    def __init__(self, length: int, policies: int = 1) -> None:
        self._length, self._room = length, MAX_BYTES // policies
        self._snapshots: dict[int, Snapshot] = {}

    def add(self, snapshot: Snapshot) -> None:
        if not self._snapshots:
            size = sum(weight.nbytes for weight in snapshot.actor.weights.values())
            fitting = self._room // (2 * size or 1)  # each is kept as weights, and as a file
            self._length = max(1, min(self._length, fitting))
        self._snapshots[snapshot.version] = snapshot
        if len(self._snapshots) > self._length:
            del self._snapshots[next(iter(self._snapshots))]

    def get(self, version: int | None = None) -> Snapshot:
        """Return the given version, or the latest."""
        oldest, latest = next(iter(self._snapshots)), next(reversed(self._snapshots))
        if version is not None and version not in self._snapshots:
            raise NotFoundError(
                f"the learner has versions {oldest} to {latest}, and not {version}",
                "Ask for one of those, or raise snapshot_history.",
            )
        return self._snapshots[latest if version is None else version]
