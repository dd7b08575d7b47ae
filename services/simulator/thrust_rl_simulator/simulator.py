"""A simulator's life: find the learner, build the environment, and step against credit."""

import logging
import math
import secrets
import time
from contextlib import ExitStack, closing

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import EnvironmentFailure, UsageError, printable
from thrust_rl_core.v1.learner_pb2 import RunDescription, Welcome
from thrust_rl_simulator.dialer import Dialer
from thrust_rl_simulator.errands import POLL_SECONDS, Errands
from thrust_rl_simulator.evaluator import Evaluator
from thrust_rl_simulator.link import Grant, Link, RunChanged
from thrust_rl_simulator.process import WORN_OUT
from thrust_rl_simulator.pulse import Phase, Pulse
from thrust_rl_simulator.rollout import Rollout
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.stop_request import StopRequest

logger = logging.getLogger(__name__)

SPEED_DECAY = 0.8


def simulate(settings: Settings, pulse: Pulse, stop: StopRequest, predecessor: str) -> str:
    """Step until the run is finished or the environment is worn out, and return the reason."""
    dialer, simulator_id = Dialer(settings), secrets.token_hex(6)
    while True:
        try:
            return _serve_run(settings, dialer, simulator_id, pulse, stop, predecessor)
        except RunChanged:
            logger.info("the learner has begun another run. Starting afresh.")


def _serve_run(
    settings: Settings, dialer: Dialer, simulator_id: str, pulse: Pulse, stop: StopRequest, predecessor: str
) -> str:
    with ExitStack() as environments, ExitStack() as stack:

        def build(spec: EnvironmentSpec) -> Rollout:
            return environments.enter_context(
                closing(Rollout(spec, settings.envs, pulse, settings.hook, settings.first_port))
            )

        # An environment of our own is built first, so that a wrong name does not wait for a learner.
        own = build(settings.environment) if settings.environment else None
        channel, description = dialer.dial()
        stack.enter_context(channel)
        if description.HasField("finished"):
            return description.finished.reason
        rollout = own or build(_offered_environment(settings, description))
        news = f"rebuilt, because {predecessor}" if predecessor else ""
        errands = stack.enter_context(closing(Errands(Evaluator(settings, rollout.spec))))
        link = stack.enter_context(
            Link(dialer, channel, description.run_id, rollout.join(simulator_id), news, errands.add)
        )
        link.holds_nothing = rollout.holds_nothing
        reason = _Stepper(rollout, link, settings, stop).run()
        if reason == WORN_OUT and errands.busy:
            environments.close()
            pulse.enter(Phase.RETIRED)
            while errands.busy and link.welcome:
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
    def __init__(self, rollout: Rollout, link: Link, settings: Settings, stop: StopRequest) -> None:
        self._rollout, self._link, self._stop = rollout, link, stop
        self._max_episodes, self._interval = settings.rebuild_every or math.inf, settings.delivery_interval
        self._welcome: Welcome | None = None  # the latest under which it has had credit
        self._debt = 0  # a step of several agents may cost more than is left, and the next grant pays
        self._steps = self._seconds = 0.0  # decaying sums, whose ratio is the recent speed

    def run(self) -> str:
        """Step until the run is finished or the environment is worn out, and hand over what is held."""
        try:
            while not self._worn_out and (grant := self._link.next_grant()):
                if grant.steps:
                    self._spend(grant)
                else:
                    self._hand_over()
        except (EnvironmentFailure, KeyboardInterrupt):
            self._hand_over()
            raise
        if self._link.finished or not self._worn_out:
            return self._link.finished or "finished"
        self._hand_over()
        return WORN_OUT

    def _hand_over(self) -> None:
        self._link.hand_over(self._welcome, self._rollout.release())

    def _spend(self, grant: Grant) -> None:
        if grant.welcome is not self._welcome:
            if self._welcome is None or grant.welcome.generation != self._welcome.generation:
                self._rollout.begin(grant.welcome)
            self._welcome, self._debt = grant.welcome, 0
        left = grant.steps
        while left > 0 and self._link.allows(grant.welcome) and not self._worn_out:
            with self._stop.deferred():
                left -= self._make_fragment(grant, left)

    @property
    def _worn_out(self) -> bool:
        return self._rollout.most_episodes >= self._max_episodes

    def _make_fragment(self, grant: Grant, credit: int) -> int:
        """Step until the credit is used up or a delivery is due, send the steps, and return their cost."""
        rollout, link = self._rollout, self._link
        start, stepping_before = time.monotonic(), rollout.stepping_seconds
        try:
            while self._debt + rollout.recorded < credit and link.allows(grant.welcome):
                rollout.opponents = link.shelf.opponents
                rollout.step(link.shelf.snapshots)
                due = time.monotonic() - start >= self._interval or rollout.slow_reset_is_next
                if due or rollout.is_full or self._worn_out or self._stop.is_pending:
                    break
        except (EnvironmentFailure, KeyboardInterrupt):  # the steps before it are sound
            self._send(grant, credit, time.monotonic() - start, rollout.stepping_seconds - stepping_before)
            raise
        return self._send(grant, credit, time.monotonic() - start, rollout.stepping_seconds - stepping_before)

    def _send(self, grant: Grant, credit: int, busy_seconds: float, stepping_seconds: float) -> int:
        steps = self._rollout.recorded
        spent = min(credit, self._debt + steps)
        self._debt += steps - spent
        self._steps = SPEED_DECAY * self._steps + steps
        self._seconds = SPEED_DECAY * self._seconds + stepping_seconds
        speed = self._steps / max(self._seconds, 1e-9)
        self._link.send_all(
            grant.welcome, self._rollout.cut(), self._rollout.take_info, spent, busy_seconds, speed
        )
        return spent
