"""The kinds of value in a config, read as people write them."""

import re
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from thrust_rl_core.limits import MAX_LEARNING_RATE

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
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
    """Read "64,64" and "[64, 64]" as a list."""
    if isinstance(value, str):
        return [item for item in value.strip("[]() ").split(",") if item.strip()]
    return value


Real = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Decay = Annotated[Real, Field(ge=0, lt=1)]
Rate = Annotated[Real, Field(gt=0, le=MAX_LEARNING_RATE)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Seconds = Annotated[float, Field(ge=0), BeforeValidator(_duration)]
Duration = Annotated[float, Field(gt=0), BeforeValidator(_duration)]
Widths = Annotated[list[Count], BeforeValidator(_listed)]
