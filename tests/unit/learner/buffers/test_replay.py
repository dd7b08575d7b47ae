"""The replay, and the store of linked steps under it."""

import dataclasses
import re

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from support.commands import SUPPORT
from support.data import assert_same_arrays, make_algorithm, make_fragment, make_spaces
from support.reference import transitions
from thrust_rl_core.archive import under_prefix
from thrust_rl_core.config import load_config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.fragment import concatenate
from thrust_rl_core.policy_mapping import SHARED
from thrust_rl_core.run_files import RunRecord
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.admission.policy_specs import PolicySpecs
from thrust_rl_learner.algorithms.common import device_replay
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.buffers.samplers import Replay, Sampler
from thrust_rl_learner.runtime import ram
from thrust_rl_learner.storage.checkpoints import Checkpoint
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.training.training_state import TrainingState

SPACES = make_spaces("box")


def replay_of(capacity):
    return Replay(SPACES, capacity)


def everything(replay):
    return Sampler([replay], SPACES, 0.5).transitions(replay, np.arange(replay.store.start, replay.store.end))


def one_step_fragments(fragment):
    """Split a fragment into single steps, with those of its copies interleaved."""
    steps = [part.steps(index, index + 1) for part in fragment.split() for index in range(len(part))]
    return sorted(steps, key=lambda step: step.segments[0].first_step)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 40), st.booleans())
def test_a_replay_has_the_newest_steps_with_their_true_next_observations(lengths, capacity, one_by_one):
    fragments = [make_fragment(SPACES, lengths, seed) for seed in range(3)]
    if one_by_one:
        fragments = [step for fragment in fragments for step in one_step_fragments(fragment)]
    replay, loaded, smaller = replay_of(capacity), replay_of(capacity), replay_of(3)
    for fragment in fragments:
        replay.add(fragment, "one")
    whole = concatenate(fragments)
    features, next_features, _ = transitions(whole)
    expected = {
        "features": np.float32(features.tolist()),
        "next_features": np.float32(next_features.tolist()),
        "actions": SPACES.action.to_unit(whole.columns["action"]),
        "rewards": whole.columns["reward"],
        "discounts": np.float32(np.where(whole.columns["terminated"], 0, 0.5)),
        "next_masks": np.zeros((len(whole), 0), bool),
        "masks": np.zeros((len(whole), 0), bool),
    }
    for each in (loaded, smaller):
        each.store.load(replay.store.freeze().copy())
    for each, count in ((replay, capacity), (loaded, capacity), (smaller, min(capacity, 3))):
        assert_same_arrays(everything(each), {name: column[-count:] for name, column in expected.items()})
    drawn = Sampler([replay], SPACES, 0.5).draw(2000, np.random.default_rng(0))[:, 1]
    assert set(drawn) == set(range(replay.store.start, replay.store.end))


def test_an_observation_is_stored_once_although_steps_come_one_by_one():
    replay = replay_of(100)
    for step in one_step_fragments(make_fragment(SPACES, (30, 30))):
        replay.add(step, "one")
    saved = replay.store.freeze().copy()
    assert (len(saved["observation/0"]), len(saved["next_observation/0"])) == (60, 2)


def test_a_step_keeps_its_next_observation_if_the_following_step_observes_something_else():
    replay, (first, second) = replay_of(9), one_step_fragments(make_fragment(SPACES, (2,)))
    replay.add(first, "one")
    replay.add(dataclasses.replace(second, observations=[second.observations[0] + 1]), "one")
    np.testing.assert_array_equal(everything(replay)["next_features"][0], first.observations[0][1])


def test_even_episodes_of_one_step_take_no_more_memory_than_was_checked():
    replay = replay_of(1000)
    for seed in range(40):
        replay.add(make_fragment(SPACES, [1] * 60, seed), "one")
    arrays = [*replay.store._columns.values(), *replay.store._finals]
    assert sum(each.nbytes for each in arrays) == 1000 * replay.store.step_bytes


def test_a_transition_of_several_steps_follows_its_own_episode_however_the_steps_came():
    fragment, replay = make_fragment(SPACES, (4, 2)), replay_of(99)
    fragment.columns["reward"][:] = [1, 2, 4, 8, 16, 32]  # the first episode goes on, and the second ends
    for step in one_step_fragments(fragment):
        replay.add(step, "one")
    batch = Sampler([replay], SPACES, 0.5, n_steps=3).transitions(replay, np.array([0, 2, 4, 5, 1, 3]))
    assert batch["rewards"].tolist() == [3, 6, 8, 8, 32, 32]
    assert batch["discounts"].tolist() == [0.125, 0.125, 0.25, 0.5, 0, 0]
    np.testing.assert_array_equal(batch["next_features"], fragment.observations[0][[3, 4, 4, 4, 7, 7]])


def test_truncations_and_masks_are_kept():
    spaces = make_spaces("multi")
    replay, fragment = Replay(spaces, 99), make_fragment(spaces, masked=True)
    replay.add(fragment, "one")
    saved = replay.store.freeze().copy()
    assert_same_arrays({name: saved[name] for name in fragment.columns}, fragment.columns)


def test_a_replay_of_format_1_loads_whole_as_trajectories_of_one_step():
    path = SUPPORT.parent / "fixtures/format-1/sac/checkpoints/version-000000020.ckpt"
    policy = Checkpoint.read(path).policies["default"]
    saved, spaces = under_prefix("replay/", policy.state.tensors), Spaces.from_json(policy.snapshot.spaces)
    replay = Replay(spaces, 1000)
    replay.store.load(saved)
    assert len(replay) == 220
    np.testing.assert_array_equal(
        replay.inputs.features(np.arange(220), following=True), saved["next_observation/0"]
    )
    again = replay.store.freeze().copy()
    assert_same_arrays({name: again[name] for name in saved}, saved)


@pytest.mark.parametrize("link", [-2, 0, 16])
def test_a_link_that_leads_to_no_later_step_is_refused(link):
    replay = replay_of(99)
    replay.add(make_fragment(SPACES), "one")
    saved = replay.store.freeze().copy()
    saved["next"][0] = link
    with pytest.raises(FormatError, match="do not agree"):
        replay_of(99).store.load(saved)


@pytest.mark.parametrize("before", [0, 3, 7, 25])
@pytest.mark.parametrize("after", [1, 8, 30])
def test_frozen_steps_are_copied_as_they_were_however_far_the_replay_has_moved_on(before, after):
    replay, steps = replay_of(10), one_step_fragments(make_fragment(SPACES, (20, 5, 30)))
    for step in steps[:before]:
        replay.add(step, "one")
    expected, frozen = replay.store.freeze().copy(), replay.store.freeze()
    for step in steps[before : before + after]:
        replay.add(step, "one")
    assert_same_arrays(frozen.copy(), expected)


def test_a_replay_that_cannot_fit_in_memory_is_refused():
    spaces = make_spaces("box", Box(0, 255, (1000, 1000, 3), np.uint8))
    with pytest.raises(UsageError, match=r"sac\.replay_size=\d+"):
        make_algorithm("sac", spaces, replay_size=10**7, slack_steps=1, batch_size=1)


def test_the_replays_of_all_policies_must_fit_in_memory_together(tmp_path, monkeypatch):
    def build(replay_size):
        config = load_config({"sac": {"replay_size": replay_size, "hidden": [4, 4]}}, environ={})
        cast = PolicySpecs({f"policy_{index}": make_spaces("box") for index in range(20)}, SHARED)
        run = Run(tmp_path, config, RunRecord("run", 0))
        return TrainingState(run, AlgorithmFactory(config, 0), 1, cast, EnvironmentSpec(""))

    monkeypatch.setattr(ram, "ram_limit", lambda: 1 << 26)
    with pytest.raises(UsageError, match="for each of 20 policies") as refusal:
        build(100_000)
    assert len(build(int(re.search(r"replay_size=(\d+)", str(refusal.value))[1])).policies) == 20


def test_the_copy_on_a_gpu_has_room_for_the_runs_steps_alone(monkeypatch):
    asked = []
    monkeypatch.setattr(device_replay, "_has_room", lambda device, size: bool(asked.append(size)))
    spaces = make_spaces("box")
    for settings in ({"steps": 100}, {"steps": 1000}, {"steps": 100, "population": 2}):
        config = load_config({"evaluation.episodes": 0, **settings})
        assert not AlgorithmFactory(config, 0).build("sac", spaces)._batches.resident
    assert asked == [asked[0], 10 * asked[0]]


def test_sources_share_a_batch_by_their_weights_and_an_empty_one_has_no_share():
    sources = [replay_of(99) for _ in range(3)]
    sources[2].weight = 3
    for index in (0, 2):
        sources[index].add(make_fragment(SPACES).with_rewards([index] * 16), "one")
    sampler = Sampler(sources, SPACES, 0.5)
    assert sampler.columns(sampler.draw(8, np.random.default_rng(0)))["rewards"].tolist() == [0] * 2 + [2] * 6


def test_a_value_from_info_is_summed_as_the_rewards_are_and_counts_as_0_where_a_step_lacks_it():
    replay, with_costs = replay_of(99), make_fragment(SPACES, [3], seed=1)
    with_costs.columns["info/cost"] = np.float32([4, np.nan, 8])
    sampler = Sampler([replay], SPACES, 0.5, n_steps=3, info_keys=["cost"])
    replay.add(make_fragment(SPACES, [2]), "one")
    assert sampler.transitions(replay, np.arange(2))["info/cost"].tolist() == [0, 0]
    replay.add(with_costs, "other")
    assert sampler.transitions(replay, np.arange(5))["info/cost"].tolist() == [0, 0, 6, 4, 8]
