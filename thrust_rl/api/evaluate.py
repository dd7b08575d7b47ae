"""Measuring a saved policy."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from thrust_rl.api.policies import Source
from thrust_rl.api.settings import configured
from thrust_rl.display.video import MAX_FRAMES, Video
from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import ArgumentError, UsageError, printable
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_simulator.envs.factory import Env, EnvironmentFactory, close
from thrust_rl_simulator.evaluation.episodes import EpisodeRunner, Evaluation, Player

logger = logging.getLogger(__name__)

RANDOM = "random"


@dataclass(frozen=True)
class EvaluationOptions:
    """What to measure. `source` and `opponent` may be the word `random`."""

    source: Source
    episodes: int = 10
    stochastic: bool = False
    max_steps: int = 100_000
    policy: str | None = None
    opponent: Source | None = None
    baseline: bool = False
    video: Source | None = None


def evaluate(
    source: Source, env: Any = None, *, config: Source | None = None, **settings: Any
) -> dict[str, Any]:
    """Return what `thrust-rl eval --json` prints. `settings` are its options, and keys of the config."""
    given = {key: settings.pop(key) for key in EvaluationOptions.__dataclass_fields__ if key in settings}
    with configured({"env": env, **settings}, config) as loaded:
        return run_evaluation(EvaluationOptions(source, **given), loaded)


def run_evaluation(options: EvaluationOptions, config: Config) -> dict[str, Any]:
    if options.episodes < 1 or options.max_steps < 1:
        raise UsageError("episodes and max_steps must be at least 1.")
    seed, snapshots = config.seed or 0, _read(options.source)
    if options.policy:
        if not snapshots:
            raise UsageError("random play has no policies", "Leave --policy out, or use --baseline on a run.")
        run_files.pick(snapshots, options.policy)
    opponent = (
        None if options.opponent is None else Player(_read(options.opponent), seed + 1, options.stochastic)
    )
    spec = _environment(Path(options.source), snapshots, config)
    with ExitStack() as stack:
        video = stack.enter_context(closing(Video(Path(options.video)))) if options.video else None
        env = _build(stack, spec, config.first_port, rendering=video is not None)

        def measure(
            player: Player, policy: str | None, watch: Callable[[], None] = lambda: None
        ) -> Evaluation:
            runner = EpisodeRunner(env, spec.name, options.max_steps, watch=watch)
            if opponent:
                return runner.match(player, opponent, options.episodes, seed, policy)
            return runner.measure(player, options.episodes, seed, policy)

        player = Player(snapshots, seed, options.stochastic)
        report = asdict(measure(player, options.policy, lambda: video.add(env) if video else None))
        report |= report.pop("outcomes")
        report["policy_version"] = max((each.version for each in snapshots.values()), default=None)
        if video:
            report["video"] = str(video.save())
            if video.frames == MAX_FRAMES:
                logger.warning("the video holds only the first %d frames.", MAX_FRAMES)
        if options.baseline:
            at_random = measure(player.at_random(), options.policy)
            report |= {"random_mean_return": at_random.mean_return, "random_std_return": at_random.std_return}
    trained_in = next((each.environment_spec for each in snapshots.values()), spec)
    if trained_in.name and (difference := spec.difference(trained_in)):
        logger.info("unlike in training, this has %s", difference)
    if report["capped_episodes"]:
        logger.warning(
            "%d episodes were cut off at %d steps. See --max-steps.",
            report["capped_episodes"],
            options.max_steps,
        )
    return report


def _read(source: Source) -> dict[str, Snapshot]:
    return {} if source == RANDOM else run_files.read_snapshots(Path(source).expanduser())


def _build(stack: ExitStack, spec: EnvironmentSpec, first_port: int, rendering: bool) -> Env:
    def make(spec: EnvironmentSpec) -> Env:
        return stack.enter_context(closing(EnvironmentFactory(spec, first_port))).make()

    def close_env() -> None:
        with user_code(f"closing {spec.name}"):
            close(env)

    try:
        rendered = replace(spec, arguments=spec.arguments | {"render_mode": "rgb_array"})
        env = make(rendered if rendering else spec)
    except ArgumentError:
        if not rendering:
            raise
        env = make(spec)  # it may render without being told how
    stack.callback(close_env)
    return env


def _environment(source: Path, snapshots: dict[str, Snapshot], config: Config) -> EnvironmentSpec:
    """Lay the given environment, arguments and wrappers over those of training."""
    if not snapshots:
        if config.environment is None:
            raise UsageError("random play needs an environment", "Pass --env.")
        return config.environment
    trained_in = next(iter(snapshots.values())).environment_spec
    # The config of a run directory is the user's own. A snapshot only repeats what a simulator said.
    trusted = _environment_of_run(source) if trained_in.code else None
    name = config.env or (trusted or trained_in).name
    spec = EnvironmentSpec(name, config.env_args, config.wrapper_list)
    if spec.task == trained_in.task:
        arguments = trained_in.arguments | (trusted.arguments if trusted else {}) | spec.arguments
        wrappers = (spec if "wrappers" in config.model_fields_set else trusted or trained_in).wrappers
        spec = EnvironmentSpec(name, arguments, wrappers)
    named = {config.env, *(each.name for each in config.wrappers), *(trusted.code if trusted else ())}
    for code in (each for each in spec.code if each not in named):
        flag = f"--env {printable(code) or 'ENV'}" if code == name else f"--wrapper {printable(code)}"
        raise UsageError(
            "the policy's environment is code, which is imported only when you name it", f"Pass {flag}."
        )
    return spec


def _environment_of_run(source: Path) -> EnvironmentSpec | None:
    place = source.expanduser().resolve()
    for directory in (place, *place.parents):
        if (directory / run_files.RECORD).is_file():
            config = run_files.read_json(directory / run_files.CONFIG)
            if not config.get("env"):
                break
            arguments, wrappers = config.get("env_args", {}), config.get("wrappers", [])
            return EnvironmentSpec.checked(config["env"], arguments, wrappers)
    return None
