"""A crossing in the traffic simulator SUMO, and the fixed-time plan that its light comes with.

It needs: pip install eclipse-sumo sumo-rl. The roads and the traffic are sumo-rl's `single-intersection`.
"""

import os
from importlib.resources import files
from typing import Any

import gymnasium as gym
import sumo

os.environ.setdefault("SUMO_HOME", sumo.SUMO_HOME)  # sumo-rl reads this when it is imported
from sumo_rl import SumoEnvironment

FILES = files("sumo_rl") / "nets/single-intersection/single-intersection"
STEPS_PER_PHASE = 9  # of 5 seconds each, which is the nearest to the plan's 44 seconds


class Crossing(gym.Wrapper):
    """An action chooses the road that has green. Each step costs 1 for each car that stands waiting."""

    def __init__(self, seconds: int = 1000) -> None:
        roads, traffic = f"{FILES}.net.xml", f"{FILES}.rou.xml"
        settings = {"single_agent": True, "reward_fn": "queue", "sumo_warnings": False}
        settings |= {"num_seconds": seconds, "additional_sumo_cmd": "--no-step-log"}
        super().__init__(SumoEnvironment(roads, traffic, **settings))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Draw a seed for each episode, since sumo-rl would repeat the traffic of the last one."""
        return self.env.reset(seed=int(self.np_random.integers(2**31)) if seed is None else seed % 2**31)


class FixedTime:
    """Gives each road the same time, whatever the traffic."""

    def reset(self) -> None:
        self.steps = 0

    def act(self, observation: Any) -> int:
        phase, self.steps = self.steps // STEPS_PER_PHASE % 2, self.steps + 1
        return phase
