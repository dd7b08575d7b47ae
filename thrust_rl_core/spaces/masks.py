"""Action masks, from the forms in which environments give them to one row of flags."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import UsageError, printable
from thrust_rl_core.spaces.actions import ActionSpace
from thrust_rl_core.spaces.leaves import KeyPath, Leaf
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import findings

KEY = "action_mask"
CLOSED = -1e9  # the logit of a masked choice; finite, so that 0 · log 0 is 0
SWITCHES = (
    "For MultiBinary, 0 means off, 1 means on and 2 means either. For flags that say what may be on, "
    "return 2 * flags."
)


def mask_in(*places: Any) -> Any:
    """Return the mask in the first of these, an observation or an `info`, that has one."""
    for place in places:
        if isinstance(place, Mapping) and (mask := place.get(KEY)) is not None:
            return mask
    return None


def flat_mask(mask: Any, space: ActionSpace) -> Array | None:
    """Return a flag for each choice of each element in turn. Continuous actions have no mask.

    The mask of a Dict or a Tuple is either flat, or nested as the action is. A part may then be left out.
    """
    if mask is None or space.continuous:
        return None
    if not space.is_nested:
        flags = _leaf_flags(mask, space.leaf)
    elif _has_parts(mask):
        given = dict(_parts(mask, {leaf.path for leaf in space.discrete_leaves}))
        flags = np.concatenate([_leaf_flags(given.get(leaf.path), leaf) for leaf in space.discrete_leaves])
    else:
        flags = _checked(np.ravel(mask), space, space.mask_width)
    return with_a_choice(flags, space)


def with_a_choice(flags: Array, space: ActionSpace) -> Array:
    """Open all the choices of an element that has none open, since something must be chosen."""
    opened: Array = flags | np.repeat(~np.logical_or.reduceat(flags, space.mask_starts), space.choices)
    return opened


def masks_in(observations: Sequence[Array], spaces: Spaces) -> Array | None:
    """Return the flat masks [N, choices] that are part of a batch of observations, if they have any."""
    if spaces.action.continuous or not any(leaf.path[:1] == (KEY,) for leaf in spaces.observation.leaves):
        return None
    joined = map(spaces.observation.join, zip(*observations, strict=True))
    return np.array([flat_mask(mask_in(each), spaces.action) for each in joined])


def _has_parts(mask: Any) -> bool:
    is_list = isinstance(mask, tuple | list)
    return isinstance(mask, Mapping) or (is_list and len(mask) > 0 and not np.isscalar(mask[0]))


def _parts(mask: Any, paths: set[KeyPath], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if path in paths:
        yield path, mask
    elif _has_parts(mask):
        for key, part in mask.items() if isinstance(mask, Mapping) else enumerate(mask):
            yield from _parts(part, paths, (*path, key))
    elif mask is not None:
        raise UsageError(
            f"an action mask has entries at {printable(str(list(path)))}, where the action has no choices",
            "Nest the mask as the action is, with None for a continuous part.",
        )


def _leaf_flags(mask: Any, leaf: Leaf) -> Array:
    width = int(leaf.choices.sum())
    flags = np.ones(width, bool) if mask is None else _flattened(mask)
    if leaf.kind == "MultiBinary" and len(flags) == leaf.size:
        if flags.dtype == bool:
            findings.warn(f"the mask of {leaf} has a flag for each switch, which leaves no choice", SWITCHES)
        # As Gymnasium has it, an entry is 0, 1, or 2 for either.
        flags = np.stack([flags != 1, flags != 0], axis=1).ravel()
    return _checked(flags, leaf, width)


def _checked(flags: Array, space: object, width: int) -> Array:
    if len(flags) != width:
        raise UsageError(
            f"an action mask has {len(flags)} entries, but {space} has {width} choices",
            "Give one entry for each choice.",
        )
    return flags.astype(bool)


def _flattened(mask: Any) -> Array:
    if _has_parts(mask) and not isinstance(mask, Mapping):
        return np.concatenate([_flattened(part) for part in mask])
    return np.ravel(mask)
