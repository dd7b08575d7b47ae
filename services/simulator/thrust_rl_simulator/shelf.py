"""The snapshots that a simulator has been sent."""

from thrust_rl_core.snapshot import Snapshot, SnapshotAssembler
from thrust_rl_core.v1.learner_pb2 import EvaluationRequest, Opponents
from thrust_rl_core.v1.policy_pb2 import PolicySnapshot


class Shelf:
    """Its tables are replaced and never changed, so another thread may read them."""

    def __init__(self) -> None:
        self.snapshots: dict[str, Snapshot] = {}
        self.opponents: dict[str, list[Snapshot]] = {}
        self._assembler = SnapshotAssembler()  # the pieces of two snapshots never interleave
        self._ticket, self._to_evaluate = 0, dict[str, bytes]()

    def add_latest(self, piece: PolicySnapshot) -> None:
        if (data := self._assembler.add(piece)) is not None:
            snapshot = Snapshot.parse(data)
            self.snapshots = self.snapshots | {snapshot.policy_id: snapshot}

    def add_opponent(self, message: Opponents) -> None:
        if (data := self._assembler.add(message.piece)) is not None:
            new, versions = Snapshot.parse(data), set(message.versions)
            kept = [
                each
                for each in self.opponents.get(new.policy_id, [])
                if each.version in versions - {new.version}
            ]
            self.opponents = self.opponents | {new.policy_id: [*kept, new]}

    def add_to_evaluate(self, request: EvaluationRequest) -> list[bytes] | None:
        """Take a part of a request, and return its snapshots if that was the last."""
        if request.ticket != self._ticket:
            self._ticket, self._to_evaluate = request.ticket, {}
        if not request.HasField("piece"):
            snapshots, self._to_evaluate = list(self._to_evaluate.values()), {}
            return snapshots
        if (data := self._assembler.add(request.piece)) is not None:
            self._to_evaluate[request.piece.policy_id] = data
        return None
