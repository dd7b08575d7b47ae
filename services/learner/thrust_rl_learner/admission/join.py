"""The reading of a simulator's `Join`, and the checks that it must pass."""

import re
from collections.abc import Iterable

from thrust_rl_core import DEFAULT_POLICY, PROTOCOL_VERSION
from thrust_rl_core.config import Config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.limits import MAX_AGENTS, MAX_COPIES
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1.learner_pb2 import Join
from thrust_rl_learner.admission.policy_specs import Agents

MAX_NAME = 200


def read_join(join: Join) -> tuple[Agents, EnvironmentSpec]:
    if join.protocol_version != PROTOCOL_VERSION:
        raise UsageError(
            f"it speaks protocol {join.protocol_version}, and this learner {PROTOCOL_VERSION}",
            "Install the same thrust-rl on both.",
        )
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", join.simulator_id):
        raise FormatError("a simulator's id is 1 to 64 letters, digits, dots, dashes and underscores")
    if join.copies > MAX_COPIES:
        raise UsageError(f"it has {join.copies} copies, and the limit is {MAX_COPIES}", "Lower --envs.")
    if join.agents:
        if len(join.agents) > MAX_AGENTS or not all(0 < len(name) <= MAX_NAME for name in join.agents):
            raise UsageError(f"it may have {MAX_AGENTS} agents, with names of 1 to {MAX_NAME} characters.")
        agents = {name: Spaces(spaces) for name, spaces in join.agents.items()}
    elif list(join.spaces) in ([DEFAULT_POLICY], [""]):
        agents = {"": Spaces(next(iter(join.spaces.values())))}
    else:
        raise UsageError(f'a Join gives the spaces of one policy, "{DEFAULT_POLICY}", or else its agents.')
    return agents, EnvironmentSpec.from_message(join.environment)


def check_can_run(join: Join, snapshots: Iterable[Snapshot]) -> None:
    """Refuse a simulator that could not run these snapshots."""
    needed, known = max(each.format for each in snapshots), join.snapshot_format or 1
    if (join.wants_snapshots or (join.wants_actions and join.plays_episodes)) and known < needed:
        raise UsageError(
            f"this run's policy has snapshot format {needed}, and the simulator can run only format {known}",
            "Install the learner's thrust-rl on it, or train with --algo a2c or ppo and no memory.",
        )


def check_states(config: Config, agents: Agents) -> None:
    """Refuse a simulator whose spaces lack the state that the run's critic sees, or have one unasked."""
    for spaces in agents.values():
        if spaces.critic_view != config.critic_view:
            kind = "a central critic" if config.has_central_critic else "no central critic"
            raise UsageError(
                f"this run has {kind}, and the simulator's spaces do not fit that",
                "Install the learner's thrust-rl on it, and start it anew.",
            )
