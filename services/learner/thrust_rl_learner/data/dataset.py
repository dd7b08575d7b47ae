"""A source of recorded episodes, and the checks that each must pass."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from thrust_rl_core.arrays import Array
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, UsageError, printable
from thrust_rl_core.fragment import Fragment, Segment, check_steps
from thrust_rl_core.spaces.columns import INFO, default_column
from thrust_rl_core.spaces.leaves import Leaf
from thrust_rl_core.spaces.masks import KEY, flat_mask, masks_in
from thrust_rl_core.spaces.specs import Spaces

ROUNDING = 1e-5  # how far an action, scaled to [-1, 1], may lie beyond its bounds


@dataclass(frozen=True)
class Dataset:
    """Recorded episodes, which are read one at a time, so that there may be more than fit in memory."""

    name: str
    steps: int
    read: Callable[[Spaces], Iterator[Fragment]]
    spaces: Spaces | None = None  # if it states them
    environment: EnvironmentSpec = field(default_factory=lambda: EnvironmentSpec(""))
    is_demonstration: bool = True  # false for a run, which explored
    has_rewards: bool = True

    def episodes(self, spaces: Spaces) -> Iterator[Fragment]:
        """Yield each episode as one segment, and refuse the first that does not fit these spaces."""
        if self.spaces and (difference := self.spaces.difference(spaces)):
            raise UsageError(f"cannot use {self.name}: {difference}", "Use data from this environment.")
        count = 0
        try:
            for episode in self.read(spaces):
                check_steps(episode, spaces)
                yield episode
                count += 1
        except (FormatError, UsageError, OSError) as error:
            problem = printable(getattr(error, "problem", str(error)))
            raise UsageError(
                f"cannot use {self.name}: in episode {count}, {problem}", "Mend the data, or leave it out."
            ) from error
        if not count:
            raise UsageError(f"cannot use {self.name}: it has no whole step", "Leave it out.")


@contextmanager
def reading() -> Iterator[None]:
    """Report whatever a library raises on a file as a `FormatError`."""
    try:
        yield
    except (FormatError, UsageError):
        raise
    except Exception as error:
        raise FormatError(f"the file is cut off, damaged or of another kind ({error!r:.160})") from error


def make_episode(
    spaces: Spaces, observations: Sequence[Any], columns: Mapping[str, Any], infos: Mapping[str, Any]
) -> Fragment:
    """Convert the arrays of T steps, which another program may have written in any dtype.

    `observations` has T + 1 rows for each leaf. `columns` has `action`, `reward`, `terminated` and
    `truncated`, and its actions are nested as their space is. Each of `infos` has a row for each step, or
    one for each observation.
    """
    action, length = spaces.action, len(columns["reward"])
    leaves = [
        _converted("observation", values, length + 1, leaf.wire_dtype, leaf.shape)
        for leaf, values in zip(spaces.observation.leaves, observations, strict=True)
    ]
    steps = {name: default_column(name, action, length) for name in ("log_prob", "policy_version")}
    for name, dtype in {"reward": np.float32, "terminated": bool, "truncated": bool}.items():
        steps[name] = _converted(name, columns[name], length, dtype, ())
    parts = [_action_part(leaf, leaf.of(columns["action"]), length) for leaf in action.leaves]
    steps["action"] = action.rows(parts).astype(action.dtype)
    if len(np.atleast_1d(infos.get(KEY, ()))) == length + 1 and not action.continuous:
        steps[KEY] = np.array([flat_mask(mask, action) for mask in infos[KEY][:length]])
    elif (masks := masks_in([leaf[:length] for leaf in leaves], spaces)) is not None:
        steps[KEY] = masks
    for key, values in infos.items():
        if np.shape(values) in ((length,), (length + 1,)) and np.asarray(values).dtype.kind in "biuf":
            steps[INFO + key] = np.asarray(values[-length:], np.float64)
    return Fragment([Segment(0, 0, 0, length)], leaves, steps)


def consecutive(observations: Sequence[Array], following: Sequence[Array], ends: Array) -> Iterator[slice]:
    """Cut a table of steps wherever an episode ends, or a row does not observe what the one before led to."""
    cuts = ends.copy()
    for now, then in zip(observations, following, strict=True):
        same = (now[1:] == then[:-1]) | (now[1:] != now[1:])  # a NaN is reported later, in its own episode
        cuts[:-1] |= ~same.all(axis=tuple(range(1, same.ndim)))
    stops = [*(np.flatnonzero(cuts[:-1]) + 1).tolist(), len(cuts)]
    return map(slice, [0, *stops], stops)


def _converted(name: str, given: Any, rows: int, dtype: DTypeLike, shape: tuple[int, ...]) -> Array:
    values = np.atleast_1d(given)
    if values.dtype.kind not in "biuf":
        raise FormatError(f"each {name} is {values.dtype}, and not a number")
    # Axes of length 1 may come and go, and a row may be flat.
    sides, own_sides = ([side for side in each if side != 1] for each in (shape, values.shape[1:]))
    if len(values) != rows or own_sides not in (sides, [math.prod(shape)]):
        raise FormatError(f"the {name} array has the shape {values.shape}, and not {(rows, *shape)}")
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    _refuse(~np.isfinite(values) | ~np.isfinite(converted), f"the {name}", "is NaN or infinite")
    if converted.dtype.kind != "f":
        _refuse(converted != values, f"the {name}", f"does not fit {converted.dtype}")
    return converted.reshape(rows, *shape)


def _action_part(leaf: Leaf, given: Any, rows: int) -> Array:
    is_real, span = leaf.kind == "Box", leaf.high - leaf.low
    actions = _converted("action", given, rows, np.float32 if is_real else np.int64, leaf.shape)
    flat, slack = actions.reshape(rows, leaf.size), is_real * ROUNDING * np.where(span < 1e30, span / 2, 1)
    _refuse((flat < leaf.low - slack) | (flat > leaf.high + slack), "the action", f"is outside {leaf}")
    return actions


def _refuse(wrong: Array, subject: str, fault: str) -> None:
    if wrong.any():
        raise FormatError(f"{subject} at step {np.argwhere(wrong)[0, 0]} {fault}")
