"""The settings that `tune` and a population vary, and the values that each may take."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from thrust_rl_core.config.loading import changed, flattened, parse_assignment
from thrust_rl_core.config.schema import Config
from thrust_rl_core.config.section import Scope
from thrust_rl_core.errors import UsageError

DEFAULT_SEARCHES = {
    "a2c": ("lr=2e-4..5e-3:log", "gamma=0.95,0.99,0.997", "entropy_coef=1e-4..0.05:log"),
    "ppo": ("lr=1e-4..3e-3:log", "gamma=0.95,0.99,0.995", "entropy_coef=1e-4..0.05:log", "epochs=3..12"),
    "sac": ("lr=2e-4..3e-3:log", "gamma=0.95,0.99,0.997", "tau=0.005..0.1:log", "n_steps=1,3,5"),
    "dqn": ("lr=2e-4..3e-3:log", "gamma=0.95,0.99,0.997", "tau=0.005..0.1:log", "n_steps=1,3,5"),
}
_FORMS = "Write KEY=a,b,c or KEY=low..high or KEY=low..high:log."


@dataclass(frozen=True)
class Range:
    """The values of one setting: some `choices`, or else the numbers from `low` to `high`."""

    key: str
    choices: tuple[Any, ...] = ()
    low: float = 0  # an int where the setting takes whole numbers
    high: float = 0
    log: bool = False

    @classmethod
    def parse(cls, text: str, config: Config) -> "Range":
        """Read KEY=VALUES, and check each choice or end as that setting of `config`."""
        key, _, values = (part.strip() for part in text.partition("="))
        key = key.replace("-", "_")
        if interval := re.fullmatch(r"([^,/]*?)\.\.([^,/]*?)(:log)?", values):
            low, high = (_read(config, key, end.strip()) for end in interval.group(1, 2))
            if not all(type(end) in (int, float) for end in (low, high)):
                raise UsageError(f"{key} takes no range of numbers", f"List its values, as {key}=a,b.")
            if low >= high:
                raise UsageError(f"the range {values} of {key} is empty", "Put the lower end first.")
            if interval[3] and low <= 0:
                raise UsageError(f"the range {values} of {key} has no logarithm", "Start it above 0.")
            return cls(key, (), low, high, bool(interval[3]))
        words = dict.fromkeys(map(str.strip, re.findall(r"\s*\[.*?\]|[^,]+", values)))
        if not (key and any(words)):
            raise UsageError(f"{text!r} names no values to search", _FORMS)
        return cls(key, tuple(_read(config, key, word) for word in words if word))

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


def search_ranges(config: Config, algo: str, keys: Collection[str] | None = None) -> list[Range]:
    """Return the ranges of `config.search`, or else the algorithm's default ones that are not set.

    A resumed config has every setting set, so it needs the `keys` that were searched before.
    """
    if not (config.search or algo in DEFAULT_SEARCHES):
        raise UsageError(f"{algo} has no default search", "Give one, as in: --search lr=1e-4..1e-2:log")
    given = dict(flattened(config.model_dump(exclude_unset=True)))
    defaults = (f"{algo}.{text}" for text in DEFAULT_SEARCHES.get(algo, ()))
    named = {text.partition("=")[0]: text for text in defaults}
    unset = [text for key, text in named.items() if (key in keys if keys else key not in given)]
    if config.lr:
        unset = [text for text in unset if not text.startswith(f"{algo}.lr=")]
    ranges = {each.key: each for each in (Range.parse(text, config) for text in config.search or unset)}
    if not ranges:
        raise UsageError("every setting of the default search is fixed", "Give --search.")
    for key in ranges:
        section = key.partition(".")[0]
        if section not in Config.scoped(Scope.TRAINING) - Config.scoped(Scope.TASK, Scope.STUDY):
            raise UsageError(f"{key} cannot be searched", "Search the settings of learning, such as lr.")
        if section in DEFAULT_SEARCHES and section != algo and "algo" not in ranges:
            raise UsageError(f"{key} has no effect on {algo}", f"Pass --algo {section}.")
        if key == f"{section}.lr" and (config.lr or "lr" in ranges):
            raise UsageError(f"{key} has no effect, since lr replaces it", "Leave one of them out.")
    return list(ranges.values())


def _read(config: Config, key: str, word: str) -> Any:
    """Return a word as the value that the config makes of it for this key."""
    with_value = changed(config, dict([parse_assignment(f"{key}={word}")]))
    return dict(flattened(with_value.model_dump(mode="json"))).get(key)
