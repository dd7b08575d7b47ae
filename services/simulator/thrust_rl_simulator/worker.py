"""A simulator's main loop: find the learner, build the environment, and step against credit."""

import logging
import math
import secrets
import time
from contextlib import ExitStack, closing

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import EnvironmentFailure, UsageError, printable
from thrust_rl_core.spaces.specs import CriticView
from thrust_rl_core.v1.learner_pb2 import RunDescription
from thrust_rl_simulator.client.reconnect import Connector
from thrust_rl_simulator.client.session import Session
from thrust_rl_simulator.client.stream import LearnerStream, RunChanged
from thrust_rl_simulator.evaluation.background import POLL_SECONDS, BackgroundEvaluator, Evaluator
from thrust_rl_simulator.rollout.runner import RolloutRunner
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.process import REBUILD_DUE
from thrust_rl_simulator.supervision.stop_request import StopRequest
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog

logger = logging.getLogger(__name__)


def simulate(settings: Settings, watchdog: Watchdog, stop: StopRequest, predecessor: str) -> str:
    """Step until the run is finished or a rebuild is due, and return the reason."""
    connector, simulator_id = Connector(settings), secrets.token_hex(6)
    while True:
        try:
            return _serve_run(settings, connector, simulator_id, watchdog, stop, predecessor)
        except RunChanged:
            logger.info("the learner has begun another run. Starting afresh.")


def _serve_run(
    settings: Settings,
    connector: Connector,
    simulator_id: str,
    watchdog: Watchdog,
    stop: StopRequest,
    predecessor: str,
) -> str:
    with ExitStack() as environments, ExitStack() as stack:

        def build(spec: EnvironmentSpec) -> RolloutRunner:
            runner = RolloutRunner(spec, settings.envs, watchdog, settings.hook, settings.first_port)
            return environments.enter_context(closing(runner))

        # An environment of our own is built first, so that a wrong name does not wait for a learner.
        own = build(settings.environment) if settings.environment else None
        channel, description = connector.connect()
        stack.enter_context(channel)
        if description.HasField("finished"):
            return description.finished.reason
        runner = own or build(_offered_environment(settings, description))
        runner.record_states(CriticView(description.wants_state, tuple(description.critic_keys)))
        predecessor_error = f"rebuilt, because {predecessor}" if predecessor else ""
        evaluations = stack.enter_context(closing(BackgroundEvaluator(Evaluator(settings, runner.spec))))
        join = runner.join(simulator_id)
        stream = LearnerStream(
            connector, channel, description.run_id, join, predecessor_error, evaluations.add
        )
        stack.enter_context(stream)
        stream.holds_nothing = runner.holds_nothing
        reason = _step_against_credit(runner, stream, settings, stop)
        if reason == REBUILD_DUE and evaluations.busy:
            environments.close()
            watchdog.enter(Phase.RETIRED)
            while evaluations.busy and stream.welcome:
                time.sleep(POLL_SECONDS)
        return reason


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


def _step_against_credit(
    runner: RolloutRunner, stream: LearnerStream, settings: Settings, stop: StopRequest
) -> str:
    """Step until the run is finished or a rebuild is due, hand over what is held, and return the reason."""
    session = Session(stream, runner, settings.delivery_interval)
    max_episodes = settings.rebuild_every or math.inf
    try:
        while runner.most_episodes < max_episodes:
            if not session.wait_for_credit():
                return stream.finished or "finished"
            with stop.deferred():
                due = False
                while not (due or stop.is_pending or runner.most_episodes >= max_episodes):
                    runner.opponents = stream.cache.opponents
                    session.spend(*runner.step(stream.cache.snapshots))
                    due = session.delivery_is_due or runner.is_full or runner.slow_reset_is_next
                session.send()
    except (EnvironmentFailure, KeyboardInterrupt):  # the steps before it are sound
        session.hand_over()
        raise
    session.hand_over()
    return stream.finished or REBUILD_DUE
