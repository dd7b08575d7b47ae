"""A periodic evaluation, in a process of its own so that it needs no second copy beside those that train."""

import base64
import json
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from thrust_rl_core.environment import EnvironmentSpec, parse_changes
from thrust_rl_core.errors import ThrustError
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.user_code.digest import files_digest
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_core.v1.learner_pb2 import EvaluationReport, EvaluationRequest
from thrust_rl_simulator.envs.factory import EnvironmentFactory, close
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.process import SimulatorProcess
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog

_TERMS = ("episodes", "seed", "max_steps", "against_random")
POLL_SECONDS = 0.1

_Job = tuple[EvaluationRequest, list[bytes], Callable[[EvaluationReport], None]]


class Evaluator:
    """Runs one evaluation at a time in a child process. Call `poll` now and then."""

    def __init__(self, settings: Settings, spec: EnvironmentSpec) -> None:
        self._settings = replace(settings, env=spec.name, env_args=spec.arguments, wrappers=spec.wrappers)
        self._process: SimulatorProcess | None = None
        self._ticket = 0

    def start(self, request: EvaluationRequest, snapshots: Collection[bytes]) -> None:
        """Begin an evaluation, in place of any that is running."""
        self.close()
        evaluation = {name: getattr(request, name) for name in _TERMS}
        evaluation["snapshots"] = [base64.b64encode(data).decode() for data in snapshots]
        evaluation["changes"] = parse_changes(request.changes_json) if self._settings.accept_env_args else {}
        self._ticket = request.ticket
        self._process = SimulatorProcess(self._settings, logging.ERROR, evaluation=evaluation)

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


def evaluate_in_child(settings: Settings, watchdog: Watchdog, evaluation: dict[str, Any]) -> str:
    """Run an evaluation in this process, and return the fields of its `EvaluationReport` as JSON."""
    from thrust_rl_simulator.evaluation.episodes import EpisodeRunner, Player

    assert settings.environment
    snapshots = (Snapshot.parse(base64.b64decode(text)) for text in evaluation["snapshots"])
    seed, name = evaluation["seed"], settings.environment.name
    player = Player({each.policy_id: each for each in snapshots}, seed)
    watchdog.enter(Phase.BUILD)
    code_digest = files_digest(settings.environment)
    changes = evaluation["changes"]
    with closing(EnvironmentFactory(settings.environment.changed(changes), settings.first_port)) as factory:
        env = factory.make()
        try:
            if changes:  # the copies that train take them this way, so it must work too
                with user_code(name):
                    factory.set_arguments(env, changes)
            runner = EpisodeRunner(env, name, evaluation["max_steps"], watchdog)
            if evaluation["against_random"]:
                result = runner.match(player, Player({}, seed), evaluation["episodes"], seed)
            else:
                result = runner.measure(player, evaluation["episodes"], seed)
        finally:
            watchdog.enter(Phase.CLOSE)
            with user_code(f"closing {name}"):
                close(env)
    if not math.isfinite(result.mean_return + result.std_return):
        raise ThrustError("a return was NaN or infinite", "Check the environment's rewards.")
    scores = {key: vars(result)[key] for key in ("mean_return", "std_return", "episodes", "capped_episodes")}
    return json.dumps({"result": scores, "code_digest": code_digest})


class BackgroundEvaluator:
    """Polls an evaluator from a thread of its own, since stepping may be slow or wait for credit."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._requests: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._wanted: EvaluationRequest | None = None
        self._answered: EvaluationRequest | None = None
        self._thread = threading.Thread(target=self._run, name="thrust-rl-evaluation", daemon=True)
        self._thread.start()

    @property
    def busy(self) -> bool:
        """Whether the latest request has yet to be answered."""
        return self._wanted is not self._answered

    def add(
        self, request: EvaluationRequest, snapshots: list[bytes], answer: Callable[[EvaluationReport], None]
    ) -> None:
        self._wanted = request
        self._requests.put((request, snapshots, answer))

    def close(self) -> None:
        self._requests.put(None)
        self._thread.join()

    def _run(self) -> None:
        answer: Callable[[EvaluationReport], None] | None = None
        while True:
            with suppress(queue.Empty):
                if (job := self._requests.get(timeout=POLL_SECONDS if answer else None)) is None:
                    self._evaluator.close()
                    return
                request, snapshots, answer = job
                try:
                    self._evaluator.start(request, snapshots)
                except (OSError, ThrustError) as error:
                    answer(EvaluationReport(ticket=request.ticket, error=str(error)[:400]))
                    answer, self._answered = None, request
            if answer and (report := self._evaluator.poll()):
                answer(report)
                answer, self._answered = None, request
