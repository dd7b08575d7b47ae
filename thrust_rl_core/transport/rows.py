"""Fragments to and from `Experience` rows, the form that is simplest to write in another language."""

from collections.abc import Sequence

import numpy as np

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.arrays import Array, decode_array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment, Segment
from thrust_rl_core.spaces.columns import REQUIRED_COLUMNS, make_columns, stack_optional
from thrust_rl_core.v1.experience_pb2 import Action, Experience, ExperienceRows


def from_rows(message: ExperienceRows) -> Fragment:
    """Gather rows into segments, and refuse rows that differ in their shapes."""
    runs = _runs(message.rows)
    if not runs:
        raise FormatError("there are no rows")
    if all(row.overlap for row in message.rows):
        raise FormatError("rows marked as overlap must lead up to a new step")
    rows = [row for run in runs for row in run]
    observed = []
    for run in runs:
        observed += [*(row.observation for row in run), run[-1].next_observation]
    if len({len(observation.leaves) for observation in observed}) > 1:
        raise FormatError("the rows' observations differ in their number of leaves")
    observations = [
        _stack("observations", [decode_array(array) for array in leaf])
        for leaf in zip(*(observation.leaves for observation in observed), strict=True)
    ]
    if len({len(row.action_mask) for row in rows} - {0}) > 1:
        raise FormatError("the rows' action masks differ in dtype or shape")
    if len({len(row.memory) for row in rows}) > 1:
        raise FormatError("the rows' memories differ in length")
    try:
        columns = make_columns(
            **{name: [getattr(row, name) for row in rows] for name in REQUIRED_COLUMNS if name != "action"},
            action=_stack("actions", [decode_action(row.action) for row in rows]),
            value=stack_optional("value", [row.value if row.HasField("value") else None for row in rows]),
            action_mask=stack_optional("action_mask", [list(row.action_mask) or None for row in rows]),
            memory=stack_optional("memory", [list(row.memory) or None for row in rows]),
        )
    except OverflowError:
        raise FormatError("a row has an impossible policy version") from None
    segments = [_segment(run) for run in runs]
    return Fragment(segments, observations, columns, message.policy_id or DEFAULT_POLICY)


def _runs(rows: Sequence[Experience]) -> list[list[Experience]]:
    """Group rows into runs of consecutive steps, in the order in which the runs begin."""
    runs: list[list[Experience]] = []
    open_runs: dict[tuple[int, str], list[Experience]] = {}
    for row in rows:
        run = open_runs.get((row.copy, row.agent_id))
        if run is None or not _continues(run[-1], row):
            run = open_runs[row.copy, row.agent_id] = []
            runs.append(run)
        run.append(row)
    return runs


def _continues(previous: Experience, row: Experience) -> bool:
    return (
        not (previous.terminated or previous.truncated)
        and row.episode == previous.episode
        and (not row.HasField("step") or row.step == previous.step + 1)
        and (previous.overlap or not row.overlap)
        and row.observation == previous.next_observation
    )


def _segment(run: list[Experience]) -> Segment:
    first = run[0]
    overlap = sum(row.overlap for row in run)
    return Segment(first.copy, first.episode, first.step, len(run), overlap, first.agent_id)


def _stack(what: str, arrays: list[Array]) -> Array:
    if len({(array.dtype, array.shape) for array in arrays}) > 1:
        raise FormatError(f"the rows' {what} differ in dtype or shape")
    return np.stack(arrays)


def decode_action(action: Action) -> Array:
    match action.WhichOneof("kind"):
        case "discrete":
            return np.array([action.discrete], np.int64)
        case "multi_discrete":
            return np.array(action.multi_discrete.values, np.int64)
        case "continuous":
            return np.array(action.continuous.values, np.float32)
        case _:
            raise FormatError("a row has no action")
