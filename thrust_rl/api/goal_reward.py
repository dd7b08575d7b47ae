"""The environment's own reward for relabelled goals."""

from dataclasses import replace
from typing import Any

from thrust_rl_learner.buffers.hindsight import ComputeReward, missing_compute_reward
from thrust_rl_learner.storage.run import Run
from thrust_rl_simulator.envs.factory import compute_reward_of
from thrust_rl_simulator.evaluation.workbench import Workbench
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.watchdog import Watchdog


class GoalReward:
    """The `compute_reward` of a copy in the learner, which is built anew when `set-env` changes the task."""

    def __init__(self, run: Run) -> None:
        if run.config.environment is None:
            raise missing_compute_reward()
        self._run = run
        self._compute = self._build()

    def __call__(self, *goals_and_info: Any) -> Any:
        if self._run.record.env_changes is not self._changes:
            self.close()
            self._compute = self._build()
        return self._compute(*goals_and_info)

    def close(self) -> None:
        self._bench.close()

    def _build(self) -> ComputeReward:
        config, self._changes = self._run.config, self._run.record.env_changes
        self._bench = Workbench(
            replace(Settings.of(config), env_args=config.env_args | self._changes), Watchdog()
        )
        if (method := compute_reward_of(self._bench.env())) is None:
            self.close()
            raise missing_compute_reward()
        return method
