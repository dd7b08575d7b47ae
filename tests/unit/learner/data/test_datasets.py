import json
import pickle

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

from support.data import assert_same_arrays, make_spaces
from thrust_rl import UsageError
from thrust_rl_learner.data import npz
from thrust_rl_learner.data.prior import open_dataset

LINE = gym.spaces.Box(-100, 100, (1,), np.float32)
SPACES = make_spaces(gym.spaces.Discrete(2), LINE)
# Two episodes: 0, 1, 2 ends in a termination at 3, and 10, 11 in a truncation at 12.
TABLE = {
    "observations": [0, 1, 2, 10, 11],
    "next_observations": [1, 2, 3, 11, 12],
    "actions": [0, 1, 0, 1, 1],
    "rewards": [1, 2, 3, 4, 5],
    "terminals": [0, 0, 1, 0, 0],
    "timeouts": [0, 0, 0, 0, 1],
}
WHOLE = [([0, 1, 2, 3], [1, 2, 3], True), ([10, 11, 12], [4, 5], False)]


def read(tmp_path, spaces=SPACES, **changes):
    arrays = {key: each for key, each in (TABLE | changes).items() if each is not None}
    np.savez(tmp_path / "log.npz", **arrays)
    return list(open_dataset(str(tmp_path / "log.npz")).episodes(spaces))


def summary(episodes):
    return [
        (
            each.observations[0].ravel().tolist(),
            each.columns["reward"].tolist(),
            each.columns["terminated"][-1],
        )
        for each in episodes
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"timeouts": None},
        {"terminals": None, "dones": [0, 0, 1, 0, 1]},
        {"next_observations": None, "observations": [0, 1, 2, 3, 10, 11, 12]},
        {"observations": None, "obs": np.float64(TABLE["observations"])[:, None]},
        {key: np.float32(TABLE[key])[:, None] for key in ("actions", "rewards", "terminals")},
        {"infos": np.array([{}] * 5), "notes": np.array([{}])},
    ],
)
def test_an_npz_reads_alike_however_it_was_saved(tmp_path, changes):
    assert summary(read(tmp_path, **changes)) == WHOLE


def test_without_next_observations_only_a_step_whose_outcome_is_unknown_is_left_out(tmp_path):
    assert summary(read(tmp_path, next_observations=None)) == [
        ([0, 1, 2, 2], [1, 2, 3], True),
        ([10, 11], [4], False),
    ]


def test_shuffled_steps_are_not_joined(tmp_path):
    episodes = read(tmp_path, **{key: each[::-1] for key, each in TABLE.items()})
    assert [each[0] for each in summary(episodes)] == [[11, 12], [10, 11], [2, 3], [1, 2], [0, 1]]


def test_the_parts_of_a_dict_have_keys_of_their_own(tmp_path):
    spaces = make_spaces(gym.spaces.Discrete(2), gym.spaces.Dict(place=LINE))
    parts = {f"{key}/place": TABLE[key] for key in ("observations", "next_observations")}
    episodes = read(
        tmp_path, spaces, observations=None, next_observations=None, **parts, **{"infos/a": range(5)}
    )
    assert summary(episodes) == WHOLE
    assert episodes[1].columns["info/a"].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rewards": [1, 2, 3, 4, np.nan]}, "episode 1, the reward at step 1 is NaN"),
        ({"rewards": [1, 2, 3, 4, 1e300]}, "episode 1, the reward at step 1 is NaN or infinite"),
        ({"observations": [0, np.nan, 2, 10, 11]}, "episode 0, the observation at step 1 is NaN"),
        ({"actions": [0, 1, 0, 2, 1]}, r"episode 1, the action at step 0 is outside Discrete\(2\)"),
        ({"actions": [0, 0.5, 0, 1, 1]}, "episode 0, the action at step 1 does not fit int64"),
        ({"actions": list("abcde")}, "not a number"),
        ({"observations": np.zeros((5, 2)), "next_observations": None}, r"shape \(4, 2\)"),
        ({"rewards": [1, 2]}, "5 actions, but 2 rows of reward"),
        ({"terminals": [0, 0, np.nan, 0, 0]}, "not one 0 or 1"),
        ({"actions": None}, "no array named actions"),
    ],
)
def test_data_that_does_not_fit_is_refused_with_its_episode_and_cause(tmp_path, changes, cause):
    with pytest.raises(UsageError, match=f"cannot use .*log.npz: .*{cause}"):
        read(tmp_path, **changes)


def test_a_continuous_action_may_pass_its_bound_only_by_rounding(tmp_path):
    spaces = make_spaces(LINE, LINE)
    assert len(read(tmp_path, spaces, actions=[100.0001, 0, 0, 0, 0])) == 2
    with pytest.raises(UsageError, match="the action at step 0 is outside Box"):
        read(tmp_path, spaces, actions=[101, 0, 0, 0, 0])


def test_an_npz_that_is_cut_off_or_too_large_is_refused(tmp_path, monkeypatch):
    read(tmp_path)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "log.npz").read_bytes()[:-40])
    with pytest.raises(UsageError, match="cut off"):
        open_dataset(str(tmp_path / "cut.npz"))
    monkeypatch.setattr(npz, "ram_limit", lambda: 1000)
    with pytest.raises(UsageError, match="Split it"):
        read(tmp_path)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_no_pickle_is_loaded(tmp_path):
    with pytest.raises(UsageError, match="could run code"):
        read(tmp_path, observations=np.array([Touches(tmp_path / "ran")] * 5))
    (tmp_path / "log.pkl").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    with pytest.raises(UsageError, match="of another kind"):
        open_dataset(str(tmp_path / "log.pkl"))
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """A dataset that Minari has made, and its only episode."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = EpisodeBuffer(
        observations=np.float32([[0, 0], [-0.1, 0], [-0.2, 0]]),
        actions=np.array([2, 0]),
        rewards=[-1.0, -2.0],
        terminations=[False, True],
        truncations=[False, False],
        infos={"fuel": {"left": np.array([9, 8, 7])}},
    )
    with pytest.warns(UserWarning, match="is set to None"):
        minari.create_dataset_from_buffers("team/car-v0", [episode], env="MountainCar-v0")
    return tmp_path / "team/car-v0", episode


def test_minaris_own_dataset_is_read_by_its_id_or_either_folder(theirs):
    folder, episode = theirs
    for name in ("team/car-v0", folder, folder / "data"):
        dataset = open_dataset(str(name))
        (ours,) = dataset.episodes(dataset.spaces)
        assert dataset.environment.name == "MountainCar-v0"
        assert_same_arrays({0: ours.observations[0]}, {0: episode.observations})
        assert (ours.columns["reward"].tolist(), ours.columns["info/fuel.left"].tolist()) == (
            [-1, -2],
            [8, 7],
        )


def test_the_environment_that_a_dataset_names_is_never_imported(theirs, monkeypatch):
    folder, _ = theirs
    (folder / "named_by_data.py").write_text("open(__file__ + '.ran', 'w').close()")
    monkeypatch.syspath_prepend(folder)
    metadata = json.loads((folder / "data/metadata.json").read_text())
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | {"entry_point": "named_by_data:Env"})
    del metadata["action_space"]
    (folder / "data/metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(UsageError, match="does not state its spaces"):
        open_dataset(str(folder))
    assert not list(folder.glob("*.ran"))
