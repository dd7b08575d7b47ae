"""The values of an environment's `info` that are reported as metrics."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from thrust_rl_core.fragment import InfoSums


class InfoMetrics:
    """Sums the chosen values of `info` until they are sent."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.begin(keys)

    def begin(self, keys: Iterable[str]) -> None:
        """Report these keys from now on, and discard the sums so far."""
        self._paths = {key: key.split(".") for key in keys}
        self._sums: dict[str, tuple[float, int]] = {}

    def read(self, info: Any) -> dict[str, float]:
        """Count one step's values, and return them. Whatever is not a finite number is passed over."""
        values = {}
        for key, path in self._paths.items() if info else ():
            if (found := _at(info, key, path)) is not None and math.isfinite(value := _as_number(found)):
                values[key] = value
                total, count = self._sums.get(key, (0.0, 0))
                self._sums[key] = (total + value, count + 1)
        return values

    def take(self) -> InfoSums:
        """Return the sums since the last call."""
        sums, self._sums = self._sums, {}
        return sums


def _at(info: Any, key: str, path: list[str]) -> Any:
    if isinstance(info, Mapping) and key in info:
        return info[key]
    for part in path:
        info = info.get(part) if isinstance(info, Mapping) else None
    return info


def _as_number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, str) else float(np.asarray(value).item())
    except (TypeError, ValueError, OverflowError):
        return math.nan
