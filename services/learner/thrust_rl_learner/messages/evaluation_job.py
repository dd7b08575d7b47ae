"""An evaluation as the training thread orders it, and its outcome."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from thrust_rl_core.arrays import FLOAT32_MAX
from thrust_rl_core.errors import printable
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.group_pb2 import Evaluated
from thrust_rl_core.v1.learner_pb2 import EvaluationRequest, PlayedEpisode
from thrust_rl_core.v1.policy_pb2 import EvaluationResult


@dataclass(frozen=True, eq=False)
class EvaluationJob:
    """Episodes to play with some snapshots. The `request` is that for a simulator which plays them all."""

    request: EvaluationRequest
    snapshots: Mapping[str, Snapshot]
    generation: int
    env_steps: int
    changes_json: str  # the arguments that `set-env` has changed, or that are tried
    deadline: float = math.inf
    most_simulators: int = 1  # among which the steps may be shared, so that each has enough
    is_last: bool = False

    @property
    def is_trial(self) -> bool:
        return bool(self.request.changes_json)

    def part(self, ticket: int, indices: Sequence[int], steps: int, now: float) -> EvaluationRequest:
        """Return the request for a simulator that plays some of the episodes."""
        request = EvaluationRequest()
        request.CopyFrom(self.request)
        request.ticket, request.steps, request.indices[:] = ticket, steps, indices
        request.seconds = max(self.deadline - now, 1e-9) if self.deadline < math.inf else 0
        return request

    def outcome(self, played: Mapping[int, PlayedEpisode], error: str = "") -> Evaluated:
        """Score the episodes up to the first that did not end, since later ones would favour the short."""
        in_order = (played.get(index, PlayedEpisode()) for index in self.request.indices)
        ended = list(itertools.takewhile(lambda each: each.HasField("total_reward"), in_order))
        returns = [each.total_reward for each in ended]
        if not all(abs(each) <= FLOAT32_MAX for each in returns):
            error = "a return was NaN or infinite. Check the environment's rewards."
        outcome = Evaluated(
            generation=self.generation,
            episodes=[played[index] for index in sorted(played)],
            is_last=self.is_last,
            changes_json=self.changes_json,
            error=printable(error),
        )
        if ended and not error:
            result = EvaluationResult(
                mean_return=statistics.fmean(returns),
                std_return=statistics.pstdev(returns),
                episodes=len(ended),
                capped_episodes=sum(each.capped for each in ended),
                policy_version=max(each.version for each in self.snapshots.values()),
                env_steps=self.env_steps,
            )
            outcome.result.CopyFrom(result)
            outcome.snapshots.extend(each.data for each in self.snapshots.values())
        return outcome
