"""Running a learner to its end, alone or with simulators on this machine."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from thrust_rl.api.admin import set_environment
from thrust_rl.api.messages import Json, Source, as_json
from thrust_rl.api.settings import configured
from thrust_rl.display.progress import Progress
from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import EnvironmentFailure, UsageError
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.v1.admin_pb2 import ControlMessage
from thrust_rl_learner.algorithms.specs import SPECS, choose_algorithm
from thrust_rl_learner.buffers.hindsight import ComputeReward, missing_compute_reward
from thrust_rl_learner.learner import Learner
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.training.local_source import LocalSource
from thrust_rl_learner.training.loop import Host
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.supervisor import Supervisor

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Result:
    """How a run has ended, and its counters."""

    reason: str  # target, steps, time, shutdown or interrupted
    env_steps: int
    dropped_steps: int
    episodes: int
    updates: int
    mean_return: float | None  # of the latest episodes of training, which explore
    policy_version: int
    seconds: float
    run_dir: str
    eval_steps: int = 0  # those that evaluations took, beside `env_steps`
    evaluation: Json | None = None  # the latest greedy one, as `status` has it
    best: Json | None = None  # the version, greedy return and episodes of an evaluated `best.policy`

    @property
    def history(self) -> list[dict[str, Any]]:
        """The run's metrics, in rows, ready for a data frame."""
        return run_files.read_metrics(Path(self.run_dir))


class Running:
    """A run in progress, which a callback is given about ten times a second."""

    def __init__(self, learner: Learner, status: Json, supervise: Callable[[], object]) -> None:
        self._learner, self._supervise = learner, supervise
        self.status = status  # as `thrust-rl status --json` prints it

    def policy(self, name: str | None = None) -> Policy:
        """Return the latest version of the policy, or of one of several."""
        return Policy(run_files.pick(self._learner.view.snapshots, name))

    def set_env(self, /, **arguments: Any) -> None:
        """Change arguments of the environment, as `Admin.set_env` does."""
        done = self._learner.control(ControlMessage(set_environment=set_environment(arguments)))
        while not wait([done], POLL_SECONDS).done:
            self._supervise()
        done.result()

    def stop(self) -> None:
        """Save and finish the run, with the reason `shutdown`."""
        self._learner.stop("shutdown")


Callback = Callable[[Running], object]


class LocalFleet:
    """The simulator processes on this machine. In a study they serve one learner after another."""

    def __init__(self, directory: Path, study_id: str = "") -> None:
        self.study_id, self.address = study_id, ""  # the latter is where the last learner listened
        self._logs, self._connects_to = directory / run_files.LOGS, ""
        self._supervisor: Supervisor | None = None

    def serve(self, address: str, settings: Settings, count: int) -> Supervisor:
        """Return the supervisor, with new processes if the present ones look for a learner elsewhere."""
        if self._supervisor is None or self._connects_to != settings.learner:
            self.close()
            verbose = logger.isEnabledFor(logging.DEBUG)
            level, logs = (logging.DEBUG, None) if verbose else (logging.ERROR, self._logs)
            self._supervisor = Supervisor(settings, count, level, logs)
        self.address, self._connects_to = address, settings.learner
        return self._supervisor

    def close(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            supervisor.close()


def train(
    env: Any = None,
    *,
    config: Source | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    **settings: Any,
) -> Result:
    """Train with a learner and simulators on this machine. `settings` are keys of the config.

    `env`, and any setting that names code, may be the class or factory itself.
    """
    with configured({"env": env, **settings}, config) as loaded:
        return run_cluster(loaded, progress, callback)


def run_cluster(
    config: Config, progress: bool, callback: Callback | None = None, fleet: LocalFleet | None = None
) -> Result:
    """Train. The simulators are those of `fleet`, which outlive the run, or else the run's own."""
    with _learner(config, True, fleet.study_id if fleet else "") as (learner, host), ExitStack() as stack:
        config = learner.run.config
        if learner.ended:
            return Result(**learner.outcome())
        if (spec := config.environment) is None:
            raise UsageError("no environment is named", "Give one, as in: thrust-rl train CartPole-v1")
        settings = Settings.of(config).beside_learner(learner.own_address, learner.tokens.simulator)
        if config.simulators == 0:
            from thrust_rl_simulator.evaluation.dealt import DealtEpisodes
            from thrust_rl_simulator.rollout.runner import RolloutRunner

            runner = RolloutRunner(spec, config.envs, hook=config.hook, first_port=config.first_port)
            runner.record_states(config.critic_view)
            learner.start(host, LocalSource(learner.run, runner, partial(DealtEpisodes, runner)))
            return _wait_for_result(learner, progress, callback)

        fleet = fleet or stack.enter_context(closing(LocalFleet(learner.run.path)))
        simulators = fleet.serve(learner.address, settings, config.simulators)
        simulators.running()  # they start while the learner does
        learner.start(host)
        return _wait_for_result(learner, progress, callback, simulators.running)


def run_learner(config: Config, progress: bool) -> Result:
    _check_environment(config)
    with _learner(config, with_simulators=False) as (learner, host):
        if not learner.ended:
            learner.start(host)
        result = _wait_for_result(learner, progress)
        if result.reason != "interrupted":
            with suppress(KeyboardInterrupt):
                time.sleep(learner.run.config.linger)
        return result


@contextmanager
def _learner(config: Config, with_simulators: bool, study_id: str = "") -> Iterator[tuple[Learner, Host]]:
    learner, failed, tracking = Learner(config, with_simulators, study_id), True, None
    try:
        if learner.run.config.track and learner.group.leads and not learner.ended:
            from thrust_rl.tracking.tracking import Tracking

            tracking = Tracking(learner.run.config, learner.run.record.run_id, learner.run.path)
        with ExitStack() as stack:
            reward = None if learner.ended else _compute_reward(stack, learner.run, with_simulators)
            if config.prometheus and learner.group.leads:
                from thrust_rl_learner.server.prometheus import Exporter

                stack.enter_context(closing(Exporter(config.prometheus, config.insecure, learner.status)))
            yield learner, Host(reward, tracking.log if tracking else None)
        failed = False
    finally:
        learner.close(failed)
        if tracking:
            tracking.close(learner.run.path / run_files.BEST, failed)


def _compute_reward(stack: ExitStack, run: Run, must_build: bool) -> ComputeReward | None:
    """If hindsight needs it, build a copy of the environment and return its `compute_reward`."""
    if not run.config.hindsight.enabled or run.config.hindsight.reward:
        return None
    from thrust_rl_simulator.evaluation.goal_reward import GoalReward

    # A learner's host need not have the environment's packages.
    with suppress(*(() if must_build else (UsageError, EnvironmentFailure))):
        if run.config.environment:
            reward = GoalReward(Settings.of(run.config), lambda: run.record.env_changes)
            if stack.enter_context(closing(reward)).method:
                return reward
    raise missing_compute_reward()


def _wait_for_result(
    learner: Learner,
    progress: bool,
    callback: Callback | None = None,
    check: Callable[[], object] = lambda: None,
) -> Result:
    """Wait for the end. A Ctrl-C saves and stops, and a second one abandons the save."""
    run = learner.run
    with Progress(run.config, enabled=progress and learner.group.leads) as display:
        try:
            announced = False
            while not learner.wait(POLL_SECONDS):
                check()
                status = learner.status()
                # Under `train`, bad input should give its error and nothing else.
                if not announced and (status.env_steps or learner.fleet_size is None):
                    logger.info("listening on %s, and keeping the run in %s", learner.address, run.path)
                    announced = True
                display.show(status)
                if callback and status.env_steps:
                    callback(Running(learner, as_json(status), check))
        except KeyboardInterrupt:
            logger.info("saving and stopping")
            learner.stop()
        try:
            return Result(**learner.outcome())
        except KeyboardInterrupt:
            learner.abandon()
            raise


def _check_environment(config: Config) -> None:
    """Refuse an id, or an algorithm for it, that no simulator could serve. A learner needs no more of it."""
    spec = config.environment
    if spec is None or not spec.is_plain_id:
        return
    from thrust_rl_simulator.envs.factory import EnvironmentFactory
    from thrust_rl_simulator.envs.spaces import spaces_of

    factory = EnvironmentFactory(EnvironmentSpec(spec.name, spec.arguments))
    if config.algo in SPECS and SPECS[config.algo].needs and not spec.wrappers:
        try:
            with closing(factory), factory.make() as env:
                spaces = spaces_of(env)
        except (UsageError, EnvironmentFailure):
            return  # its packages may be on the simulators' hosts alone
        choose_algorithm(config, spaces, spec.name)
