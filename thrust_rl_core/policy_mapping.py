"""Which policy each agent follows."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.errors import FormatError, UsageError, printable

POLICY_ID = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"

PolicyMapping = tuple[tuple[str, str], ...]  # patterns of agents, with their policies; the first fit counts
SHARED: PolicyMapping = (("*", DEFAULT_POLICY),)


def policy_of(agent: str, roles: PolicyMapping) -> str:
    for pattern, policy in roles:
        if agent == pattern or fnmatchcase(agent, pattern):
            return policy
    name = printable(agent, 64)
    raise UsageError(
        f"the agent {name} has no policy", f"Add it to the mapping `policies`, as {name} = NAME."
    )


def agents_of(policy: str, roles: PolicyMapping) -> str | None:
    """Name a policy's agents, or return None if it is everybody's."""
    if all(other == policy for _, other in roles):
        return None
    return ",".join(pattern for pattern, other in roles if other == policy)


def checked_mapping(pairs: Iterable[Any]) -> PolicyMapping:
    """Take roles from a file."""
    roles = tuple((str(pattern), str(policy)) for pattern, policy in pairs)
    if not roles or not all(re.fullmatch(POLICY_ID, policy) for _, policy in roles):
        raise FormatError("its roles are malformed")
    return roles


def sides(agents: Iterable[str], policy: Callable[[str], str | None]) -> dict[str, str]:
    """Return each agent's side in a game: its policy, or the agent itself where all share one."""
    policies = {agent: policy(agent) or "" for agent in agents}
    return policies if len(set(policies.values())) > 1 else {agent: agent for agent in policies}
