"""The simulator that a user's own loop drives."""

from typing import Any

from thrust_rl.api.messages import Source
from thrust_rl_core.config import load_config
from thrust_rl_core.rollout.hooks import Hook, load_hook
from thrust_rl_simulator.external_loop import ExternalLoop
from thrust_rl_simulator.settings import Settings


class Simulator(ExternalLoop):
    """Joins a learner, for a game that calls the agent and cannot be a Gymnasium environment.

    Call `start_episode`, then `act` and `record` in turn, and last `end_episode` or `abandon_episode`.
    `settings` are keys of the config, such as `learner="gpu-host:50051"`.
    """

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        hook: Hook | None = None,
        config: Source | None = None,
        **settings: Any,
    ) -> None:
        loaded = load_config(settings, file=config)
        super().__init__(observation_space, action_space, Settings.of(loaded), hook or load_hook(loaded.hook))
