import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from support.commands import ENVS
from support.data import make_algorithm, snapshot_of
from support.rows import to_rows
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError
from thrust_rl_core.fragment import Episode
from thrust_rl_core.rollout.windows import Windows
from thrust_rl_core.v1.learner_pb2 import WINDOW_MODE_EPISODES, Welcome, Window
from thrust_rl_simulator.envs.adapters import copy_seeds
from thrust_rl_simulator.envs.factory import EnvironmentFactory
from thrust_rl_simulator.rollout.runner import RolloutRunner

EPISODES = Window(mode=WINDOW_MODE_EPISODES)


def begin(name, copies, arguments=None, **welcome):
    rollout = RolloutRunner(EnvironmentSpec(name, arguments or {}))
    rollout.begin(Welcome(copies=copies, **welcome))
    spaces = rollout.agents[""]
    return rollout, snapshot_of(make_algorithm("a2c", spaces), spaces)


def collect(rollout, snapshot, vector_steps):
    return [
        chunk
        for count in vector_steps
        for chunk in rollout.collect({"default": snapshot}, count * rollout.copies, lambda: False)
    ]


@pytest.mark.parametrize("window", [None, EPISODES], ids=["continuous", "episodes"])
@pytest.mark.parametrize("lock_step", [False, True], ids=["native", "serial"])
def test_no_false_step_follows_an_autoreset(lock_step, window):
    """Every step must be one that CartPole's physics gives, and every episode must add up."""
    rollout, snapshot = begin("CartPole-v1", 3, {"max_episode_steps": 18}, lock_step=lock_step, window=window)
    chunks = collect(rollout, snapshot, [1, 1, 7, 30, 1, 2, 1, 13] * 8)
    physics, lengths, ended = CartPoleEnv(), {}, []
    for fragment, _ in chunks:
        for index, row in enumerate(to_rows(fragment).rows):
            before, after = fragment.observations[0][fragment.rows[index] + np.arange(2)]
            physics.reset()
            physics.state = before.astype(np.float64)
            expected, _, terminated, _, _ = physics.step(row.action.discrete)
            np.testing.assert_allclose(after, expected, atol=1e-5)
            assert row.step == lengths.get((row.copy, row.episode), 0)
            assert (row.reward, row.terminated, row.truncated) == (1, terminated, row.step == 17)
            assert row.step or np.abs(before).max() <= 0.05
            lengths[row.copy, row.episode] = row.step + 1
            if row.terminated or row.truncated:
                ended.append((row.step + 1.0, row.step + 1, row.copy))
    assert len(ended) > 60
    assert sorted(episode[:3] for chunk in chunks for episode in chunk.episodes) == sorted(ended)
    if window is None:  # only a native vector spends steps on resets
        assert (sum(lengths.values()) == 3 * 56 * 8) == lock_step


def test_an_observation_array_that_is_reused_is_recorded_as_it_was():
    ((fragment, episodes),) = collect(*begin(f"{ENVS}:Counter", 1, {"length": 2}), [5])
    assert fragment.observations[0].tolist() == [
        [0, 0],
        [1, 0],
        [2, 0],
        [0, 1],
        [1, 1],
        [2, 1],
        [0, 2],
        [1, 2],
    ]
    assert fragment.columns["truncated"].tolist() == [False, True, False, False, False]
    assert fragment.columns["terminated"].tolist() == [False, False, False, True, False]
    assert episodes == [Episode(2.0, 2, 0)] * 2


def test_the_environment_gets_the_clipped_action_and_the_fragment_the_sample():
    ((fragment, _),) = collect(*begin(f"{ENVS}:Match", 2, {"kind": "box"}), [40])  # Match asserts its bounds
    assert fragment.columns["action"][:, 0].max() > 20


def test_each_step_carries_the_version_that_chose_it():
    rollout, snapshot = begin(f"{ENVS}:Counter", 2)
    for version in (4, 4, 7):
        rollout.step({"default": type(snapshot)(version, snapshot.actor, snapshot.spaces)})
    assert rollout.cut()[0].fragment.columns["policy_version"].tolist() == [4, 4, 7] * 2


def test_whole_episodes_leave_only_when_they_end():
    rollout, snapshot = begin(f"{ENVS}:Counter", 1, {"length": 7}, window=EPISODES)
    assert collect(rollout, snapshot, [3, 3]) == []
    ((fragment, episodes),) = collect(rollout, snapshot, [3])
    assert fragment.observations[0][:, 0].tolist() == list(range(8))
    assert ([(s.first_step, s.length) for s in fragment.segments], episodes) == (
        [(0, 7)],
        [Episode(7.0, 7, 0)],
    )


def test_a_new_generation_abandons_held_episodes_without_a_return():
    rollout, snapshot = begin(f"{ENVS}:Counter", 1, {"length": 7}, window=EPISODES)
    collect(rollout, snapshot, [5])
    rollout.begin(Welcome(copies=1, window=EPISODES))
    ((fragment, episodes),) = collect(rollout, snapshot, [7])
    assert fragment.observations[0].tolist() == [[step, 1] for step in range(8)]
    assert episodes == [Episode(7.0, 7, 0)]


def test_an_episode_too_large_to_hold_leaves_in_parts():
    window = Windows(EPISODES, max_bytes=1000)
    chunks = collect(*begin(f"{ENVS}:Counter", 1, {"length": 100}), [10] * 10)
    parts = [part for chunk in chunks for part in window.push(chunk)]
    assert [part.fragment.segments[0].first_step for part in parts] == [0, 30, 60, 90]
    assert [part.episodes for part in parts] == [[], [], [], [Episode(100.0, 100, 0)]]


def test_neighbouring_seeds_share_no_copys_seed():
    seeds = [each for seed in range(50) for each in copy_seeds(seed, 16)]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize(
    "name", ["CartPole", "gymnasium.envs:CartPole-v1", "gymnasium.envs.classic_control:CartPoleEnv"]
)
def test_an_environment_is_an_id_or_a_class(name):
    assert isinstance(EnvironmentFactory(EnvironmentSpec(name)).make().unwrapped, CartPoleEnv)


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("CartPole-v1", {"colour": 1}, "colour.*--env-arg"),
        ("no_such_module:Maze", {}, "cannot import no_such_module"),
        ("no_such_file.py:Maze", {}, "there is no file"),
        (f"{ENVS}:Countr", {}, "Did you mean Counter"),
        (f"{ENVS}:Match", {}, "kind.*--env-arg"),
        ("builtins:dict", {}, "with no reset"),
    ],
)
def test_a_wrong_name_or_argument_is_explained(name, arguments, reason):
    with pytest.raises(UsageError, match=reason):
        RolloutRunner(EnvironmentSpec(name, arguments))


def test_the_old_four_value_step_is_explained():
    with pytest.raises(UsageError, match="terminated, truncated"):
        collect(*begin(f"{ENVS}:OldStyle", 1), [1])
