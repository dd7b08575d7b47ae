"""Scoring a trial's policy by greedy episodes."""

from contextlib import ExitStack
from pathlib import Path

from thrust_rl.api.sources import build_environment
from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_learner.algorithms.specs import choose_algorithm
from thrust_rl_simulator.envs.spaces import agents_of
from thrust_rl_simulator.evaluation.episodes import EpisodeRunner, Player


class Judge:
    """Plays every policy on the same seeds, in one copy of the environment that it builds once."""

    def __init__(self, stack: ExitStack, config: Config, spec: EnvironmentSpec) -> None:
        env = build_environment(stack, spec, config.first_port)
        with user_code(spec.name):
            spaces = next(iter(agents_of(env).values()))
        self.algo = choose_algorithm(config, spaces, spec.name)
        self._config, self._runner = config, EpisodeRunner(env, spec.name, config.evaluation.max_steps)

    def score(self, run_dir: str, reason: str, fresh: bool = False) -> float:
        """Return the mean return of a run's last policy, or of the one whose evaluation reached the target.

        `fresh` takes seeds by which no trial was chosen.
        """
        was_chosen = reason == "target" and self._config.evaluation.decides_target
        policy = Path(run_dir, run_files.BEST if was_chosen else "")
        episodes, seed = self._config.evaluation.episodes, self._config.evaluation.seed + fresh
        player = Player(run_files.read_snapshots(policy), seed)
        if self._config.self_play.enabled:
            return self._runner.match(player, Player({}, seed), episodes, seed).mean_return
        return self._runner.measure(player, episodes, seed).mean_return
