"""The schema of experience: the dtype, shape and default of each column of steps."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from thrust_rl_core.arrays import FLOAT32_MAX, Array
from thrust_rl_core.errors import FormatError, UsageError, printable
from thrust_rl_core.spaces.actions import ActionSpace
from thrust_rl_core.spaces.leaves import Leaf


class Column(NamedTuple):
    dtype: type | None  # None for that of the action space
    width: Callable[[ActionSpace], int] | None = None  # None for one number in each step
    default: float | None = None  # for the steps that lack it; a column without a default is required


COLUMNS = {
    "action": Column(None, lambda action: action.size),
    "reward": Column(np.float32),
    "terminated": Column(np.bool_),
    "truncated": Column(np.bool_),
    "log_prob": Column(np.float32),
    "policy_version": Column(np.int64),
    "value": Column(np.float32, default=np.nan),
    "action_mask": Column(np.bool_, lambda action: action.mask_width, default=True),
    "memory": Column(np.float32, default=0.0),  # a GRU's state before the step; its policy sets the width
}
REQUIRED_COLUMNS = [name for name, column in COLUMNS.items() if column.default is None]
INFO = "info/"  # followed by a key, it names an optional column of that value of the environment's `info`
_INFO_COLUMN = Column(np.float64, default=np.nan)


def make_columns(**values: Any) -> dict[str, Array]:
    """Convert the values of some steps to their columns' dtypes, and leave out any column that is None."""
    return {name: np.asarray(each, COLUMNS[name].dtype) for name, each in values.items() if each is not None}


def info_columns(infos: Sequence[Mapping[str, float]]) -> dict[str, Array]:
    """Return a column for each key that any of these steps' infos has."""
    keys = sorted({key for info in infos for key in info})
    return {INFO + key: np.array([info.get(key, np.nan) for info in infos], np.float64) for key in keys}


def default_column(name: str, action: ActionSpace, steps: int) -> Array:
    """Return a column that holds its default, or zeros if it has none."""
    dtype, shape = _layout(name, action)
    default = COLUMNS[name].default
    return np.full((steps, *shape), default, dtype) if default else np.zeros((steps, *shape), dtype)


def stack_optional(name: str, values: Sequence[Any]) -> Array | None:
    """Stack an optional column, with its default wherever a value is None. If all are, return None."""
    if not (given := [each for each in values if each is not None]):
        return None
    default = np.full_like(given[0], COLUMNS[name].default)
    return np.array([default if each is None else each for each in values], COLUMNS[name].dtype)


def concatenate_columns(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Put sets of columns end to end. A part that lacks an optional column gets its default."""

    def column_of(part: Mapping[str, Array], name: str, like: Array) -> Array:
        if name in part:
            return part[name]
        default = COLUMNS.get(name, _INFO_COLUMN).default
        return np.full((len(part["reward"]), *like.shape[1:]), default, like.dtype)

    present = {name: column for part in parts for name, column in part.items()}
    return {
        name: np.concatenate([column_of(part, name, like) for part in parts])
        for name, like in present.items()
    }


def checked_reward(value: Any, function: str) -> float:
    """Return what a user's function gave as a reward, and refuse anything but one finite number."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf" or not abs(float(array.item())) <= FLOAT32_MAX:
        raise UsageError(f"{function} returned {value!r:.60}", "Return one finite number.")
    return float(array.item())


def check_columns(columns: Mapping[str, Array], action: ActionSpace, memory_width: int = 0) -> None:
    """Refuse columns that do not fit the schema and the action space, or are not finite."""
    if memory_width and "memory" not in columns:
        raise FormatError("the steps of a policy with a GRU need the column memory")
    for name, values in columns.items():
        layout = (np.float32, (memory_width,)) if name == "memory" else _layout(name, action)
        if not (name in COLUMNS or name.startswith(INFO)) or layout[1] == (0,):
            raise FormatError(f"this learner does not know the column {printable(name, 64)}")
        _check_layout(printable(name, 64), values, *layout)
    for leaf, part in zip(action.leaves, action.parts, strict=True):
        _check_values("an action", columns["action"][:, part], leaf)
    if "action_mask" in columns:
        chosen = action.chosen(columns["action"])
        if not np.take_along_axis(columns["action_mask"], chosen, axis=1).all():
            raise FormatError("an action is one that its mask rules out")
    for name in ("reward", "log_prob", "memory"):
        if name in columns and not np.isfinite(columns[name]).all():
            raise FormatError(f"a {name} is NaN or infinite")


def check_observations(observations: Sequence[Array], leaves: Sequence[Leaf]) -> None:
    """Refuse observations that do not fit their space, or are not finite."""
    if len(observations) != len(leaves):
        raise FormatError(f"its observations have {len(observations)} leaves, not {len(leaves)}")
    for leaf, values in zip(leaves, observations, strict=True):
        _check_layout("observation", values, leaf.wire_dtype, leaf.shape)
        _check_values("an observation", values, leaf)


def _layout(name: str, action: ActionSpace) -> tuple[Any, tuple[int, ...]]:
    dtype, width, _ = COLUMNS.get(name, _INFO_COLUMN)
    return dtype or action.dtype, (width(action),) if width else ()


def _check_layout(name: str, values: Array, dtype: np.typing.DTypeLike, shape: tuple[int, ...]) -> None:
    if values.dtype != dtype or values.shape[1:] != shape:
        raise FormatError(f"each {name} is {values.dtype} {values.shape[1:]}, not {np.dtype(dtype)} {shape}")


def _check_values(what: str, values: Array, leaf: Leaf) -> None:
    # A box's bounds are not enforced: many environments overstep theirs, and actions travel unclipped.
    if leaf.kind != "Box":
        flat = values.reshape(len(values), leaf.size)
        is_whole = flat.dtype.kind != "f" or (flat == flat.round()).all()
        if not is_whole or (flat < leaf.low).any() or (flat > leaf.high).any():
            raise FormatError(f"{what} is outside {leaf}")
    elif values.dtype.kind == "f":
        largest = float(max(-values.min(initial=0), values.max(initial=0)))
        if not largest <= FLOAT32_MAX:
            raise FormatError(f"{what} is NaN or infinite")
