"""What `eval`, `record` and `tune` have a workbench do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_simulator.envs.factory import Env
from thrust_rl_simulator.envs.spaces import agents_of
from thrust_rl_simulator.evaluation.controllers import ControllerPlayer
from thrust_rl_simulator.evaluation.episodes import EpisodeRunner, Lineup, Played, Player
from thrust_rl_simulator.evaluation.recording import EpisodeRecorder
from thrust_rl_simulator.evaluation.workbench import Workbench
from thrust_rl_simulator.supervision.watchdog import Phase


class Contestant(NamedTuple):
    """Snapshots, or else a controller, or else random play."""

    name: str
    snapshots: Sequence[bytes] = ()
    is_controller: bool = False
    stochastic: bool = False
    at_random: bool = False  # in the seats that it would take

    def player(self, bench: Workbench, role: str) -> Player:
        if (key := f"{role} {self.name}") not in bench.kept:
            bench.watchdog.enter(Phase.BUILD)
            if self.is_controller:
                bench.kept[key] = ControllerPlayer(self.name, 0)
            else:
                snapshots = {each.policy_id: each for each in map(Snapshot.parse, self.snapshots)}
                bench.kept[key] = Player(snapshots, 0, self.stochastic)
        player: Player = bench.kept[key]
        return player.at_random() if self.at_random else player


@dataclass(frozen=True)
class Episode:
    """The episode of an `index` among those of a `seed`."""

    contestant: Contestant
    seed: int
    index: int
    max_steps: int
    info_keys: Sequence[str] = ()
    opponent: Contestant | None = None
    policy: str | None = None
    is_bare: bool = False
    film: Callable[[Env], None] | None = None  # is shown the environment after each step

    def play(self, bench: Workbench) -> Played:
        player, env, film = self.contestant.player(bench, "player"), bench.env(self.is_bare), self.film
        opponent = self.opponent.player(bench, "opponent") if self.opponent else None
        terms = (bench.spec.name, self.max_steps, bench.watchdog)
        runner = EpisodeRunner(env, *terms, lambda *_: film(env) if film else None, self.info_keys)
        return runner.play(Lineup(player, opponent, self.policy), self.seed, self.index)

    def record(self, bench: Workbench) -> tuple[Played, dict[str, Any] | None]:
        player = self.contestant.player(bench, "player")
        return EpisodeRecorder(bench, self.max_steps, self.info_keys).record(player, self.seed, self.index)


class Interface(NamedTuple):
    """What a dataset keeps of an environment with one agent."""

    observation_space: Any
    action_space: Any
    spec: Any


def interface(bench: Workbench) -> Interface:
    env = bench.env()
    EpisodeRecorder(bench, 1, ())  # which refuses what it cannot record
    spec = getattr(env, "spec", None)
    is_storable = isinstance(getattr(spec, "entry_point", None), str) and not bench.spec.has_secrets
    return Interface(env.observation_space, env.action_space, spec if is_storable else None)


def agent_spaces(bench: Workbench) -> dict[str, Spaces]:
    env = bench.env()
    with user_code(bench.spec.name):
        return agents_of(env)


def wrappers_left_out(bench: Workbench) -> list[str]:
    bench.env(is_bare=True)
    return bench.factory.left_out if bench.factory else []
