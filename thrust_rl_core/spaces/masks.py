"""Action masks, from the forms in which environments give them to one row of flags."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import UsageError
from thrust_rl_core.spaces.specs import ActionSpace

KEY = "action_mask"
CLOSED = -1e9  # the logit of a masked choice; finite, so that 0 · log 0 is 0


def mask_in(*places: Any) -> Any:
    """Return the mask in the first of these, an observation or an `info`, that has one."""
    for place in places:
        if isinstance(place, Mapping) and (mask := place.get(KEY)) is not None:
            return mask
    return None


def flat_mask(mask: Any, space: ActionSpace) -> Array | None:
    """Return a flag for each choice of each element in turn. Continuous actions have no mask."""
    if mask is None or space.continuous:
        return None
    flags = _flattened(mask)
    if space.leaf.kind == "MultiBinary" and len(flags) == space.size:
        # As Gymnasium has it, an entry is 0, 1, or 2 for either.
        flags = np.stack([flags != 1, flags != 0], axis=1).ravel()
    if len(flags) != space.mask_width:
        raise UsageError(
            f"an action mask has {len(flags)} entries, but {space.leaf} has {space.mask_width} choices",
            "Give one entry for each choice.",
        )
    flags = flags.astype(bool)
    # Something must be chosen, so an element with no open choice has them all.
    opened: Array = flags | np.repeat(~np.logical_or.reduceat(flags, space.mask_starts), space.choices)
    return opened


def _flattened(mask: Any) -> Array:
    if isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flattened(part) for part in mask])
    return np.ravel(mask)
