"""A simulator's life: find the learner, build the environment, and step against credit."""

import logging
import math
import secrets
import time
from contextlib import ExitStack, closing

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import EnvironmentFailure, UsageError, printable
from thrust_rl_core.v1.learner_pb2 import RunDescription, Welcome
from thrust_rl_simulator.client.reconnect import Connector
from thrust_rl_simulator.client.stream import Grant, LearnerStream, RunChanged
from thrust_rl_simulator.evaluation.background import POLL_SECONDS, BackgroundEvaluator, Evaluator
from thrust_rl_simulator.rollout.runner import RolloutRunner
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.process import REBUILD_DUE
from thrust_rl_simulator.supervision.stop_request import StopRequest
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog

logger = logging.getLogger(__name__)

SPEED_DECAY = 0.8


def simulate(settings: Settings, watchdog: Watchdog, stop: StopRequest, predecessor: str) -> str:
    """Step until the run is finished or the environment is worn out, and return the reason."""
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
            return environments.enter_context(
                closing(RolloutRunner(spec, settings.envs, watchdog, settings.hook, settings.first_port))
            )

        # An environment of our own is built first, so that a wrong name does not wait for a learner.
        own = build(settings.environment) if settings.environment else None
        channel, description = connector.connect()
        stack.enter_context(channel)
        if description.HasField("finished"):
            return description.finished.reason
        runner = own or build(_offered_environment(settings, description))
        news = f"rebuilt, because {predecessor}" if predecessor else ""
        evaluations = stack.enter_context(closing(BackgroundEvaluator(Evaluator(settings, runner.spec))))
        stream = stack.enter_context(
            LearnerStream(
                connector, channel, description.run_id, runner.join(simulator_id), news, evaluations.add
            )
        )
        stream.holds_nothing = runner.holds_nothing
        reason = _Stepper(runner, stream, settings, stop).run()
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
        raise UsageError("the learner names no environment. Pass --env.")
    if not offered.is_plain_id:
        raise UsageError(
            f"the learner's environment, {printable(offered.name)}, is code, and a simulator imports only "
            "what its own command names. Pass it as --env."
        )
    theirs = {key: value for key, value in offered.arguments.items() if key not in settings.env_args}
    if theirs and not settings.accept_env_args:
        raise UsageError(
            f"the learner's {offered.name} has the arguments {printable(str(theirs))}. "
            "Pass them with --env-arg, or trust the learner with --accept-env-args."
        )
    if offered.wrappers and not settings.wrappers and (offered.code or not settings.accept_env_args):
        trust = "" if offered.code else ", or trust the learner with --accept-env-args"
        raise UsageError(
            f"the learner's {offered.name} has the wrappers {printable(offered.wrapper_text)}. "
            f"Give this simulator the same --config, --preset or --wrapper{trust}."
        )
    return EnvironmentSpec(offered.name, theirs | settings.env_args, settings.wrappers or offered.wrappers)


class _Stepper:
    def __init__(
        self, runner: RolloutRunner, stream: LearnerStream, settings: Settings, stop: StopRequest
    ) -> None:
        self._runner, self._stream, self._stop = runner, stream, stop
        self._max_episodes, self._interval = settings.rebuild_every or math.inf, settings.delivery_interval
        self._welcome: Welcome | None = None  # the latest under which it has had credit
        self._debt = 0  # a step of several agents may cost more than is left, and the next grant pays
        self._steps = self._seconds = 0.0  # decaying sums, whose ratio is the recent speed

    def run(self) -> str:
        """Step until the run is finished or the environment is worn out, and hand over what is held."""
        try:
            while not self._rebuild_is_due and (grant := self._stream.next_grant()):
                if grant.steps:
                    self._spend(grant)
                else:
                    self._hand_over()
        except (EnvironmentFailure, KeyboardInterrupt):
            self._hand_over()
            raise
        if self._stream.finished or not self._rebuild_is_due:
            return self._stream.finished or "finished"
        self._hand_over()
        return REBUILD_DUE

    def _hand_over(self) -> None:
        self._stream.hand_over(self._welcome, self._runner.release())

    def _spend(self, grant: Grant) -> None:
        if grant.welcome is not self._welcome:
            if self._welcome is None or grant.welcome.generation != self._welcome.generation:
                self._runner.begin(grant.welcome)
            self._welcome, self._debt = grant.welcome, 0
        left = grant.steps
        while left > 0 and self._stream.allows(grant.welcome) and not self._rebuild_is_due:
            with self._stop.deferred():
                left -= self._make_fragment(grant, left)

    @property
    def _rebuild_is_due(self) -> bool:
        return self._runner.most_episodes >= self._max_episodes

    def _make_fragment(self, grant: Grant, credit: int) -> int:
        """Step until the credit is used up or a delivery is due, send the steps, and return their cost."""
        runner, stream = self._runner, self._stream
        start, stepping_before = time.monotonic(), runner.stepping_seconds
        try:
            while self._debt + runner.recorded < credit and stream.allows(grant.welcome):
                runner.opponents = stream.cache.opponents
                runner.step(stream.cache.snapshots)
                due = time.monotonic() - start >= self._interval or runner.slow_reset_is_next
                if due or runner.is_full or self._rebuild_is_due or self._stop.is_pending:
                    break
        except (EnvironmentFailure, KeyboardInterrupt):  # the steps before it are sound
            self._send(grant, credit, time.monotonic() - start, runner.stepping_seconds - stepping_before)
            raise
        return self._send(grant, credit, time.monotonic() - start, runner.stepping_seconds - stepping_before)

    def _send(self, grant: Grant, credit: int, busy_seconds: float, stepping_seconds: float) -> int:
        steps = self._runner.recorded
        spent = min(credit, self._debt + steps)
        self._debt += steps - spent
        self._steps = SPEED_DECAY * self._steps + steps
        self._seconds = SPEED_DECAY * self._seconds + stepping_seconds
        speed = self._steps / max(self._seconds, 1e-9)
        self._stream.send_all(
            grant.welcome, self._runner.cut(), self._runner.take_info, spent, busy_seconds, speed
        )
        return spent
