"""Deciding whether the code that a run directory names may be imported without the command naming it.

A learner signs the settings that name code with a key that belongs to the user's account.
"""

import hmac
import json
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from thrust_rl_core import run_files
from thrust_rl_core.config.loading import ARGUMENTS, flattened
from thrust_rl_core.files import state_folder

Settings = Mapping[str, Any]  # as config.json has them

_NAMES = ("env", "algo", "hook", "reward", "observations.encoder", "hindsight.reward")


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
    """Return whether this account signed the run, with the code and the arguments that it has now."""
    try:
        return (directory / run_files.SIGNATURE).read_bytes() == _signature(settings).encode()
    except (OSError, RuntimeError):
        return False


def _key_file() -> Path:
    return state_folder() / "key"


def _make_key() -> None:
    if (file := _key_file()).exists():
        return
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = file.with_name(secrets.token_hex(8))
    draft.touch(0o600)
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
