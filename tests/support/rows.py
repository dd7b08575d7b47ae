"""Writing a fragment as rows, as a client in another language would."""

import math

from thrust_rl_core.arrays import encode_array
from thrust_rl_core.v1.experience_pb2 import Action, ExperienceRows, Floats, Integers, Observation

SCALAR_COLUMNS = ("reward", "terminated", "truncated", "log_prob", "policy_version")


def to_rows(fragment):
    message = ExperienceRows(policy_id=fragment.policy_id)
    places = [(segment, offset) for segment in fragment.segments for offset in range(segment.length)]
    values, masks = fragment.columns.get("value"), fragment.columns.get("action_mask")
    for index, (segment, offset) in enumerate(places):
        message.rows.add(
            agent_id=segment.agent_id,
            copy=segment.copy,
            episode=segment.episode,
            step=segment.first_step + offset,
            overlap=offset < segment.overlap,
            observation=_observation(fragment, fragment.rows[index]),
            next_observation=_observation(fragment, fragment.rows[index] + 1),
            action=_action_message(fragment.columns["action"][index]),
            value=None if values is None or math.isnan(values[index]) else values[index].item(),
            action_mask=None if masks is None else masks[index].tolist(),
            **{name: fragment.columns[name][index].item() for name in SCALAR_COLUMNS},
        )
    return message


def _observation(fragment, row):
    return Observation(leaves=[encode_array(leaf[row, ...]) for leaf in fragment.observations])


def _action_message(action):
    if action.dtype.kind == "f":
        return Action(continuous=Floats(values=action.tolist()))
    if len(action) == 1:
        return Action(discrete=action.item())
    return Action(multi_discrete=Integers(values=action.tolist()))
