"""Trained policies, read without torch."""

import os
from pathlib import Path

from thrust_rl_core import run_files
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError, printable
from thrust_rl_core.policy import Policy


def load_policy(source: str | os.PathLike[str], *, seed: int | None = None) -> Policy:
    """Read a run directory, a checkpoint or a pulled snapshot. `seed` fixes any sampled actions."""
    return Policy(run_files.read_snapshot(Path(source).expanduser()), seed=seed)


def environment_of(source: Path, policy: Policy) -> EnvironmentSpec:
    """Return the environment that a policy was trained in, unless that means importing code on a file's word.

    The config of a run directory is the user's own. A snapshot only repeats what a simulator said.
    """
    trained_in, place = policy.snapshot.environment_spec, source.expanduser().resolve()
    if trained_in.is_plain_id:
        return trained_in
    for directory in (place, *place.parents):
        if (directory / run_files.RECORD).is_file():
            config = run_files.read_json(directory / run_files.CONFIG)
            if config.get("env"):
                return EnvironmentSpec(config["env"], config.get("env_args", {}))
            break
    name = printable(trained_in.name) or "ENV"
    raise UsageError(
        f"the policy's environment is code, which is imported only when you name it. Pass --env {name}."
    )
