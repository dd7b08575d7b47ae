"""Recording the episodes of a policy or a controller as a Minari dataset."""

import atexit
import logging
import signal
import statistics
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from thrust_rl.api.policies import Source
from thrust_rl.api.settings import configured
from thrust_rl.api.sources import PolicySource, build_environment, environment_for, named_sources
from thrust_rl.display.progress import counting
from thrust_rl_core.config import Config
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.user_code import importing
from thrust_rl_simulator.envs.adapters import copy_seeds
from thrust_rl_simulator.evaluation.recording import EpisodeRecorder

logger = logging.getLogger(__name__)

IDLE_SECONDS = 10  # after which a worker ends, so that none outlives a parent that was killed

Episode = dict[str, Any] | None


@dataclass(frozen=True)
class RecordingOptions:
    source: Source
    out: Source
    episodes: int = 10
    stochastic: bool = False
    max_steps: int = 100_000
    progress: bool = True


def record(source: Any, env: Any = None, *, config: Source | None = None, **settings: Any) -> dict[str, Any]:
    """Return what `thrust-rl record --json` prints. `settings` are its options, and keys of the config."""
    given = {key: settings.pop(key) for key in RecordingOptions.__dataclass_fields__ if key in settings}
    with configured({"env": env, **settings}, config) as loaded, named_sources([source]) as (name,):
        return run_recording(RecordingOptions(name, **given), loaded)


def run_recording(options: RecordingOptions, config: Config) -> dict[str, Any]:
    """Record until the dataset has an episode for each seed. Ctrl-C keeps those that are whole."""
    try:
        import loky  # noqa: F401

        from thrust_rl_learner.data.minari_files import MinariWriter
    except ModuleNotFoundError as error:
        raise UsageError("recording needs an extra", "Install it: pip install 'thrust-rl[data]'") from error
    if options.episodes < 1 or options.max_steps < 1:
        raise UsageError("episodes and max_steps must be at least 1.")
    out, reason = Path(options.out).expanduser().resolve(), "episodes"
    with closing(_Worker(options, config)) as worker:
        writer = MinariWriter(out, worker.env, worker.spec, worker.source.name)
        recorded = {each.get("seed") for each in writer.recorded()}
        seeds = [seed for seed in copy_seeds(config.seed or 0, options.episodes) if seed not in recorded]
        if config.processes > 1:
            worker.close()  # an environment may hold a licence or a port
        played = (
            _in_processes(options, config, seeds)
            if config.processes > 1
            else (worker.play(seed) for seed in seeds)
        )
        try:
            # Ctrl-C does not reach another thread, so it never cuts a write short.
            with (
                closing(played),
                ThreadPoolExecutor(1) as thread,
                counting("episodes", len(seeds), options.progress) as advance,
            ):
                for episode in played:
                    if episode:
                        thread.submit(writer.add, episode).result()
                    else:
                        logger.warning("the environment abandoned an episode, which is left out.")
                    advance()
        except KeyboardInterrupt:
            reason = "interrupted"
    episodes = writer.recorded()
    return {
        "reason": reason,
        "path": str(out),
        "episodes": len(episodes),
        "steps": sum(int(each["total_steps"]) for each in episodes),
        "mean_return": statistics.fmean(each["total_reward"] for each in episodes) if episodes else None,
    }


class _Worker:
    """An environment, and a player in it."""

    def __init__(self, options: RecordingOptions, config: Config) -> None:
        self.source = PolicySource.read(options.source)
        self.spec = environment_for([self.source], config)
        self._player = self.source.player(config.seed or 0, options.stochastic)
        with ExitStack() as stack:
            self.env = build_environment(stack, self.spec, config.first_port)
            self._recorder = EpisodeRecorder(self.env, self.spec.name, options.max_steps, config.info_keys)
            self.close = stack.pop_all().close

    def play(self, seed: int) -> Episode:
        self._player.seed_actions(seed)  # so that an episode is the same in whichever process it runs
        return self._recorder.record(self._player, seed)


_workers: list[_Worker] = []  # in a process of the pool, its only one


def _in_processes(
    options: RecordingOptions, config: Config, seeds: list[int]
) -> Generator[Episode, None, None]:
    """Yield episodes as they end. Only a few are begun ahead, so that they do not pile up in memory."""
    import loky

    pool = loky.ProcessPoolExecutor(config.processes, timeout=IDLE_SECONDS)
    running: set[Future[Episode]] = set()
    waiting = iter(seeds)
    try:
        while True:
            for seed in islice(waiting, 2 * config.processes - len(running)):
                running.add(pool.submit(_play, options, config, importing.provided, seed))
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (each.result() for each in sorted(done, key=lambda each: bool(each.exception())))
    except loky.BrokenProcessPool as error:
        raise ThrustError("a recording process has died", "Run the same command again to go on.") from error
    finally:
        pool.shutdown(kill_workers=bool(running))


def _play(options: RecordingOptions, config: Config, provided: dict[str, Any], seed: int) -> Episode:
    if not _workers:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
        importing.provided.update(provided)
        _workers.append(_Worker(options, config))
        atexit.register(_workers[0].close)
    return _workers[0].play(seed)
