"""Layering the settings: flags beat environment variables, which beat the file, which beats the preset."""

import ast
import json
import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from thrust_rl_core.config.algorithms import SACConfig
from thrust_rl_core.config.files import holds_variables, read_settings
from thrust_rl_core.config.presets import HINDSIGHT_DEFAULTS, PRESETS
from thrust_rl_core.config.schema import Config
from thrust_rl_core.config.section import Scope, Section
from thrust_rl_core.config.values import ALGORITHMS
from thrust_rl_core.errors import UsageError, suggestion

logger = logging.getLogger(__name__)

Settings = dict[str, Any]

_PREFIX = "THRUST_RL_"
ARGUMENTS = ("env_args.", "algo_args.", "observations.encoder_args.")
_OTHER_VARIABLES = {"config", "token", "token_file", "admin_token", "admin_token_file", "token_folder"}
# docker-compose.yml reads these.
_OTHER_VARIABLES |= {"base_image", "build_network", "folder", "image_prefix", "packages", "torch_index"}
_OTHER_VARIABLES |= {"pip_options", "port", "public_port"}


def load_config(
    flags: Mapping[str, Any] | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Config:
    """Build a validated config. Keys of `flags` may be dotted, and its `None` values are skipped."""
    file = file or environ.get(f"{_PREFIX}CONFIG")
    path = Path(file).expanduser() if file else None
    from_file = _from_file(path) if path else {}
    given = (item for item in (flags or {}).items() if item[1] is not None)
    over = merged(_nested(_from_variables(environ)), _nested(given))
    settings = merged(from_file, over)

    def place(key: Sequence[Any]) -> str:
        return f"{path}: " if _depth(from_file, key) > _depth(over, key) else ""

    settings = merged(PRESETS.get(str(settings.get("preset")), {}), settings)
    config = validated(settings, place)
    return validated(merged(HINDSIGHT_DEFAULTS, settings), place) if config.hindsight.enabled else config


def parse_assignment(text: str, within: str = "") -> tuple[str, Any]:
    """Split KEY=VALUE. Only an argument for the user's code gets a type here; the schema reads the rest."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"{text!r} should be KEY=VALUE.")
    key = within + key.strip()
    return key, _guess_type(value) if f"{key}.".startswith(ARGUMENTS) else value


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> Settings:
    result = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_tables else value
    return result


def validated(settings: Mapping[str, Any], place: Callable[[Sequence[Any]], str] = lambda key: "") -> Config:
    """Build a config. `place` says where a wrong key was set."""
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(place(problem["loc"]) + _explain(problem)) from error


def changed(config: Config, settings: Mapping[str, Any]) -> Config:
    """Return a config with other values for these dotted keys."""
    return validated(merged(config.model_dump(mode="json", exclude_unset=True), _nested(settings.items())))


def ignored_settings(config: Config, algorithms: Collection[str]) -> list[str]:
    """Return the settings that were given for another algorithm than these, or another variant of SAC."""
    preset = PRESETS.get(config.preset or "", {})
    implied = merged(preset, HINDSIGHT_DEFAULTS) if config.hindsight.enabled else preset
    defaults = dict(flattened(validated(implied).model_dump()))
    of_others = config.model_dump(include={*ALGORITHMS} - {*algorithms})
    if "sac" in algorithms and config.sac.variant == "classic":
        of_others |= config.model_dump(include={"sac": SACConfig.scoped(Scope.XQC)})
    return [key for key, value in flattened(of_others) if value != defaults[key]]


def known_keys(section: type[Section] = Config) -> Iterator[str]:
    """Yield the dotted name of every setting."""
    for name, field in section.model_fields.items():
        yield name
        if isinstance(field.default_factory, type) and issubclass(field.default_factory, Section):
            yield from (f"{name}.{key}" for key in known_keys(field.default_factory))


def _from_file(path: Path) -> Settings:
    settings = read_settings(path)
    return _nested(_from_variables(settings) if holds_variables(path) else settings.items())


def _depth(settings: Any, key: Sequence[Any]) -> int:
    """Count the leading parts of a nested key that are set."""
    if key and isinstance(settings, Mapping) and key[0] in settings:
        return 1 + _depth(settings[key[0]], key[1:])
    return 0


def _guess_type(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        try:
            return json.loads(json.dumps(parse(text)))
        except (ValueError, SyntaxError, TypeError):
            continue
    return text


def _nested(items: Iterable[tuple[Any, Any]]) -> Settings:
    settings: Settings = {}
    for key, value in items:
        first, *rest = str(key).split(".")
        for part in reversed(rest):
            value = {part: value}
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if value is not None:  # in YAML, a key or section with nothing after it
            _merge_into(settings, first.replace("-", "_"), value)
    return settings


def _merge_into(settings: Settings, key: str, value: Any) -> None:
    """Do as `merged` does for one key, without copying what is there."""
    if isinstance(value, Mapping):
        if not isinstance(settings.get(key), dict):
            settings[key] = {}
        for inner, each in value.items():
            _merge_into(settings[key], inner, each)
    else:
        settings[key] = value


def _from_variables(environ: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    keys = set(known_keys())
    for variable, value in sorted(environ.items()):
        name = variable.removeprefix(_PREFIX)
        key = name.lower().replace("__", ".")
        if name == variable or not value.strip() or key in _OTHER_VARIABLES or key.startswith("secret_"):
            continue
        if key.startswith(tables := (*ARGUMENTS, "policies.")):  # whose keys keep their case
            table = next(each for each in tables if key.startswith(each))
            yield parse_assignment(f"{table}{name.split('__', table.count('.'))[-1]}={value.strip()}")
        elif key in keys:
            yield parse_assignment(f"{key}={value.strip()}")
        else:
            variables = (_PREFIX + known.upper().replace(".", "__") for known in keys | _OTHER_VARIABLES)
            hint = suggestion(variable, variables)
            logger.warning("%s is not a setting, and is ignored.%s", variable, hint)


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        keys = list(known_keys())
        elsewhere = [known for known in keys if known.rpartition(".")[2] == problem["loc"][-1]]
        hint = f" Did you mean {' or '.join(elsewhere)}?" if elsewhere else suggestion(key, keys)
        return f"unknown setting {key}.{hint or ' See docs/configuration.md.'}"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if problem["type"] == "model_type":
        reason = f"it is a section, so set a key in it, as {key}.KEY=VALUE"
    elif problem["type"] == "string_pattern_mismatch":
        reason = "it should be auto, cpu, cuda or cuda:N"
    elif problem["type"] == "value_error" and isinstance(problem["input"], Mapping):
        return f"{reason}."
    return f"{key} cannot be {problem['input']!r:.60}: {reason[0].lower()}{reason[1:]}."


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value under its dotted key."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
