"""Measuring policies on whole episodes."""

import copy
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from thrust_rl_core.errors import UsageError
from thrust_rl_core.policy.distributions import random_member
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.policy_mapping import policy_of, sides
from thrust_rl_core.rollout.info_metrics import InfoMetrics
from thrust_rl_core.spaces.columns import default_column
from thrust_rl_core.spaces.masks import flat_mask
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_simulator.envs.adapters import Events, Turn, copy_seeds, make_adapter, seeded_globals
from thrust_rl_simulator.envs.factory import Env
from thrust_rl_simulator.envs.spaces import agents_of, spaces_of_newcomer
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog


@dataclass(frozen=True)
class Evaluation:
    mean_return: float
    std_return: float
    episodes: int
    mean_length: float
    capped_episodes: int  # those that were cut off at the limit on steps
    returns: list[float]  # with several agents, the mean of those that were measured
    success_rate: float | None  # by `is_success` or `success` in the last `info`, if any episode has either
    # Against an opponent: `wins`, `draws` and `losses`, in all and under `seats` for each.
    outcomes: dict[str, Any] = field(default_factory=dict)


class Player:
    """Acts for any agent: by its policy, or with no snapshots at random."""

    def __init__(self, snapshots: Mapping[str, Snapshot], seed: int, stochastic: bool = False) -> None:
        self._random, self._stochastic = np.random.default_rng(seed), stochastic
        self._policies = {name: Policy(snapshot, seed=self._random) for name, snapshot in snapshots.items()}
        self._roles = next(iter(snapshots.values())).roles if snapshots else ()
        self._at_random = False

    def at_random(self) -> "Player":
        """Return a player for the same seats that acts at random."""
        player = copy.copy(self)
        player._at_random = True
        return player

    @property
    def has_roles(self) -> bool:
        return bool(self._roles)

    def policy_id(self, agent: str) -> str | None:
        return policy_of(agent, self._roles) if self._roles else None

    def check(self, agent: str, spaces: Spaces, env: str) -> None:
        if (name := self.policy_id(agent)) is None:
            return
        if name not in self._policies:
            raise UsageError(
                f"{agent} follows the policy {name}, which this source lacks",
                "Use the run directory, or give an --opponent.",
            )
        if difference := spaces.difference(self._policies[name].spaces):
            raise UsageError(f"the policy does not fit {env}: {difference}", "Check --env and --env-arg.")

    def plays(self, agent: str) -> bool:
        return not self._roles or self.policy_id(agent) in self._policies

    def seed_actions(self, seed: int) -> None:
        self._random.bit_generator.state = np.random.default_rng([seed, 1]).bit_generator.state

    def reset(self, agent: str | None = None) -> None:
        """Mark the start of an episode, for all agents or for one that may come back."""
        for policy in self._policies.values():
            policy.reset(agent)

    def act(self, agent: str, spaces: Spaces, turn: Turn) -> Any:
        if not self._at_random and (name := self.policy_id(agent)) is not None:
            policy = self._policies[name]
            mask = turn.mask
            if mask is None and policy.snapshot.masked:  # an environment may give masks only at times
                mask = default_column("action_mask", spaces.action, 1)[0]
            return policy.act(turn.observation, stochastic=self._stochastic, action_mask=mask, agent=agent)
        return random_member(spaces.action, flat_mask(turn.mask, spaces.action), self._random)


class _Episode(NamedTuple):
    returns: dict[str, float]
    length: int
    capped: bool
    success: float | None


# Takes the actions, of which there are none after a reset, and what followed.
Watch = Callable[[Mapping[str, Any], Events], None]


class EpisodeRunner:
    """Runs episodes of one environment, each from a seed of its own."""

    def __init__(
        self,
        env: Env,
        name: str,
        max_steps: int,
        watchdog: Watchdog | None = None,
        watch: Watch = lambda actions, events: None,
    ) -> None:
        """Wrap an environment. `watch` is called after each reset and step."""
        self._name = name
        self._max_steps = max_steps
        self._watchdog = watchdog or Watchdog()
        self._watch = watch
        with user_code(name):
            self._adapter, self._agents = make_adapter(env), agents_of(env)

    def measure(self, player: Player, episodes: int, seed: int, policy: str | None = None) -> Evaluation:
        """Let the player act for all agents, and measure them all, or those of one policy."""
        for agent, spaces in self._agents.items():
            player.check(agent, spaces, self._name)
        played = [self._play(lambda agent: player, each) for each in copy_seeds(seed, episodes)]
        returns = []
        for totals in (each.returns for each in played):
            measured = [totals[agent] for agent in totals if policy in (None, player.policy_id(agent))]
            returns.append(statistics.fmean(measured or [0]))
        return _summary(returns, played)

    def play(self, player: Player, seed: int) -> None:
        """Run one episode, for the sake of what `watch` sees."""
        for agent, spaces in self._agents.items():
            player.check(agent, spaces, self._name)
        self._play(lambda agent: player, seed)

    def match(
        self, player: Player, opponent: Player, episodes: int, seed: int, policy: str | None = None
    ) -> Evaluation:
        """Give the player each side in turn, on the same seeds. It wins with more than any other side."""
        if len(self._agents) < 2:
            raise UsageError(
                f"an opponent needs an environment with several agents, and {self._name} has one."
            )
        side_of = sides(self._agents, max(player, opponent, key=lambda each: each.has_roles).policy_id)
        playable = filter(player.plays, self._agents)
        ours = [agent for agent in playable if policy in (None, player.policy_id(agent))]
        seats = list(dict.fromkeys(side_of[agent] for agent in ours))
        if not seats:
            raise UsageError(f"no agent of {self._name} follows this policy", "Check --env.")
        for seat in seats:
            for agent, spaces in self._agents.items():
                (player if side_of[agent] == seat else opponent).check(agent, spaces, self._name)
        seeds, played, returns = copy_seeds(seed, episodes), [], []
        counts = {seat: Counter(wins=0, draws=0, losses=0) for seat in seats}
        for index in range(episodes):
            seat = seats[index % len(seats)]
            team = {agent: player for agent, side in side_of.items() if side == seat}
            player_of = defaultdict(lambda: opponent, team).__getitem__
            played.append(self._play(player_of, seeds[index // len(seats)]))
            by_side = defaultdict[str, list[float]](list)
            for agent, total in played[-1].returns.items():
                by_side[side_of.get(agent, agent)].append(total)
            scores = {side: statistics.fmean(totals) for side, totals in by_side.items()}
            score, best = scores.pop(seat, 0.0), max(scores.values(), default=0.0)
            counts[seat]["wins" if score > best else "losses" if score < best else "draws"] += 1
            returns.append(score)
        totals = {kind: sum(each[kind] for each in counts.values()) for kind in ("wins", "draws", "losses")}
        return _summary(returns, played, **totals, seats={seat: dict(each) for seat, each in counts.items()})

    def _play(self, player_of: Callable[[str], Player], seed: int) -> _Episode:
        returns, length = defaultdict[str, float](float), 0
        actions: dict[str, Any] = {}
        with seeded_globals(seed), user_code(self._name):
            for player in dict.fromkeys(map(player_of, self._agents)):
                player.reset()
            self._watchdog.enter(Phase.RESET)
            events = self._adapter.reset(seed)
            while True:
                self._watch(actions, events)
                for agent, reward in events.rewards.items():
                    returns[agent] += reward
                for agent in events.endings:
                    player_of(agent).reset(agent)
                if not events.turns or events.abandoned or length == self._max_steps:
                    capped = bool(events.turns) and length == self._max_steps
                    return _Episode(returns, length, capped, _success(events))
                actions = {
                    agent: player_of(agent).act(agent, self._spaces_of(agent), turn)
                    for agent, turn in events.turns.items()
                }
                self._watchdog.enter(Phase.STEP)
                events, length = self._adapter.step(actions), length + 1

    def _spaces_of(self, agent: str) -> Spaces:
        if agent not in self._agents:
            self._agents[agent] = spaces_of_newcomer(self._adapter.env, agent)
        return self._agents[agent]


def _success(last: Events) -> float | None:
    reader = InfoMetrics(("is_success", "success"))
    flags = [max(values.values()) > 0 for values in map(reader.read, last.infos.values()) if values]
    return statistics.fmean(flags) if flags else None


def _summary(returns: list[float], played: list[_Episode], **outcomes: Any) -> Evaluation:
    length, capped = statistics.fmean(each.length for each in played), sum(each.capped for each in played)
    mean, std = float(np.mean(returns)), float(np.std(returns))
    successes = [each.success for each in played if each.success is not None]
    rate = sum(successes) / len(played) if successes else None
    return Evaluation(mean, std, len(returns), length, capped, returns, rate, outcomes)
