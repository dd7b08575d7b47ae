"""Playing whole episodes with a policy."""

import copy
import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Mapping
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
from thrust_rl_simulator.envs.spaces import agents_of
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog


class Played(NamedTuple):
    """The result of one episode."""

    total_reward: float  # with several agents, the mean of those that were measured
    length: int
    capped: bool  # whether it was cut off at the limit on steps
    success: float | None  # by `is_success` or `success` in the last `info`
    info: dict[str, float]  # `info/KEY` is the mean over its steps, and `final/KEY` the last value
    clipped: int  # the actions of a controller that did not fit their space
    seat: str = ""  # against an opponent
    outcome: str = ""  # then one of `wins`, `draws` and `losses`


class Player:
    """Acts for any agent: by its policy, or with no snapshots at random."""

    def __init__(self, snapshots: Mapping[str, Snapshot], seed: int, stochastic: bool = False) -> None:
        self._random, self._stochastic = np.random.default_rng(seed), stochastic
        self._policies = {name: Policy(snapshot, seed=self._random) for name, snapshot in snapshots.items()}
        self._roles = next(iter(snapshots.values())).roles if snapshots else ()
        self._at_random = False
        self.clipped = 0  # the actions that did not fit their space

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


class Lineup(NamedTuple):
    """Who plays. Against an `opponent`, the player takes each side in turn, on the same seeds."""

    player: Player
    opponent: Player | None = None
    policy: str | None = None  # whose agents are measured; by default all


# Takes the actions, of which there are none after a reset, and what followed.
Watch = Callable[[Mapping[str, Any], Events], None]


class EpisodeRunner:
    """Plays episodes of one environment. Each depends on its seed and index alone, so anyone may play it."""

    def __init__(
        self,
        env: Env,
        name: str,
        max_steps: int,
        watchdog: Watchdog | None = None,
        watch: Watch = lambda actions, events: None,
        info_keys: Iterable[str] = (),
    ) -> None:
        """Wrap an environment. `watch` is called after each reset and step."""
        self._name, self._max_steps, self._watch = name, max_steps, watch
        self._watchdog, self._info = watchdog or Watchdog(), InfoMetrics(info_keys)
        self.result: Played | None = None  # of the latest episode, once it has ended
        self.seed = 0  # of the latest episode
        with user_code(name):
            self._adapter, self._agents = make_adapter(env), agents_of(env)

    def play(self, lineup: Lineup, seed: int, index: int) -> Played:
        deque(self.steps(lineup, seed, index), maxlen=0)
        assert self.result
        return self.result

    def steps(self, lineup: Lineup, seed: int, index: int) -> Generator[int, None, None]:
        """Play the episode of this index among those of `seed`. After each step, yield how many acted."""
        player, opponent, policy = lineup
        side_of, seats = self._seats(lineup)
        seat, round_ = seats[index % len(seats)], index // len(seats)
        self.result, self.seed = None, copy_seeds(seed, round_ + 1)[round_]

        def player_of(agent: str) -> Player:
            return player if opponent is None or side_of.get(agent) == seat else opponent

        for agent, spaces in self._agents.items():
            player_of(agent).check(agent, spaces, self._name)
        returns, length, final = defaultdict[str, float](float), 0, dict[str, float]()
        actions: dict[str, Any] = {}
        self._info.take()
        player.clipped = 0
        with seeded_globals(self.seed), user_code(self._name):
            for offset, each in enumerate(filter(None, (player, opponent))):
                each.seed_actions(self.seed + offset)
                each.reset()
            self._watchdog.enter(Phase.RESET)
            events = self._adapter.reset(self.seed)
            while True:
                self._watch(actions, events)
                for agent, reward in events.rewards.items():
                    returns[agent] += reward
                for agent in events.endings:
                    player_of(agent).reset(agent)
                for info in events.infos.values() if actions else ():
                    final |= self._info.read(info)
                if not events.turns or events.abandoned or length == self._max_steps:
                    break
                self._watchdog.enter(Phase.OURS)
                if actions:
                    yield len(actions)
                self._watchdog.enter(Phase.STEP)  # a controller may hang too
                actions = {
                    agent: player_of(agent).act(agent, self._adapter.spaces_of(agent, self._agents), turn)
                    for agent, turn in events.turns.items()
                }
                events, length = self._adapter.step(actions), length + 1
        self._watchdog.enter(Phase.OURS)
        values = {f"info/{key}": total / count for key, (total, count) in self._info.take().items()}
        values |= {f"final/{key}": value for key, value in final.items()}
        if opponent:
            score, outcome = _against_the_rest(returns, side_of, seat)
        else:
            measured = [each for agent, each in returns.items() if policy in (None, player.policy_id(agent))]
            score, outcome = statistics.fmean(measured or [0]), ""
        capped = bool(events.turns) and length == self._max_steps
        self.result = Played(score, length, capped, _success(events), values, player.clipped, seat, outcome)
        yield len(actions)

    def _seats(self, lineup: Lineup) -> tuple[Mapping[str, str], list[str]]:
        """Return each agent's side, and the sides that the player can take."""
        player, opponent, policy = lineup
        if opponent is None:
            return {}, [""]
        if len(self._agents) < 2:
            raise UsageError(
                f"an opponent needs an environment with several agents, and {self._name} has one."
            )
        side_of = sides(self._agents, max(player, opponent, key=lambda each: each.has_roles).policy_id)
        playable = filter(player.plays, self._agents)
        ours = [agent for agent in playable if policy in (None, player.policy_id(agent))]
        if not ours:
            raise UsageError(f"no agent of {self._name} follows this policy", "Check --env.")
        return side_of, list(dict.fromkeys(side_of[agent] for agent in ours))


def _against_the_rest(
    returns: Mapping[str, float], side_of: Mapping[str, str], seat: str
) -> tuple[float, str]:
    """Return a side's score and outcome. It wins with more than any other side."""
    by_side = defaultdict[str, list[float]](list)
    for agent, total in returns.items():
        by_side[side_of.get(agent, agent)].append(total)
    scores = {side: statistics.fmean(totals) for side, totals in by_side.items()}
    score, best = scores.pop(seat, 0.0), max(scores.values(), default=0.0)
    return score, "wins" if score > best else "losses" if score < best else "draws"


def _success(last: Events) -> float | None:
    reader = InfoMetrics(("is_success", "success"))
    flags = [max(values.values()) > 0 for values in map(reader.read, last.infos.values()) if values]
    return statistics.fmean(flags) if flags else None
