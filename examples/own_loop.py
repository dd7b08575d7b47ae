"""A game that calls the agent, and so cannot be a Gymnasium environment.

thrust-rl learner --target-return 0.9 &
python examples/own_loop.py 127.0.0.1:50051
"""

import random
import sys
from collections.abc import Callable

from gymnasium import spaces

import thrust_rl

LANES = 3


def play_catch(ask_player: Callable[[list[int]], int]) -> bool:
    """Stands for somebody else's engine. A ball falls for two turns, and the player moves a basket."""
    ball, basket = random.randrange(LANES), random.randrange(LANES)
    for _ in range(2):
        basket = min(max(basket + ask_player([ball, basket]), 0), LANES - 1)
    return basket == ball


def main(address: str = "127.0.0.1:50051") -> None:
    seen, moves = spaces.MultiDiscrete([LANES, LANES]), spaces.Discrete(3, start=-1)
    with thrust_rl.Simulator(seen, moves, learner=address) as simulator:
        while not simulator.finished:
            simulator.start_episode()
            caught = play_catch(simulator.act)
            simulator.record(float(caught), {"is_success": caught})
            simulator.end_episode()


if __name__ == "__main__":
    main(*sys.argv[1:])
