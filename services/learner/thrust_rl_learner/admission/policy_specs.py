"""The policies of a run, and which agents follow each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from thrust_rl_core import DEFAULT_POLICY
from thrust_rl_core.config import Config
from thrust_rl_core.config.schema import MemoryConfig
from thrust_rl_core.errors import NotFoundError, UsageError, printable
from thrust_rl_core.limits import MAX_POLICIES
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.policy_mapping import SHARED, PolicyMapping, policy_of
from thrust_rl_core.spaces.specs import Spaces

Agents = Mapping[str, Spaces]  # the only agent of an ordinary environment has an empty name


@dataclass(frozen=True)
class PolicySpecs:
    """The spaces of each policy, and the mapping from agents to policies."""

    spaces: Mapping[str, Spaces]  # by policy, in order of name
    roles: PolicyMapping
    memory: MemoryConfig = field(default_factory=MemoryConfig)

    @classmethod
    def of_agents(cls, config: Config, agents: Agents) -> "PolicySpecs":
        roles, first = _roles(config, agents), dict[str, str]()
        for agent in sorted(agents):
            other = first.setdefault(policy_of(agent, roles), agent)
            if difference := agents[agent].difference(agents[other]):
                raise UsageError(
                    f"{printable(agent, 64)} cannot share a policy with {printable(other, 64)}: {difference}",
                    "Use --set policies=separate, or map them to different policies.",
                )
        if unused := sorted({policy for _, policy in roles} - first.keys()):
            raise UsageError(
                f"no agent follows the policy {unused[0]}",
                f"Check the mapping `policies`: the agents are {printable(', '.join(sorted(agents)))}.",
            )
        if len(first) > MAX_POLICIES:
            raise UsageError(f"a run may have {MAX_POLICIES} policies", "Let agents share them.")
        return cls({policy: agents[first[policy]] for policy in sorted(first)}, roles, config.memory)

    @classmethod
    def of_snapshots(cls, config: Config, snapshots: Mapping[str, Snapshot]) -> "PolicySpecs":
        spaces = {policy: Spaces.from_json(snapshots[policy].spaces) for policy in sorted(snapshots)}
        return cls(spaces, next(iter(snapshots.values())).roles, config.memory)

    def mismatch(self, agents: Agents) -> str | None:
        """Say why these agents cannot follow the policies."""
        for agent, spaces in sorted(agents.items()):
            expected = self.spaces[policy_of(agent, self.roles)]
            if difference := spaces.difference(expected) or spaces.state_difference(expected):
                return f"for {printable(agent, 64)}, {difference}" if agent else difference
        return None

    def difference(self, expected: "PolicySpecs") -> str | None:
        if (list(self.spaces), self.roles) != (list(expected.spaces), expected.roles):
            return f"its policies are {_listed(self)} in place of {_listed(expected)}"
        differences = (spaces.difference(expected.spaces[policy]) for policy, spaces in self.spaces.items())
        return next(filter(None, differences), None)


def named_policies(policies: list[str], name: str) -> list[str]:
    """Return the policies that a request means. An empty name means all."""
    if not name or (name == DEFAULT_POLICY and not policies):
        return policies
    if name not in policies:
        listed = printable(", ".join(policies))
        known = f"This run has {listed}." if policies else "No simulator has joined yet."
        raise NotFoundError(f"there is no policy {printable(name, 64)}. {known}")
    return [name]


def _roles(config: Config, agents: Agents) -> PolicyMapping:
    wanted, first = config.policies, next(iter(agents.values()))
    if "" in agents:
        if isinstance(wanted, dict) or config.self_play.enabled:
            raise UsageError("`policies` and `self_play` need a PettingZoo environment", "Leave them out.")
        return SHARED
    if isinstance(wanted, dict):
        # Exact names, then longer patterns, since not every source of settings keeps their order.
        return tuple(sorted(wanted.items(), key=lambda role: (role[0] not in agents, -len(role[0]), role[0])))
    are_alike = not any(each.difference(first) for each in agents.values())
    if wanted == "shared" or (wanted == "auto" and are_alike):
        return SHARED
    names = {agent: re.sub(r"^\W|[^\w.-]", "_", agent, flags=re.ASCII)[:64] for agent in sorted(agents)}
    if len(set(names.values())) < len(names):
        names = {agent: f"agent_{index}" for index, agent in enumerate(names)}
    return tuple(names.items())


def _listed(policy_specs: PolicySpecs) -> str:
    return printable(", ".join(f"{policy} for {pattern}" for pattern, policy in policy_specs.roles))
