"""The answering of requests for actions, in batches across simulators."""

import asyncio
import logging
from collections.abc import Callable

import numpy as np

from thrust_rl_core.errors import ThrustError
from thrust_rl_core.rollout.agent_runner import ActionChooser
from thrust_rl_learner.messages.view import View
from thrust_rl_learner.server.fleet.acting import Acting
from thrust_rl_learner.server.fleet.session import SimulatorSession

logger = logging.getLogger(__name__)


class Batcher:
    """Acts on the latest snapshots, so that no update holds it up.

    A batch is whatever has come since the last one. So a request never waits for others, and batches grow
    only when the learner is busy.
    """

    def __init__(self, latest: Callable[[], View], clock: Callable[[], float]) -> None:
        self._latest, self._clock = latest, clock
        self._chooser: ActionChooser | None = None
        self._ready: dict[SimulatorSession, Acting] = {}

    def add(self, session: SimulatorSession) -> None:
        """Answer the simulator's request soon, if it has one and the credit for it."""
        if session.acting and session.acting.is_waiting:
            if not self._ready:
                asyncio.get_running_loop().call_soon(self._answer)
            self._ready[session] = session.acting
            self._chooser = self._chooser or ActionChooser(np.random.default_rng([session.seed, 1]))

    def _answer(self) -> None:
        view, ready, self._ready = self._latest(), self._ready, {}
        batch = {
            session: each for session, each in ready.items() if each.credit > 0 and not session.handed_over
        }
        if view.ending or not self._chooser:
            return
        try:
            actions = self._chooser.choose([each.agents for each in batch.values()], view.snapshots)
        except ThrustError as error:
            logger.error("cannot act for the simulators: %s", error)
            return
        for session, acting in batch.items():
            session.outbox.answer(acting.answer(actions[acting.agents], self._clock()))
