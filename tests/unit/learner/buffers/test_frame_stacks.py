import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from support.data import assert_same_arrays, make_fragment, make_spaces
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Segment
from thrust_rl_learner.buffers.samplers import Replay
from thrust_rl_learner.buffers.step_store import StepStore

FRAME = (64, 64)
SPACES = make_spaces(observation=Dict(camera=Box(0, 255, (4, *FRAME), np.uint8), speed=Box(0, 1, (2,))))


def filled(store, steps=300, length=7):
    """Add one episode of overlapping stacks, in several fragments."""
    frames = np.random.default_rng(0).integers(256, size=(steps + length + 4, *FRAME), dtype=np.uint8)
    for start in range(0, steps, length):
        fragment = make_fragment(SPACES, [length], start)
        fragment.segments[0] = Segment(0, 0, start, length)
        fragment.observations[0][:] = [frames[step : step + 4] for step in range(start, start + length + 1)]
        fragment.observations[1][:] = 0.5
        store.add(fragment, "one")
    return store


def contents(store):
    rows = np.arange(store.start, store.end)
    return dict(enumerate([*store.observations(rows), *store.next_observations(rows)]))


def test_each_frame_is_held_once_and_the_stacks_come_back_whole():
    tracemalloc.start()
    replay = filled(Replay(SPACES, 301))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.1 * 301 * replay.store.step_bytes < 1.2 * 301 * 64 * 64
    assert_same_arrays(contents(replay.store), contents(filled(StepStore(SPACES))))


@pytest.mark.parametrize(("shared", "capacity"), [(True, 301), (True, 50), (False, 301)])
def test_a_checkpoint_has_each_frame_once_and_one_with_whole_stacks_loads_too(shared, capacity):
    store, loaded = filled(StepStore(SPACES, share_frames=shared)), StepStore(SPACES, capacity, True)
    saved = store.freeze().copy()
    loaded.load(saved)
    store.release(store.end - capacity)
    assert_same_arrays(contents(loaded), contents(store))
    assert len(loaded.freeze().copy()["frames/0"]) == capacity + 4


@pytest.mark.parametrize(
    ("name", "damage"),
    [("frames/0", lambda a: a[:-1]), ("frames/0", lambda a: a[:, 1:]), ("observation/0", lambda a: -a)],
)
def test_frames_that_do_not_fit_are_refused(name, damage):
    saved = filled(StepStore(SPACES, share_frames=True), 14).freeze().copy()
    with pytest.raises(FormatError, match="stored frames"):
        StepStore(SPACES, 99, True).load(saved | {name: damage(saved[name])})
