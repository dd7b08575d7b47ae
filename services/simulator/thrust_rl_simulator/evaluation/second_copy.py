"""Playing a few steps in a second copy of an environment, as an evaluation does during training."""

import time
from contextlib import closing

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError
from thrust_rl_core.v1.learner_pb2 import EvaluationRequest
from thrust_rl_simulator.evaluation.background import POLL_SECONDS, Evaluator
from thrust_rl_simulator.settings import Settings

STEPS = 3


def play_second_copy(settings: Settings, spec: EnvironmentSpec) -> str:
    """Take random steps in another process, and return what went wrong, if anything."""
    with closing(Evaluator(settings, spec)) as evaluator:
        try:
            evaluator.start(EvaluationRequest(episodes=1, max_steps=STEPS), [])
        except UsageError as error:
            return error.problem
        while (report := evaluator.poll()) is None:
            time.sleep(POLL_SECONDS)
        return report.error.removesuffix(".")
