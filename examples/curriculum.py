"""A curriculum: train on a short combination lock, and lengthen it whenever the policy has mastered it.

Run it as: python examples/curriculum.py
"""

from typing import Any

import gymnasium as gym
import numpy as np

import thrust_rl

DIGITS, CHOICES = 12, 4
CODE = np.random.default_rng(0).integers(CHOICES, size=DIGITS)
PLACES = np.eye(DIGITS + 1, dtype=np.float32)


class Lock(gym.Env[np.ndarray, int]):
    """Pays 1 for entering the last `digits` digits of a code. A wrong digit ends the episode."""

    observation_space = gym.spaces.Box(0, 1, (DIGITS + 1,), np.float32)
    action_space = gym.spaces.Discrete(CHOICES)

    def __init__(self, digits: int = DIGITS) -> None:
        self.set_arguments(digits)

    def set_arguments(self, digits: int) -> None:
        """Take new arguments between two episodes. Without this method, the copy would be rebuilt."""
        if not 1 <= digits <= DIGITS:
            raise ValueError(f"digits should be from 1 to {DIGITS}")
        self.digits = digits

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.place = DIGITS - self.digits
        return PLACES[self.place], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        is_right = bool(action == CODE[self.place])
        self.place += is_right
        is_open = self.place == DIGITS
        return PLACES[self.place], float(is_open), is_open or not is_right, False, {}


def train_with_curriculum(**settings: Any) -> thrust_rl.Result:
    digits = 1

    def lengthen(run: thrust_rl.Running) -> None:
        nonlocal digits
        if digits < DIGITS and (run.status["mean_return"] or 0) > 0.5:  # a change starts the mean afresh
            digits += 1
            run.set_env(digits=digits)

    return thrust_rl.train(Lock, env_args={"digits": digits}, callback=lengthen, **settings)


if __name__ == "__main__":
    result = train_with_curriculum(algo="dqn", steps=15_000)
    report = thrust_rl.evaluate(result.run_dir, Lock, env_args={"digits": DIGITS})
    print("on the whole lock:", report["mean_return"])
