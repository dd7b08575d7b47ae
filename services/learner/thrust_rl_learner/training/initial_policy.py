"""The policy that `init_from` names."""

from thrust_rl_core import archive, run_files
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.algorithms.base import Algorithm
from thrust_rl_learner.storage.checkpoints import Checkpoint


class InitialPolicy:
    """An earlier policy, from which a new run starts."""

    def __init__(self, name: str, data: bytes) -> None:
        self._name = name
        try:
            checkpoint = Checkpoint.parse(data) if archive.kind_of(data) == "checkpoint" else None
            self._saved = checkpoint.policies if checkpoint else {}
            self._snapshots = checkpoint.snapshots if checkpoint else run_files.parse_snapshots(data)
        except FormatError as error:
            remedy = "--init-from takes a run, a checkpoint or a snapshot, and --data takes recorded steps."
            raise UsageError(f"cannot start from {name}: {error}", remedy) from error

    def apply_to(self, policy_id: str, algorithm: Algorithm, spaces: Spaces) -> None:
        """Give an algorithm the policy of the same name, or else the only one."""
        name = next(iter(self._snapshots)) if len(self._snapshots) == 1 else policy_id
        try:
            with archive.malformed_as_error():
                if name not in self._snapshots:
                    raise FormatError(f"it has no policy {name}")
                snapshot, saved = self._snapshots[name], self._saved.get(name)
                if difference := Policy(snapshot).spaces.difference(spaces):
                    raise FormatError(difference)
                algorithm.start_from(snapshot.actor, saved.state if saved else None)
        except FormatError as error:
            raise UsageError(
                f"cannot start from {self._name}: {error}", "Use the settings that it was trained with."
            ) from error
