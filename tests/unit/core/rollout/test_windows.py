"""What leaves a simulator in each window mode, and that the learner takes each step once."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from support.commands import ENVS
from support.data import make_algorithm, make_fragment, make_spaces, snapshot_of, specs_of
from support.rows import to_rows
from thrust_rl import LocalBuffer
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.rollout.windows import Windows
from thrust_rl_core.transport.codec import encode_episode, encode_fragment
from thrust_rl_core.user_code import importing
from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_learner.admission.validation import DeliveryValidator
from thrust_rl_simulator.rollout.runner import RolloutRunner

SPACES = make_spaces(gym.spaces.Discrete(2), spaces.Box(0, np.inf, (2,), np.float64))
SNAPSHOTS = {"default": snapshot_of(make_algorithm("a2c", SPACES, hidden=[2]), SPACES)}


class Scripted(gym.Env):
    """Observes its step and its episode. One of a negative length is force-stopped at its last step."""

    observation_space, action_space = spaces.Box(0, np.inf, (2,), np.float64), spaces.Discrete(2)

    def __init__(self, lengths):
        self.lengths, self.episode = lengths, -1

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return [0, self.episode], {}

    def step(self, action):
        self.time, length = self.time + 1, self.lengths[self.episode % len(self.lengths)]
        return (
            [self.time, self.episode],
            1.0,
            self.time == length,
            False,
            {"abandon_episode": self.time == -length},
        )


def run(lengths, cuts, copies=1, by_episode=True, length=0, interval=0):
    """Return what leaves a simulator that cuts after each of these numbers of steps."""
    with importing.providing({"here": Scripted}):
        rollout = RolloutRunner(EnvironmentSpec("here", {"lengths": lengths}))
    mode = pb.WINDOW_MODE_EPISODES if by_episode else pb.WINDOW_MODE_CONTINUOUS
    rollout.begin(pb.Welcome(copies=copies, window=pb.Window(mode=mode, length=length, interval=interval)))
    return [chunk for steps in cuts for chunk in rollout.collect(SNAPSHOTS, steps * copies, lambda: False)]


def spans(chunk):
    return [(s.episode, s.first_step, s.first_step + s.length, s.overlap) for s in chunk.fragment.segments]


@pytest.mark.parametrize("cuts", [[105], [1] * 105, [7] * 15])
def test_an_episode_of_105_steps_gives_windows_that_end_at_20_30_and_so_on_to_100_and_105(cuts):
    chunks = run([105], cuts, length=20, interval=10)
    ends, overlaps = [*range(20, 101, 10), 105], [0, *[10] * 8, 15]
    assert [spans(chunk) for chunk in chunks] == [
        [(0, end - 20, end, old)] for end, old in zip(ends, overlaps, strict=True)
    ]
    assert chunks[-1].fragment.observations[0][:, 0].tolist() == list(range(85, 106))
    assert [[each.total_reward for each in chunk.episodes] for chunk in chunks] == [[]] * 9 + [[105]]


def test_a_shorter_episode_goes_whole_and_one_that_ends_on_a_window_gets_no_second():
    assert [spans(chunk) for chunk in run([7, 30], [37], length=20, interval=10)] == [
        [(0, 0, 7, 0)],
        [(1, 0, 20, 0)],
        [(1, 10, 30, 10)],
    ]


def test_continuous_windows_reach_across_episodes():
    assert [spans(chunk) for chunk in run([5], [11], by_episode=False, length=6, interval=2)] == [
        [(0, 0, 5, 0), (1, 0, 1, 0)],
        [(0, 2, 5, 3), (1, 0, 3, 1)],
        [(0, 4, 5, 1), (1, 0, 5, 3)],
    ]


@pytest.mark.parametrize(
    ("terms", "sent"),
    [
        ({}, [[(1, 0, 3, 0)]]),
        ({"length": 3, "interval": 3}, [[(0, 0, 3, 0)], [(0, 3, 6, 0)], [(1, 0, 3, 0)]]),
        ({"by_episode": False}, [[(0, 0, 5, 0)], [(1, 0, 3, 0)]]),
    ],
)
def test_a_force_stopped_episode_loses_its_unsent_steps_and_reports_no_return(terms, sent):
    chunks = run([-8, 3], [5, 1, 5] if "length" in terms else [5, 6], **terms)
    assert [spans(chunk) for chunk in chunks] == sent
    assert [each.total_reward for chunk in chunks for each in chunk.episodes] == [3]


@settings(max_examples=150)
@given(
    lengths=st.lists(st.integers(-9, 14).filter(bool), min_size=1, max_size=4),
    cuts=st.lists(st.integers(1, 12), min_size=1, max_size=8),
    copies=st.integers(1, 3),
    by_episode=st.booleans(),
    sizes=st.just([0, 0]) | st.lists(st.integers(1, 8), min_size=2, max_size=2).map(sorted),
    as_rows=st.booleans(),
)
def test_every_step_is_accepted_exactly_once_in_every_mode(lengths, cuts, copies, by_episode, sizes, as_rows):
    interval, length = sizes
    intake, accepted, returns = (
        DeliveryValidator(specs_of(SPACES)),
        [[] for _ in range(copies)],
        [[] for _ in range(copies)],
    )
    for fragment, episodes in run(lengths, cuts, copies, by_episode, length, interval):
        steps = {"rows": to_rows(fragment)} if as_rows else {"fragment": encode_fragment(fragment)}
        fragment, episodes = intake.read(
            pb.Delivery(**steps, episodes=map(encode_episode, episodes)), {"default": range(1)}
        )
        assert not length or len(fragment) <= length
        for piece in fragment.split():
            (segment,), seen = piece.segments, piece.observations[0].tolist()
            assert seen == [[segment.first_step + step, segment.episode] for step in range(len(piece) + 1)]
            accepted[segment.copy] += [(episode, step) for step, episode in seen[:-1]]
        for episode in episodes:
            returns[episode.copy].append(episode.total_reward)

    script = [
        (n, step, lengths[n % len(lengths)])
        for n in range(sum(cuts))
        for step in range(abs(lengths[n % len(lengths)]))
    ]
    taken = script[: sum(cuts)]
    due = [(n, step) for n, step, size in taken if size > 0]
    for ours, totals in zip(accepted, returns, strict=True):
        assert ours == sorted(set(ours))
        assert set(ours) <= {(n, step) for n, step, _ in taken}
        whole = [(n, step) for n, step in ours if lengths[int(n) % len(lengths)] > 0]
        held = due[len(whole) :]
        assert whole == due[: len(whole)]
        assert len(held) < (length or np.inf) if by_episode else len(held) < max(length, 1)
        assert not by_episode or all(n == taken[-1][0] for n, _ in held)
        assert totals == [size for n, step, size in taken if step == size - 1 and (n, step) in whole]


def test_a_window_too_large_to_hold_shrinks_and_loses_nothing():
    rollout = RolloutRunner(EnvironmentSpec(f"{ENVS}:Counter", {"length": 100}))
    rollout.begin(pb.Welcome(copies=1))
    windows = Windows(pb.Window(mode=pb.WINDOW_MODE_EPISODES, length=80, interval=10), max_bytes=1000)
    parts = [
        part.fragment
        for _ in range(20)
        for chunk in rollout.collect(SNAPSHOTS, 5, lambda: False)
        for part in windows.push(chunk)
    ]
    assert sum(part.new_steps for part in parts) == 100
    assert max(part.byte_size for part in parts) < 1300


def test_a_local_buffer_drops_its_oldest_by_count_and_by_size():
    fragments = [make_fragment(make_spaces(), seed=seed) for seed in range(5)]
    for buffer in (LocalBuffer(max_fragments=2), LocalBuffer(max_bytes=2 * fragments[0].byte_size)):
        for fragment in fragments:
            buffer.add(fragment)
        assert (buffer.dropped, list(buffer), buffer.take(), len(buffer)) == (
            3,
            fragments[3:],
            fragments[3:],
            0,
        )
