"""A simulator's life: find the learner, build the environment, and step against credit."""

import logging
import secrets
import time

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import EnvironmentFailure, UsageError, printable
from thrust_rl_core.v1.learner_pb2 import RunDescription
from thrust_rl_simulator.dialer import Dialer
from thrust_rl_simulator.link import Grant, Link, Parcel, RunChanged
from thrust_rl_simulator.rollout import Rollout
from thrust_rl_simulator.settings import Settings

logger = logging.getLogger(__name__)

FRAGMENT_SECONDS = 1.0
SPEED_DECAY = 0.8


def simulate(settings: Settings) -> str:
    """Step until the run is finished, and return the reason why it is."""
    dialer, simulator_id = Dialer(settings), secrets.token_hex(6)
    while True:
        try:
            return _serve_run(settings, dialer, simulator_id)
        except RunChanged:
            logger.info("the learner has begun another run. Starting afresh.")


def _serve_run(settings: Settings, dialer: Dialer, simulator_id: str) -> str:
    # An environment of our own is built first, so that a wrong name does not wait for a learner.
    rollout = (
        Rollout(EnvironmentSpec(settings.env, settings.env_args), settings.envs) if settings.env else None
    )
    try:
        channel, description = dialer.dial()
        with channel:
            if description.HasField("finished"):
                return description.finished.reason
            rollout = rollout or Rollout(_offered_environment(settings, description), settings.envs)
            link = Link(dialer, channel, description.run_id, rollout.join(simulator_id))
            try:
                return _Stepper(rollout, link).run()
            except (EnvironmentFailure, UsageError) as error:
                link.report(str(error))
                raise
            finally:
                link.close()
    finally:
        if rollout:
            rollout.close()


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
    return EnvironmentSpec(offered.name, theirs | settings.env_args)


class _Stepper:
    def __init__(self, rollout: Rollout, link: Link) -> None:
        self._rollout, self._link = rollout, link
        self._generation: int | None = None
        self._steps = self._seconds = 0.0  # decaying sums, whose ratio is the recent speed

    def run(self) -> str:
        while grant := self._link.next_grant():
            if grant.welcome.generation != self._generation:
                self._generation = grant.welcome.generation
                self._rollout.begin(grant.welcome)
            left = grant.steps
            while left > 0 and self._link.welcome is grant.welcome:
                left -= self._send_fragment(grant, left)
        return self._link.finished or ""

    def _send_fragment(self, grant: Grant, credit: int) -> int:
        """Step until the credit is used up or a second has passed, send the steps, and return their cost."""
        rollout, link = self._rollout, self._link
        start, stepping_before = time.monotonic(), rollout.stepping_seconds
        while True:
            assert link.snapshot
            rollout.step(link.snapshot)
            late = time.monotonic() - start >= FRAGMENT_SECONDS
            if rollout.recorded >= credit or late or rollout.is_full or link.welcome is not grant.welcome:
                break
        spent = rollout.recorded
        self._steps = SPEED_DECAY * self._steps + spent
        self._seconds = SPEED_DECAY * self._seconds + rollout.stepping_seconds - stepping_before
        parcels = [Parcel(grant.welcome, *each) for each in rollout.cut()] or [Parcel(grant.welcome)]
        last = parcels[-1]
        last.credit_spent, last.busy_seconds = spent, time.monotonic() - start
        last.steps_per_second = self._steps / max(self._seconds, 1e-9)
        for parcel in parcels:
            link.send(parcel)
        return spent
