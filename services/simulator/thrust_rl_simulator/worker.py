"""A simulator's main loop: find the learner, build the environment, and step against credit."""

import logging
import math
import secrets
import time
from contextlib import ExitStack, closing

import grpc

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import EnvironmentFailure, UsageError, printable
from thrust_rl_core.spaces.critic_view import CriticView
from thrust_rl_core.v1.learner_pb2 import RunDescription
from thrust_rl_simulator.client.actions import ActionStream
from thrust_rl_simulator.client.deliveries import Deliveries
from thrust_rl_simulator.client.reconnect import Connector
from thrust_rl_simulator.client.stream import LearnerStream, RunChanged
from thrust_rl_simulator.evaluation.errands import Errands
from thrust_rl_simulator.rollout.runner import RolloutRunner
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.process import REBUILD_DUE
from thrust_rl_simulator.supervision.stop_request import StopRequest
from thrust_rl_simulator.supervision.watchdog import Watchdog

logger = logging.getLogger(__name__)


def simulate(settings: Settings, watchdog: Watchdog, stop: StopRequest, predecessor: str) -> str:
    """Step until the run is finished or a rebuild is due, and return the reason."""
    connector, simulator_id = Connector(settings), secrets.token_hex(6)
    with closing(_Environments(settings, watchdog)) as environments:
        while True:
            try:
                return _serve_run(settings, connector, simulator_id, environments, stop, predecessor)
            except RunChanged:
                logger.info("the learner has begun another run. Starting afresh.")


class _Environments:
    """A simulator's environments, which it keeps from one trial of a study to the next."""

    def __init__(self, settings: Settings, watchdog: Watchdog) -> None:
        self._settings, self._watchdog = settings, watchdog
        # One of our own is built first, so that a wrong name does not wait for a learner.
        self._runner = self._build(settings.environment) if settings.environment else None
        self._study_id: str | None = None  # of the last run, which is empty outside a study

    def for_run(self, description: RunDescription) -> RolloutRunner:
        if self._runner and self._study_id and self._study_id == description.study_id:
            self._runner.restart()
            return self._runner
        if self._study_id is not None:
            self.close()
        settings, self._study_id = self._settings, description.study_id
        if self._runner is None:
            self._runner = self._build(settings.environment or _offered_environment(settings, description))
        self._runner.record_states(CriticView(description.wants_state, tuple(description.critic_keys)))
        return self._runner

    def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.close()

    def _build(self, spec: EnvironmentSpec) -> RolloutRunner:
        settings = self._settings
        return RolloutRunner(spec, settings.envs, self._watchdog, settings.hook, settings.first_port)


def _serve_run(
    settings: Settings,
    connector: Connector,
    simulator_id: str,
    environments: _Environments,
    stop: StopRequest,
    predecessor: str,
) -> str:
    with ExitStack() as stack:
        channel, description = connector.connect()
        stack.callback(channel.close)
        if description.HasField("finished"):
            return description.finished.reason
        runner = environments.for_run(description)
        predecessor_error = f"rebuilt, because {predecessor}" if predecessor else ""
        join = runner.join(simulator_id, _wants_actions(settings, description))
        has_images = any(spaces.observation.has_image for spaces in runner.agents.values())
        compression = grpc.Compression.Deflate if has_images and join.wants_actions else None
        change = runner.change_arguments if settings.accept_env_args else None
        kind = ActionStream if join.wants_actions else LearnerStream
        stream = kind(connector, channel, description.run_id, join, predecessor_error, compression, change)
        stack.enter_context(stream)
        stream.holds_nothing = runner.holds_nothing
        if isinstance(stream, ActionStream):
            return _step_with_actions(runner, stream, settings, stop)
        return _step_against_credit(runner, stream, settings, stop)


def _offered_environment(settings: Settings, description: RunDescription) -> EnvironmentSpec:
    """Take the learner's environment, as far as that runs no code of the learner's choosing."""
    offered = EnvironmentSpec.from_message(description.environment)
    if not offered.name:
        raise UsageError("the learner names no environment", "Pass --env.")
    if not offered.is_plain_id:
        raise UsageError(
            f"the learner's environment, {printable(offered.name)}, is code, and a simulator imports only "
            "what its own command names",
            "Pass it as --env.",
        )
    theirs = {key: value for key, value in offered.arguments.items() if key not in settings.env_args}
    if theirs and not settings.accept_env_args:
        raise UsageError(
            f"the learner's {offered.name} has the arguments {printable(str(theirs))}",
            "Pass them with --env-arg, or trust the learner with --accept-env-args.",
        )
    if offered.wrappers and not settings.wrappers and (offered.code or not settings.accept_env_args):
        trust = "" if offered.code else ", or trust the learner with --accept-env-args"
        raise UsageError(
            f"the learner's {offered.name} has the wrappers {printable(offered.wrapper_text)}",
            f"Give this simulator the same --config, --preset or --wrapper{trust}.",
        )
    return EnvironmentSpec(offered.name, theirs | settings.env_args, settings.wrappers or offered.wrappers)


def _wants_actions(settings: Settings, description: RunDescription) -> bool:
    if (settings.inference or description.inference) != "learner":
        return False
    if settings.hook:
        raise UsageError(
            "a hook needs fragments, and the learner makes those where it acts", "Pass --inference simulator."
        )
    return True


def _step_with_actions(
    runner: RolloutRunner, stream: ActionStream, settings: Settings, stop: StopRequest
) -> str:
    """Do as `_step_against_credit` does, with the learner's actions."""
    if (welcome := stream.wait_for_welcome()) is None:
        return stream.finished or "finished"
    runner.begin(welcome)
    remote, max_episodes = runner.remote, settings.rebuild_every or math.inf
    errands = Errands(stream, runner, stop, settings.delivery_interval)
    try:
        stream.ask([], 0.0)  # the answer comes after any errand, which finds every copy free
        must_reset = True
        while (actions := stream.wait_for_actions(errands.is_urgent)) is not None or not stream.has_ended:
            if errands.is_due() and (must_reset or actions is None or not runner.envs.can_lend):
                if not runner.envs.can_lend:
                    runner.abandon_episodes()
                    must_reset = True
                errands.run()
            if actions is None:
                continue
            remote.accept(actions)
            must_reset |= runner.follow_change({})
            began = time.monotonic()
            with stop.deferred():
                if not must_reset:
                    runner.step({})
                if runner.most_episodes >= max_episodes:
                    break
                # Before a slow reset or an errand, an episode's end leaves in a request for nothing.
                lends_next = errands.is_due() and runner.envs.can_lend
                must_reset = (runner.slow_reset_is_next or lends_next) and not must_reset
                if not (must_reset or stop.is_pending):
                    runner.reset_ended()
                stream.ask(remote.take(asks=not must_reset), time.monotonic() - began)
    finally:
        if remote.unsent:
            stream.ask(remote.take(), 0.0)
        stream.say_handed_over()
    return stream.finished or REBUILD_DUE


def _step_against_credit(
    runner: RolloutRunner, stream: LearnerStream, settings: Settings, stop: StopRequest
) -> str:
    """Step until the run is finished or a rebuild is due, hand over what is held, and return the reason."""
    deliveries = Deliveries(stream, runner, settings.delivery_interval)
    errands = Errands(stream, runner, stop, settings.delivery_interval)
    max_episodes = settings.rebuild_every or math.inf
    try:
        while runner.most_episodes < max_episodes:
            if not deliveries.wait_for_credit(errands.is_due):
                return stream.finished or "finished"
            if errands.is_due():
                errands.run(deliveries.give_back)
            if not deliveries.has_credit:
                continue
            with stop.deferred():
                due = False
                while not (due or stop.is_pending or runner.most_episodes >= max_episodes):
                    runner.opponents = stream.cache.opponents
                    deliveries.spend(*runner.step(stream.cache.snapshots))
                    due = deliveries.delivery_is_due or runner.is_full or runner.slow_reset_is_next
                    due |= errands.is_due()
                deliveries.send()
    except (EnvironmentFailure, KeyboardInterrupt):  # the steps before it are sound
        deliveries.hand_over()
        raise
    deliveries.hand_over()
    return stream.finished or REBUILD_DUE
