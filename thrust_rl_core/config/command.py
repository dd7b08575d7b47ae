"""A config as the command that would train with it."""

import json
import shlex
from collections.abc import Collection
from functools import cache
from typing import Any

from thrust_rl_core.config.loading import flattened, load_config
from thrust_rl_core.config.schema import Config

_FLAGS = ("preset", "algo", "simulators")


def train_command(config: Config, only: Collection[str] | None = None) -> str:
    """Return a command with the settings that differ from the defaults, or `only` those among them."""
    defaults = _defaults(config.preset if only is None else None)
    given = config.model_dump(mode="json", include=None if only is None else {*only})
    changed = {key: value for key, value in given.items() if value != defaults[key] and key != "env"}

    words = ["thrust-rl", "train", config.env or "ENV"]
    for key in (each for each in _FLAGS if each in changed):
        words += [f"--{key}", str(changed.pop(key))]
    for key, value in changed.pop("env_args", {}).items():
        words += ["--env-arg", f"{key}={_json(value)}"]
    if changed.get("wrappers") and not any(each.args for each in config.wrappers):
        words += [word for each in changed.pop("wrappers") for word in ("--wrapper", each["name"])]
    tables = {key: changed.pop(key) for key in ("policies", "algo_args") if key in changed}
    unchanged = dict(flattened(defaults))
    for key, value in (*tables.items(), *flattened(changed)):
        if key not in unchanged or value != unchanged[key]:
            words += ["--set", f"{key}={value if isinstance(value, str) else _json(value)}"]
    return shlex.join(words)


@cache  # since the advice in every status may have a command
def _defaults(preset: str | None) -> dict[str, Any]:
    return load_config({"preset": preset}, environ={}).model_dump(mode="json") | {"preset": None}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
