"""Controllers to start from. Try: thrust-rl eval examples/controllers.py:balance random --env CartPole-v1"""

import numpy as np


def balance(observation: np.ndarray) -> int:
    """Push CartPole's cart the way that its pole is falling."""
    _, _, angle, turning = observation
    return int(angle + 0.5 * turning > 0)


def lean(observation: np.ndarray) -> int:
    """Push CartPole's cart the way that its pole leans, which is a poor rule."""
    return int(observation[2] > 0)


def swing(observation: np.ndarray) -> int:
    """Push MountainCar's car the way that it is moving."""
    return 2 if observation[1] > 0 else 0


class PID:
    """A PID loop on the angle of CartPole's pole."""

    def reset(self) -> None:
        self.total = 0.0

    def act(self, observation: np.ndarray) -> int:
        _, _, angle, turning = observation
        self.total += angle
        return int(angle + 0.01 * self.total + 0.3 * turning > 0)


def brake(observation: np.ndarray) -> int:
    """Keep to the lane of highway-env, and slow down behind a car that is near."""
    present, ahead, aside = observation[1:, :3].T  # of the other cars, relative to ours
    is_blocked = np.any((present > 0) & (ahead > 0) & (ahead < 0.2) & (abs(aside) < 0.1))
    slower, faster = 4, 3
    return slower if is_blocked else faster
