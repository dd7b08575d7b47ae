"""Keeping the policy under which the mean return was highest."""

from thrust_rl_core import run_files
from thrust_rl_core.errors import ThrustError
from thrust_rl_core.files import replacing
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_learner.run_directory import RunDirectory
from thrust_rl_learner.view import View


class BestPolicy:
    """Until the window of returns is full, a mean of more episodes beats any mean of fewer."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        best = run.record.best
        self._score = (self._counted(best["episodes"]), best["mean_return"]) if best else (0, 0.0)
        self._best: tuple[Snapshot, int, float] | None = None
        self._written: object = None

    def consider(self, view: View) -> None:
        episodes, mean = view.totals.episodes, view.totals.mean_return
        if view.snapshot and mean is not None and (self._counted(episodes), mean) > self._score:
            self._score = (self._counted(episodes), mean)
            self._best = (view.snapshot, *self._score)

    def write(self) -> None:
        """Write the best so far, if that is news. Another thread may be calling `consider`."""
        best = self._best
        if best is None or best is self._written:
            return
        snapshot, episodes, mean = best
        path = self._run.path / run_files.BEST
        try:
            with replacing(path) as partial:
                partial.write_bytes(snapshot.data)
        except OSError as error:
            raise ThrustError(f"cannot write {path}: {error.strerror}. Check the disk.") from error
        self._run.change(best={"policy_version": snapshot.version, "episodes": episodes, "mean_return": mean})
        self._written = best

    def _counted(self, episodes: int) -> int:
        return min(episodes, self._run.config.return_window)
