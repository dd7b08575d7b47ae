"""What `eval` and `record` play: saved policies, controllers or random actions, and their environment."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from thrust_rl.api.settings import name_of
from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.config.loading import validated
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError, printable
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.user_code.importing import provided, providing
from thrust_rl_learner.storage import trust
from thrust_rl_simulator.evaluation.pool import Pool
from thrust_rl_simulator.evaluation.tasks import Contestant
from thrust_rl_simulator.settings import Settings

RANDOM = "random"


@dataclass(frozen=True)
class PolicySource:
    """A run directory, a checkpoint, a snapshot, a controller as `file.py:name`, or the word `random`."""

    name: str
    snapshots: dict[str, Snapshot]  # none for a controller, or for random play

    @classmethod
    def read(cls, source: str | os.PathLike[str]) -> "PolicySource":
        name = os.fspath(source)
        path = Path(name).expanduser()
        is_controller = re.fullmatch(r".+:\w+", name) and not path.exists()
        return cls(name, {} if source == RANDOM or is_controller else run_files.read_snapshots(path))

    @property
    def trained_in(self) -> EnvironmentSpec | None:
        return next((each.environment_spec for each in self.snapshots.values()), None)

    @property
    def run_directory(self) -> Path | None:
        """The run that a saved policy lies in."""
        return run_files.run_of(Path(self.name)) if self.snapshots else None

    @property
    def is_controller(self) -> bool:
        return not self.snapshots and self.name != RANDOM

    @property
    def version(self) -> int | None:
        return max((each.version for each in self.snapshots.values()), default=None)

    def contestant(self, stochastic: bool) -> Contestant:
        snapshots = [each.data for each in self.snapshots.values()]
        return Contestant(self.name, snapshots, self.is_controller, stochastic)


@contextmanager
def named_sources(sources: Sequence[Any]) -> Iterator[list[Any]]:
    """Give a name to each controller that is a function or a class."""
    objects: dict[str, Any] = {}
    names = [name_of(each, objects) if callable(each) else each for each in sources]
    for each in names:
        if not isinstance(each, str | os.PathLike | None):
            raise UsageError(
                f"{each!r:.60} is no source", "Give a path, or a controller's function or class."
            )
    with providing(objects):
        yield names


def pool_for(
    config: Config, spec: EnvironmentSpec, sources: Sequence[PolicySource], renders: bool = False
) -> Pool:
    """Open a pool. It plays in this process for a video, and for a controller that only this process has."""
    is_here = renders or not config.simulators or any(each.name in provided for each in sources)
    return Pool(Settings.of(config), spec, 0 if is_here else config.processes, renders)


def info_keys_for(sources: Sequence[PolicySource], config: Config) -> list[str]:
    """Return the given keys, or else those of the first run among the sources."""
    run = next(filter(None, (each.run_directory for each in sources)), None)
    if run is None or "info_keys" in config.model_fields_set:
        return config.info_keys
    stored = run_files.read_json(run / run_files.CONFIG)
    return validated({"info_keys": stored.get("info_keys", [])}).info_keys


def environment_for(sources: Sequence[PolicySource], config: Config) -> EnvironmentSpec:
    """Lay the given environment, arguments and wrappers over those of the first trained policy."""
    source = next((each for each in sources if each.trained_in), None)
    if source is None or source.trained_in is None:
        if config.environment is None:
            what = "random play" if sources[0].name == RANDOM else "a controller"
            raise UsageError(f"{what} needs an environment", "Pass --env.")
        return config.environment
    trained_in = source.trained_in
    # A snapshot only repeats what a simulator said, so its word is never enough to import code.
    trusted = _trusted_environment(source.run_directory) if trained_in.code else None
    name = config.env or (trusted or trained_in).name
    spec = EnvironmentSpec(name, config.env_args, config.wrapper_list)
    if spec.task == trained_in.task:
        arguments = trained_in.arguments | (trusted.arguments if trusted else {}) | spec.arguments
        wrappers = (spec if "wrappers" in config.model_fields_set else trusted or trained_in).wrappers
        spec = EnvironmentSpec(name, arguments, wrappers)
    named = {config.env, *(each.name for each in config.wrappers), *(trusted.code if trusted else ())}
    for code in (each for each in spec.code if each not in named):
        flag = f"--env {printable(code) or 'ENV'}" if code == name else f"--wrapper {printable(code)}"
        raise UsageError(
            "the policy's environment is code, which is imported only when you name it", f"Pass {flag}."
        )
    return spec


def _trusted_environment(directory: Path | None) -> EnvironmentSpec | None:
    """Return the environment in the config of a run that is the user's own."""
    if directory is None or not (config := run_files.read_json(directory / run_files.CONFIG)).get("env"):
        return None
    spec = EnvironmentSpec.from_settings(config).changed(run_files.read_record(directory).env_changes)
    return spec if not spec.code or trust.is_trusted(directory, config) else None
