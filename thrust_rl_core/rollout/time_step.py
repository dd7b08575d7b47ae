"""What an environment tells one agent after a reset or a step, and how that and its answer travel."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from thrust_rl_core.arrays import FLOAT32_MAX, Array, decode_array, encode_array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.spaces.actions import ActionSpace
from thrust_rl_core.spaces.columns import check_observations
from thrust_rl_core.spaces.masks import with_a_choice
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1 import experience_pb2 as pb


class TimeStep(NamedTuple):
    """The fields are those of the message `TimeStep`, which explains them."""

    copy: int
    agent: str = ""
    observation: list[Array] | None = None
    mask: Array | None = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    info: Any = None
    first: bool = False

    @property
    def key(self) -> tuple[int, str]:
        return self.copy, self.agent

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated

    @property
    def wants_action(self) -> bool:
        return self.observation is not None and not self.done

    def check(self, spaces: Spaces) -> None:
        """Refuse what no policy should see or learn from."""
        if self.observation is not None:
            check_observations([leaf[None] for leaf in self.observation], spaces.leaves)
        if not abs(self.reward) <= FLOAT32_MAX:
            raise FormatError(f"a reward is {self.reward}")


def encode_time_step(step: TimeStep, info: Mapping[str, float]) -> pb.TimeStep:
    leaves = step.observation
    return pb.TimeStep(
        copy=step.copy,
        agent_id=step.agent,
        observation=None if leaves is None else pb.Observation(leaves=map(encode_array, leaves)),
        action_mask=None if step.mask is None else step.mask.tolist(),
        reward=step.reward,
        terminated=step.terminated,
        truncated=step.truncated,
        info=info,
        first=step.first,
    )


def decode_time_step(message: pb.TimeStep, action: ActionSpace) -> TimeStep:
    if len(message.action_mask) not in (0, action.mask_width):
        raise FormatError(f"an action mask has {len(message.action_mask)} entries, not {action.mask_width}")
    leaves = [decode_array(leaf) for leaf in message.observation.leaves]
    return TimeStep(
        message.copy,
        message.agent_id,
        leaves if message.HasField("observation") else None,
        with_a_choice(np.array(message.action_mask), action) if message.action_mask else None,
        message.reward,
        message.terminated,
        message.truncated,
        {key: value for key, value in message.info.items() if abs(value) <= FLOAT32_MAX},
        message.first,
    )


def encode_action(action: Array, space: ActionSpace) -> pb.Action:
    """Return an action [A] within its bounds, as an environment can take it."""
    values = space.clipped(action).tolist()
    if not space.discrete:
        return pb.Action(continuous=pb.Floats(values=values))
    if not space.is_nested and space.leaf.kind == "Discrete":
        return pb.Action(discrete=values[0])
    return pb.Action(multi_discrete=pb.Integers(values=values))
