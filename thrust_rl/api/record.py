"""Recording the episodes of a policy or a controller as a Minari dataset."""

import hashlib
import logging
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from thrust_rl.api.messages import Json, Source
from thrust_rl.api.settings import configured
from thrust_rl.api.sources import PolicySource, environment_for, info_keys_for, named_sources, pool_for
from thrust_rl.display.progress import counting
from thrust_rl_core.config import Config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError
from thrust_rl_core.user_code.digest import code_digest
from thrust_rl_simulator.envs.adapters import copy_seeds
from thrust_rl_simulator.evaluation.series import Series, warn_of_clipping
from thrust_rl_simulator.evaluation.tasks import Episode, interface

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordingOptions:
    source: Source
    out: Source
    episodes: int = 10
    stochastic: bool = False
    max_steps: int = 100_000
    progress: bool = True


def record(source: Any, env: Any = None, *, config: Source | None = None, **settings: Any) -> Json:
    """Return what `thrust-rl record --json` prints. `settings` are its options, and keys of the config."""
    given = {key: settings.pop(key) for key in RecordingOptions.__dataclass_fields__ if key in settings}
    with configured({"env": env, **settings}, config) as loaded, named_sources([source]) as (name,):
        return run_recording(RecordingOptions(name, **given), loaded)


def run_recording(options: RecordingOptions, config: Config) -> Json:
    """Record until the dataset has an episode for each seed. Ctrl-C keeps those that are whole."""
    try:
        from thrust_rl_learner.data.minari_files import MinariWriter
    except ModuleNotFoundError as error:
        raise UsageError("recording needs an extra", "Install it: pip install 'thrust-rl[data]'") from error
    if options.episodes < 1 or options.max_steps < 1:
        raise UsageError("episodes and max_steps must be at least 1.")
    out, reason, seed = Path(options.out).expanduser().resolve(), "episodes", config.seed or 0
    source, played = PolicySource.read(options.source), []
    spec = environment_for([source], config)
    info_keys = info_keys_for([source], config)
    first = Episode(source.contestant(options.stochastic), seed, 0, options.max_steps, info_keys)
    with pool_for(config, spec, [source]) as pool:
        writer = MinariWriter(out, pool.call(interface), spec, source.name, _fingerprint(source, spec))
        series = Series(pool, seed, config.max_failures)
        recorded = {each.get("seed") for each in writer.recorded()}
        seeds = enumerate(copy_seeds(seed, options.episodes))
        tasks = {index: replace(first, index=index).record for index, each in seeds if each not in recorded}
        try:
            # Ctrl-C does not reach another thread, so it never cuts a write short.
            with (
                closing(series.play(tasks)) as outcomes,
                ThreadPoolExecutor(1) as thread,
                counting("episodes", len(tasks), options.progress) as advance,
            ):
                for _, (result, episode) in outcomes:
                    played.append(result)
                    if episode:
                        thread.submit(writer.add, episode).result()
                    else:
                        logger.warning("the environment abandoned an episode, which is left out.")
                    advance()
        except KeyboardInterrupt:
            reason = "interrupted"
    warn_of_clipping(source.name, played)
    episodes = writer.recorded()
    return {
        "reason": reason,
        "path": str(out),
        "episodes": len(episodes),
        "steps": sum(int(each["total_steps"]) for each in episodes),
        "mean_return": statistics.fmean(each["total_reward"] for each in episodes) if episodes else None,
        "failures": series.failures,
    }


def _fingerprint(source: PolicySource, spec: EnvironmentSpec) -> dict[str, str]:
    """Return digests of the environment's code, and of the controller's code or the policy's weights."""
    policy = hashlib.sha256(b"".join(each.data for each in source.snapshots.values())).hexdigest()
    return {
        "environment's code": code_digest(spec),
        "policy": code_digest(EnvironmentSpec(source.name)) if source.is_controller else policy,
    }
