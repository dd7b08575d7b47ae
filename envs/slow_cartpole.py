"""CartPole as a slow simulator would give it. A process makes under 200 steps a second, so more of them pay.

Try it with THRUST_RL_ENV=slow_cartpole.py:SlowCartPole in .env. Your own environments go beside it.
"""

import time

import gymnasium as gym


class SlowCartPole(gym.Wrapper):
    def __init__(self, delay: float = 0.005) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.delay = delay

    def step(self, action: int) -> tuple:
        time.sleep(self.delay)
        return super().step(action)
