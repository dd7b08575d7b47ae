"""A periodic evaluation, in a process of its own so that it needs no second copy beside those that train."""

import base64
import json
import logging
import math
import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from typing import Any

from thrust_rl_core.code_digest import files_digest
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import ThrustError
from thrust_rl_core.importing import user_code
from thrust_rl_core.snapshot import Snapshot
from thrust_rl_core.v1.learner_pb2 import EvaluationReport, EvaluationRequest
from thrust_rl_simulator.loading import EnvironmentFactory, close
from thrust_rl_simulator.process import SimulatorProcess
from thrust_rl_simulator.pulse import Phase, Pulse
from thrust_rl_simulator.settings import Settings

_TERMS = ("episodes", "seed", "max_steps", "against_random")


class Evaluator:
    """The parent's side. Call `poll` now and then."""

    def __init__(self, settings: Settings, spec: EnvironmentSpec) -> None:
        self._settings = replace(settings, env=spec.name, env_args=spec.arguments, wrappers=spec.wrappers)
        self._process: SimulatorProcess | None = None
        self._ticket = 0

    def start(self, request: EvaluationRequest, snapshots: Collection[bytes]) -> None:
        """Begin an evaluation, in place of any that is running."""
        self.close()
        exam = {name: getattr(request, name) for name in _TERMS}
        exam["snapshots"] = [base64.b64encode(data).decode() for data in snapshots]
        self._ticket, self._process = (
            request.ticket,
            SimulatorProcess(self._settings, logging.ERROR, exam=exam),
        )

    def poll(self) -> EvaluationReport | None:
        """Return the report, once."""
        if self._process is None or (ending := self._process.poll()) is None:
            return None
        self.close()
        if isinstance(ending, ThrustError):
            return EvaluationReport(ticket=self._ticket, error=str(ending)[:400])
        return EvaluationReport(ticket=self._ticket, **json.loads(ending))

    def close(self) -> None:
        if self._process:
            self._process.reap(time.monotonic() + self._settings.close_timeout)
            self._process = None


def sit_exam(settings: Settings, pulse: Pulse, exam: dict[str, Any]) -> str:
    """The child's side. Return the fields of an `EvaluationReport`, as JSON."""
    from thrust_rl_simulator.evaluation import Arena, Player

    assert settings.environment
    snapshots = (Snapshot.parse(base64.b64decode(text)) for text in exam["snapshots"])
    seed, name = exam["seed"], settings.environment.name
    player = Player({each.policy_id: each for each in snapshots}, seed)
    pulse.enter(Phase.BUILD)
    code_digest = files_digest(settings.environment)
    with closing(EnvironmentFactory(settings.environment, settings.first_port)) as factory:
        env = factory.make()
        try:
            arena = Arena(env, name, exam["max_steps"], pulse)
            if exam["against_random"]:
                result = arena.match(player, Player({}, seed), exam["episodes"], seed)
            else:
                result = arena.measure(player, exam["episodes"], seed)
        finally:
            pulse.enter(Phase.CLOSE)
            with user_code(f"closing {name}"):
                close(env)
    if not math.isfinite(result.mean_return + result.std_return):
        raise ThrustError("a return was NaN or infinite. Check the environment's rewards.")
    scores = {
        key: getattr(result, key) for key in ("mean_return", "std_return", "episodes", "capped_episodes")
    }
    return json.dumps({"result": scores, "code_digest": code_digest})
