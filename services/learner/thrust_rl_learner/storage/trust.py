"""Deciding whether the code that a run directory names may be imported without the command naming it.

A learner signs the settings that name code with a key that belongs to the user's account.
"""

import hmac
import json
import os
import re
import secrets
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from thrust_rl_core import run_files
from thrust_rl_core.config.loading import ARGUMENTS, flattened

Settings = Mapping[str, Any]  # as config.json has them

_NAMES = ("env", "algo", "hook", "reward", "observations.encoder", "hindsight.reward")
_WRITING_SECONDS = 5.0


def code_in(settings: Settings) -> dict[str, str]:
    """Return each name in these settings that would be imported, with the setting that has it."""
    named = [(key, value) for key, value in flattened(settings) if key in _NAMES]
    named += [("wrappers", each["name"]) for each in settings.get("wrappers", ())]
    return {name: key for key, name in named if isinstance(name, str) and ":" in name}


def sign(directory: Path, settings: Settings) -> None:
    """Mark a run as this user's own, unless it names no code or the account has nowhere to keep a key."""
    if code_in(settings):
        with suppress(OSError, RuntimeError):
            _make_key()
            (directory / run_files.SIGNATURE).write_text(_signature(settings), "ascii")


def is_trusted(directory: Path, settings: Settings) -> bool:
    """Return whether the user made this run, as far as can be told."""
    signature = directory / run_files.SIGNATURE
    try:
        if signature.exists():
            return signature.read_bytes() == _signature(settings).encode()
        return _names_only_packages(directory, settings) or _was_written_here(directory)
    except (OSError, RuntimeError, LookupError, TypeError):
        return False


def _key_file() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "thrust-rl", "key")


def _make_key() -> None:
    if (file := _key_file()).exists():
        return
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = file.with_name(secrets.token_hex(8))
    draft.write_bytes(secrets.token_bytes(32))
    try:
        with suppress(FileExistsError):  # another learner was first
            file.hardlink_to(draft)
    finally:
        draft.unlink()


def _arguments(settings: Settings) -> list[Any]:
    given = {key: value for key, value in flattened(settings) if key.startswith(ARGUMENTS)}
    return [given, *(each["args"] for each in settings.get("wrappers", ()))]


def _signature(settings: Settings) -> str:
    text = json.dumps([code_in(settings), _arguments(settings)], sort_keys=True)
    return hmac.new(_key_file().read_bytes(), text.encode(), "sha256").hexdigest()


def _names_only_packages(directory: Path, settings: Settings) -> bool:
    """Return whether all of the code is in packages that the user has installed, with plain arguments.

    Those are numbers and single words, which can be no path, command or code.
    """
    modules = [name.rpartition(":")[0] for name in code_in(settings)]
    near = {Path.cwd(), directory.resolve()}
    installed = [each for each in sys.path if Path(each).resolve() not in near]
    return all(map(_is_plain, _arguments(settings))) and all(
        not module.endswith(".py")
        and (top := module.partition(".")[0]) not in sys.stdlib_module_names
        and PathFinder.find_spec(top, installed)
        for module in modules
    )


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, str) or re.fullmatch(r"[\w-]*", value) is not None


def _was_written_here(directory: Path) -> bool:
    """Return whether a run from before signatures has been neither copied nor edited since its last step.

    No archive can set the time at which a file's inode changed.
    """
    config, metrics = ((directory / name).stat() for name in (run_files.CONFIG, run_files.METRICS))
    last_row = run_files.read_metrics(directory)[-1]
    is_ours = not hasattr(os, "getuid") or config.st_uid == os.getuid()
    is_original = abs(metrics.st_ctime - last_row["time"]) < _WRITING_SECONDS
    return bool(is_ours and is_original and config.st_ctime <= metrics.st_ctime)
