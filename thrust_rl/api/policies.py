"""Trained policies, read without torch."""

from pathlib import Path

from thrust_rl.api.messages import Source
from thrust_rl_core import run_files
from thrust_rl_core.errors import UsageError
from thrust_rl_core.files import write_for_user
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.user_code.findings import warn_about_normalizers


def load_policy(source: Source, *, policy: str | None = None, seed: int | None = None) -> Policy:
    """Read a run directory, a checkpoint or a pulled snapshot.

    `policy` picks one of several, and `seed` fixes any sampled actions.
    """
    return Policy(run_files.pick(run_files.read_snapshots(Path(source).expanduser()), policy), seed=seed)


def export(source: Source, file: Source, *, policy: str | None = None) -> Path:
    """Write a policy as an ONNX model, with its preprocessing and its action scaling inside."""
    if Path(file).suffix.lower() != ".onnx":
        raise UsageError(f"{file} would be taken for something else", "End its name with .onnx.")
    loaded = load_policy(source, policy=policy)
    wrappers = loaded.snapshot.environment_spec.wrappers
    warn_about_normalizers(each["name"].rpartition(":")[2] for each in wrappers)
    try:
        from thrust_rl_core.policy.onnx_export import to_onnx
    except ModuleNotFoundError as error:
        raise UsageError("exporting needs a package that simulators lack: pip install onnx") from error
    return write_for_user(file, to_onnx(loaded))
