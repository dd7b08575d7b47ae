"""The environment's own reward for relabelled goals."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from thrust_rl_simulator.envs.factory import wrapped_attribute
from thrust_rl_simulator.evaluation.workbench import Workbench
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.watchdog import Watchdog


class GoalReward:
    """The `compute_reward` of a copy in the learner, which is built anew when `set-env` changes the task."""

    def __init__(self, settings: Settings, changes: Callable[[], Mapping[str, Any]]) -> None:
        self._settings, self._changes = settings, changes
        self._build()

    def __call__(self, *goals_and_info: Any) -> Any:
        if self._changes() is not self._built_with:
            self.close()
            self._build()
        assert self.method
        return self.method(*goals_and_info)

    def close(self) -> None:
        self._bench.close()

    def _build(self) -> None:
        self._built_with = self._changes()
        settings = replace(self._settings, env_args={**self._settings.env_args, **self._built_with})
        self._bench = Workbench(settings, Watchdog())
        self.method: Callable[..., Any] | None = wrapped_attribute(self._bench.env(), "compute_reward")
