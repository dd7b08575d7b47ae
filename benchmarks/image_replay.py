"""The memory that a replay takes for a million steps, each a stack of four frames of 84 × 84 pixels."""

import sys

import numpy as np
import psutil
from gymnasium.spaces import Box

import harness
from thrust_rl_core.fragment import Segment
from thrust_rl_learner.buffers.step_store import StepStore

sys.path.append(str(harness.HERE.parent / "tests"))
from support.data import make_fragment, make_spaces

STEPS, LENGTH, STACK, FRAME = 1_000_000, 1000, 4, (84, 84)


def main() -> None:
    spaces = make_spaces(observation=Box(0, 255, (STACK, *FRAME), np.uint8))
    fragment, store = make_fragment(spaces, [LENGTH]), StepStore(spaces, STEPS, share_frames=True)
    random, before = np.random.default_rng(0), psutil.Process().memory_info().rss
    for episode in range(STEPS // LENGTH):
        frames = random.integers(256, size=(LENGTH + STACK, *FRAME), dtype=np.uint8)  # no two are alike
        fragment.segments[0] = Segment(0, episode, 0, LENGTH)
        fragment.observations[0][:] = [frames[step : step + STACK] for step in range(LENGTH + 1)]
        store.add(fragment, "one")
    held, steps = psutil.Process().memory_info().rss - before, store.end - store.start
    print(f"{steps:,} steps take {held / 1e9:.2f} GB, or {held / steps / np.prod(FRAME):.2f} frames each")


if __name__ == "__main__":
    main()
