"""Environments that come vectorised."""

import gymnasium as gym
import numpy as np
import pytest

import thrust_rl
from support.commands import QUIRKS
from support.data import make_algorithm, snapshot_of
from support.quirks import Lamps
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError
from thrust_rl_core.v1.learner_pb2 import Welcome
from thrust_rl_simulator.rollout.runner import RolloutRunner

MODES = ["NextStep", "SameStep", "Disabled", "VecEnv"]
VECTORIZED = f"{QUIRKS}:vectorized"


def parts_of(spec, copies=0, steps=60, **settings):
    runner = RolloutRunner(spec, copies)
    runner.begin(Welcome(copies=runner.copies, info_keys=["time"], wants_step_info=True))
    snapshot = snapshot_of(make_algorithm("ppo", runner.agents[""], **settings), runner.agents[""])
    ((fragment, episodes),) = runner.collect({"default": snapshot}, steps, lambda: False)
    return [part for part in fragment.split() if part.ends_episode], episodes


@pytest.mark.parametrize("mode", MODES)
def test_every_copy_gives_whole_episodes_with_true_final_observations_and_masks(mode):
    parts, episodes = parts_of(EnvironmentSpec(VECTORIZED, {"mode": mode}), memory={"kind": "gru"})
    assert {part.segments[0].copy for part in parts} == {0, 1}
    for part in parts:
        length, columns = 3 + part.segments[0].copy, part.columns
        assert part.observations[0].ravel().tolist() == list(range(length + 1))
        assert (columns["terminated"][-1], columns["truncated"][-1]) == (length == 3, length == 4)
        assert columns["action_mask"][:, 0].tolist() == [time % 2 == 1 for time in range(length)]
        assert columns["info/time"].tolist() == list(range(1, length + 1))
        assert columns["memory"].any(axis=1).tolist() == [False] + [True] * (length - 1)
    assert {(each.total_reward, each.info["time"]) for each in episodes} == {(3, 3), (4, 4)}


@pytest.mark.parametrize("mode", MODES)
def test_check_and_eval_play_the_first_copy(mode):
    report = thrust_rl.check(VECTORIZED, env_args={"mode": mode}, steps=30, evaluation={"episodes": 0})
    assert (report["findings"], report["episodes"], report["action_masks"]) == (
        [],
        9,
        True,
    )
    assert thrust_rl.evaluate("random", VECTORIZED, env_args={"mode": mode})["returns"] == [3] * 10


def test_a_wrapper_takes_its_vector_form():
    clipped = [{"name": "ClipReward", "args": {"max_reward": 0.5}}]
    _, episodes = parts_of(EnvironmentSpec(VECTORIZED, {"mode": "NextStep"}, clipped))
    assert {each.total_reward for each in episodes} == {1.5, 2}
    with pytest.raises(UsageError, match="TimeLimit cannot wrap a vectorised environment"):
        thrust_rl.check(VECTORIZED, env_args={"mode": "VecEnv"}, wrappers=["TimeLimit"])


def test_without_a_time_limit_many_copies_of_cartpole_are_the_same_task_as_one():
    parts, _ = parts_of(EnvironmentSpec("CartPole-v1", {"max_episode_steps": -1}), 4, 400)
    assert parts
    assert all(len(part) > 5 and part.columns["terminated"][-1] for part in parts)


def test_another_packages_vector_form_is_not_taken_for_its_task(monkeypatch):
    other = gym.spec("CartPole-v1").vector_entry_point
    spec = gym.envs.registration.EnvSpec("Lamps-v0", Lamps, max_episode_steps=99, vector_entry_point=other)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    parts, _ = parts_of(EnvironmentSpec(spec.id), 3)
    assert [np.shape(part.observations[0]) for part in parts] == [(11, 3)] * 6


def test_a_wrapper_of_observations_takes_a_vec_env_and_changes_its_final_observations_too():
    plain, _ = parts_of(EnvironmentSpec(VECTORIZED, {"mode": "VecEnv"}))
    wrapper = {"name": f"{QUIRKS}:negated", "args": {}}
    negated, _ = parts_of(EnvironmentSpec(VECTORIZED, {"mode": "VecEnv"}, [wrapper]))
    assert plain[0].observations[0][-1].any()
    np.testing.assert_array_equal(negated[0].observations[0], -plain[0].observations[0])
