"""The kinds of value in a config, read as people write them."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, TypeAdapter, ValidationError, WrapValidator

from thrust_rl_core.config.presets import PRESETS
from thrust_rl_core.limits import MAX_LEARNING_RATE
from thrust_rl_core.policy_mapping import POLICY_ID

ALGORITHMS = ("a2c", "ppo", "sac", "dqn")

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_ITEM = re.compile(r"""\s*"[^"]*"|\s*'[^']*'|(?:\([^()]*\)|\[[^][]*\]|[^,])+""")
_TERM = re.compile(r"(\d+\.?\d*|\.\d+)\s*(ms|min|s|m|h|d)\s*")


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _whole(value: Any) -> int:
    """Read 1000000, 1_000_000 and 1e6 alike."""
    try:
        number = Decimal(str(value))
        if abs(number) < 2**63 and number == int(number):
            return int(number)
    except (InvalidOperation, OverflowError):
        pass
    raise ValueError("it should be a whole number, such as 5000 or 1e6")


def _duration(value: Any) -> Any:
    """Read 90, 90s, 1.5m and 1h30m as seconds."""
    if not isinstance(value, str):
        return _number(value)
    text = value.strip().lower()
    if text and not _TERM.sub("", text):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in _TERM.findall(text))
    try:
        return float(text)
    except ValueError:
        raise ValueError("it should be a time, such as 90s, 15m, 60h or 1h30m") from None


def _listed(value: Any) -> Any:
    """Read "64,64" and "[64, 64]" as a list. Brackets within an item, as in "power (kW)", are its own."""
    if isinstance(value, str):
        text = value.strip()
        is_wrapped = re.fullmatch(r"\[([^][]|\[[^][]*\])*\]|\(([^()]|\([^()]*\))*\)", text)
        items = _ITEM.findall(text[1:-1] if is_wrapped else text)
        return [item.strip(" '\"") for item in items if item.strip()]
    return value


def _from_json(value: Any) -> Any:
    """Read text that is a JSON list or object, as a flag or a variable must give one."""
    with suppress(ValueError):
        if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            return json.loads(value)
    return value


def _paths(value: Any) -> Any:
    """Read one path, or a list of them. A comma may be part of a path."""
    value = _from_json(value)
    items = value if isinstance(value, list | tuple) else [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items if item != ""]


def _search(value: Any) -> Any:
    """Read one KEY=VALUES, a list of them, or a table from keys to values."""
    if not isinstance(value := _from_json(value), dict):
        return _paths(value)
    texts = []
    for key, values in value.items():
        if isinstance(values, dict):
            texts += [f"{key}.{text}" for text in _search(values)]
        else:
            texts.append(f"{key}={','.join(map(str, values)) if isinstance(values, list) else values}")
    return texts


def _size(value: Any) -> int:
    try:
        return _whole(value)
    except ValueError:
        with suppress(ValidationError):
            return int(TypeAdapter(ByteSize).validate_python(_number(value)))
    raise ValueError("it should be a size, such as 500MB or 20GiB")


def wrapper_list(value: Any) -> Any:
    value = _listed(_from_json(value))
    items = value if isinstance(value, list | tuple) else [value]
    return [{"name": item} if isinstance(item, str) else item for item in items]


def policy_mapping(value: Any) -> Any:
    value = _from_json(value)
    if value in ("auto", "shared", "separate"):
        return value
    if not (isinstance(value, dict) and value):
        raise ValueError("it should be auto, shared, separate, or a table from agents to policies")
    for policy in value.values():
        if not isinstance(policy, str) or not re.fullmatch(POLICY_ID, policy):
            raise ValueError(
                f"{policy!r} cannot name a policy. Use up to 64 letters, digits, dashes and underscores"
            )
    return {str(agent): policy for agent, policy in value.items()}


def algorithm_name(value: str) -> str:
    if value.lower() not in ALGORITHMS and ":" not in value:
        raise ValueError(f"it should be {', '.join(ALGORITHMS)}, or your own as file.py:Name")
    return value if ":" in value else value.lower()


def _auto_or_positive(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("it should be auto, or a number above 0") from None


def encoder_name(value: str) -> str:
    if value not in ("auto", "none") and ":" not in value:
        raise ValueError("it should be auto, none, or your own as file.py:Name")
    return value


def preset_name(value: str) -> str:
    if value not in PRESETS:
        raise ValueError(f"it should be one of {', '.join(PRESETS)}")
    return value


Real = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Real, Field(gt=0)]
PositiveOrAuto = Annotated[Positive | Literal["auto"], WrapValidator(_auto_or_positive)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Decay = Annotated[Real, Field(ge=0, lt=1)]
Rate = Annotated[Real, Field(gt=0, le=MAX_LEARNING_RATE)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Seconds = Annotated[float, Field(ge=0), BeforeValidator(_duration)]
Duration = Annotated[float, Field(gt=0), BeforeValidator(_duration)]
Widths = Annotated[list[Count], BeforeValidator(_listed)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Paths = Annotated[list[str], BeforeValidator(_paths)]
Search = Annotated[list[str], BeforeValidator(_search)]
Trackers = Annotated[list[Literal["mlflow", "wandb"]], BeforeValidator(_listed)]
Size = Annotated[int, Field(ge=100_000), BeforeValidator(_size)]
