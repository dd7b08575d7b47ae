"""The settings and the record with which a stored run goes on."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from thrust_rl_core import run_files, secret_arguments
from thrust_rl_core.config import Config
from thrust_rl_core.config.loading import merged, validated
from thrust_rl_core.config.section import Scope
from thrust_rl_core.config.values import ALGORITHMS
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError, printable
from thrust_rl_core.run_files import RunRecord
from thrust_rl_learner.storage import trust
from thrust_rl_learner.storage.migrations import upgraded_settings
from thrust_rl_learner.storage.run import SEED_BLOCK, VERSION_BLOCK

logger = logging.getLogger(__name__)


def resumed_config(given: Config, path: Path) -> tuple[Config, bool]:
    """Lay the given settings over the run's own, and return whether a training setting differs.

    A setting that is not given keeps the run's value, so a new default never changes an old run.
    """
    # The run cannot have used an algorithm that its config has no section for.
    written = run_files.read_json(path / run_files.CONFIG)
    unused = given.model_dump(mode="json", include={*ALGORITHMS} - {*written})
    stored = upgraded_settings(written) | unused
    kept = Config.model_fields.keys() - Config.scoped(Scope.LIMIT, Scope.COMMAND)
    hook = stored.get("hook") or ""
    if hook.startswith("__main__:") and "hook" not in given.model_fields_set:
        logger.warning("the run's hook, %s, was defined in a script, and is left out.", hook)
        stored["hook"] = None
    given_secrets = dict(secret_arguments.known)
    before = validated({name: value for name, value in stored.items() if name in kept})
    secret_arguments.known.update(given_secrets)  # in place of any that an earlier release has stored
    overrides = given.model_dump(mode="json", exclude_unset=True)
    config = validated(merged(before.model_dump(mode="json", include=kept), overrides))
    _check_code(config, given, path, written)
    training = Config.scoped(Scope.TRAINING)
    old, new = (each.model_dump(mode="json", include=training) for each in (before, config))
    changes = "; ".join(differences(old, new))
    if changes and not given.allow_changes:
        raise UsageError(
            f"the run in {path} has other settings: {changes}",
            "Use another --run-dir for a new run, or --allow-changes to go on with these.",
        )
    if changes:
        logger.warning("resuming with changed settings: %s", changes)
    return config, bool(changes)


def _check_code(config: Config, given: Config, path: Path, written: Mapping[str, Any]) -> None:
    """Refuse code that only the config of someone else's run names."""
    needed, named = (trust.code_in(each.model_dump(mode="json")) for each in (config, given))
    unnamed = {name: key for name, key in needed.items() if name not in named}
    if unnamed and not trust.is_trusted(path, written):
        flags = [
            f"--wrapper {name}" if key == "wrappers" else f"--set {key}={name}"
            for name, key in unnamed.items()
        ]
        raise UsageError(
            f"the run in {path} names code, and has no signature of this account for it",
            f"If you trust that code, name it: {printable(' '.join(flags))}",
        )


def refreshed_record(path: Path, stored: RunRecord) -> RunRecord:
    """Update a record that is older than the run's checkpoints, and skip the numbers that it missed."""
    record = run_files.with_unlisted_checkpoints(path, stored)
    if record == stored:
        return record
    logger.warning("%s is older than %s, which is used.", path / run_files.RECORD, record.resume_from[0])
    endings = (file.suffix[1:] for file in (path / run_files.EVENTS).glob("events.*"))
    return replace(
        record,
        generation=max([record.generation, *(int(each) for each in endings if each.isdigit())]),
        next_version=record.next_version + VERSION_BLOCK,
        next_seed=record.next_seed + SEED_BLOCK,
        finished=None,
    )


def remaining_changes(record: RunRecord, config: Config, path: Path) -> dict[str, Any]:
    """Return what `set-env` has changed, without any argument that this resume gives a new value."""
    before = EnvironmentSpec.from_settings(run_files.read_json(path / run_files.CONFIG)).arguments
    return {
        key: each for key, each in record.env_changes.items() if config.env_args.get(key) == before.get(key)
    }


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Describe each setting of `new` whose value is not that in `old`."""
    for name, value in new.items():
        was = old.get(name)
        if isinstance(value, Mapping) and isinstance(was, Mapping):
            yield from differences(was, dict.fromkeys(was) | dict(value), f"{prefix}{name}.")
        elif value != was:
            was, value = ("unset" if each is None else each for each in (was, value))
            yield f"{prefix}{name} was {was}, and is now {value}"
