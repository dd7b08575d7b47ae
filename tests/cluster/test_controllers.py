"""Controllers as sources, and the commands that record and clone them."""

import json
import signal

import minari
import numpy as np
import pytest

import thrust_rl
from support import prior
from support.commands import ENVS, EXAMPLES, SUPPORT, TASKS, until
from support.data import make_spaces
from thrust_rl import UsageError
from thrust_rl.api.evaluate import interval
from thrust_rl_learner.data.prior import open_dataset

PRIOR = SUPPORT / "prior.py"
GUESS = f"{PRIOR}:Guess"


def record(source, out, env=GUESS, **settings):
    return thrust_rl.record(source, env, out=out, progress=False, **settings)


def episodes_in(folder):
    return list(minari.MinariDataset(folder / "data"))


def test_eval_compares_several_sources_on_the_same_episodes(shell):
    sources = (f"{PRIOR}:right", f"{PRIOR}:RightAtFirst", "random")
    table, report = (shell("eval", *sources, "--env", GUESS, *more) for more in ((), ("--json",)))
    best, middling, random = report.json()["sources"]
    assert report.json()["mean_return"] == best["mean_return"] == 5
    assert (best["success_rate"], middling["success_rate"], middling["returns"]) == (1, 0, [2] * 10)
    assert middling["difference_interval"] == [-3, -3]
    assert random["interval"][0] < random["mean_return"] < random["interval"][1]
    header, *rows, _ = table.wait().stdout.splitlines()
    assert "interval" in header
    assert [row.split()[0] for row in rows] == list(sources)
    assert rows[0].endswith("100%")


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (3, 4.303), (10, 2.262), (101, 1.984)])
def test_an_interval_is_students(count, t):
    values = np.arange(count) ** 2.0
    low, high = interval(values.tolist())
    assert (high - low) / 2 == pytest.approx(t * values.std(ddof=1) / count**0.5, rel=0.005)
    assert interval([1.0]) is None


def test_a_controller_may_be_an_object_and_each_agent_gets_its_own():
    assert thrust_rl.evaluate(lambda observation: prior.right(observation), prior.Guess)["mean_return"] == 5
    assert thrust_rl.evaluate(prior.RightAtFirst, prior.Pair)["mean_return"] == 2


@pytest.mark.parametrize("action", [2, 0.5, None, "left", [0, 1], float("nan")])
def test_a_controllers_wrong_action_is_named(action):
    with pytest.raises(UsageError, match=r"the controller .* returned .* Return one action of Discrete"):
        thrust_rl.evaluate(lambda observation: action, prior.Guess)


def test_the_example_controllers_beat_random_play():
    names = [f"{EXAMPLES}/controllers.py:{name}" for name in ("balance", "PID", "lean")]
    _, *others = thrust_rl.evaluate(["random", *names], "CartPole-v1")["sources"]
    assert all(each["difference_interval"][0] > 0 for each in others)


def test_minari_reads_a_recording_and_replays_it_from_its_seeds(tmp_path, monkeypatch):
    report = record("random", tmp_path / "mine-v0", "CartPole-v1", episodes=3, max_steps=15)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = minari.load_dataset("mine-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (3, report["steps"])
    assert open_dataset("mine-v0").steps == report["steps"]
    env = dataset.recover_environment()
    for episode, facts in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        first, steps = env.reset(seed=facts["seed"])[0], [env.step(action) for action in episode.actions]
        assert np.array_equal(episode.observations, [first, *(step[0] for step in steps)])
        assert episode.terminations.tolist() == [step[2] for step in steps]
        assert (episode.terminations ^ episode.truncations).tolist() == [False] * (len(steps) - 1) + [True]


def test_nested_observations_images_and_infos_come_back_exactly(tmp_path):
    record("random", tmp_path / "data", prior.Nested, episodes=1, info_keys=["score.right"])
    dataset = open_dataset(str(tmp_path / "data"))
    (episode,) = dataset.episodes(dataset.spaces)
    (facts,) = minari.MinariDataset(tmp_path / "data/data").storage.get_episode_metadata([0])
    first = dataset.spaces.observation.split(prior.Nested().reset(seed=facts["seed"])[0])
    assert all(np.array_equal(leaf[0], each) for leaf, each in zip(episode.observations, first, strict=True))
    assert np.array_equal(episode.columns["info/score.right"], episode.columns["reward"])


def test_several_processes_record_the_episodes_that_one_would(tmp_path):
    class Local(prior.Guess):
        pass

    recordings = []
    for processes in (1, 2):
        record("random", out := tmp_path / str(processes), Local, episodes=6, processes=processes)
        recordings.append({each.observations.tobytes() + each.actions.tobytes() for each in episodes_in(out)})
    assert recordings[0] == recordings[1]
    assert len(recordings[0]) == 6


@pytest.mark.parametrize("processes", [1, 2])
def test_an_interrupted_recording_keeps_its_whole_episodes_and_is_continued(shell, processes):
    slow = ("--env", f"{ENVS}:Counter", "--env-arg", "delay=0.02")
    arguments = ("record", "random", *slow, "--out", "out", "--json")
    command, metadata = (
        shell(*arguments, "--episodes", 10_000, "--processes", processes),
        shell.cwd / "out/data/metadata.json",
    )
    until(lambda: metadata.exists() and '"total_episodes": 0' not in (text := metadata.read_text()) and text)
    command.process.send_signal(signal.SIGINT)
    report = command.json()
    assert report["reason"] == "interrupted"
    assert [len(each) for each in episodes_in(shell.cwd / "out")] == [5] * report["episodes"] != []
    wanted = report["episodes"] + 4
    assert (
        shell(*arguments, "--episodes", wanted).json()["episodes"]
        == json.loads(metadata.read_text())["total_episodes"]
        == wanted
    )


def test_an_episode_that_a_kill_left_out_of_the_totals_is_not_played_again(tmp_path):
    record("random", tmp_path / "out", episodes=1)
    stale = (metadata := tmp_path / "out/data/metadata.json").read_text()
    record("random", tmp_path / "out", episodes=2)
    metadata.write_text(stale)
    assert record("random", tmp_path / "out", episodes=3)["episodes"] == 3
    assert open_dataset(str(tmp_path / "out")).steps == 15


def test_recording_writes_over_nothing(tmp_path):
    record(prior.right, tmp_path / "data", episodes=1)
    with pytest.raises(UsageError, match="another policy"):
        record(prior.wrong, tmp_path / "data")
    with pytest.raises(UsageError, match="something other than a dataset"):
        record(prior.right, tmp_path)
    with pytest.raises(UsageError, match="several agents"):
        record("random", tmp_path / "pair", prior.Pair)
    assert len(episodes_in(tmp_path / "data")) == 1


def test_a_clone_is_an_ordinary_snapshot_that_knows_its_environment(shell):
    record(rule := f"{EXAMPLES}/controllers.py:swing", shell.cwd / "data", "MountainCar-v0", episodes=10)
    report = shell("imitate", "data", "--out", "clone.policy", "--updates", 500, "--json").json()
    assert (report["episodes"], report["held_out_episodes"]) == (9, 1)
    assert report["held_out_error"] < 0.05
    clone, original = thrust_rl.evaluate([shell.cwd / "clone.policy", rule])["sources"]
    assert clone["mean_return"] == pytest.approx(original["mean_return"], rel=0.1)


def test_the_held_out_error_shows_behaviour_that_cannot_be_cloned(tmp_path):
    record("random", tmp_path / "data", episodes=100)
    assert thrust_rl.imitate(tmp_path / "data", tmp_path / "a.policy", updates=50)["held_out_error"] > 0.2


def test_a_clone_of_masked_steps_keeps_to_masks(tmp_path):
    record("random", tmp_path / "data", f"{TASKS}:Doors", env_args={"where": "info"}, episodes=20)
    thrust_rl.imitate(tmp_path / "data", tmp_path / "a.policy", updates=5)
    assert thrust_rl.load_policy(tmp_path / "a.policy").snapshot.masked
    assert thrust_rl.evaluate(tmp_path / "a.policy", f"{TASKS}:Doors", episodes=50)["mean_return"] > 0


def test_an_npz_is_cloned_in_the_spaces_of_its_environment_and_is_never_written_over(tmp_path):
    sides = np.tile(np.float32([[-0.7], [0.7]]), (20, 1))
    np.savez(
        file := tmp_path / "log.npz", obs=sides, actions=prior.steer(sides), dones=np.arange(40) % 5 == 4
    )
    with pytest.raises(UsageError, match="--env"):
        thrust_rl.imitate(file, tmp_path / "a.policy")
    with pytest.raises(UsageError, match="something other than a policy"):
        thrust_rl.imitate(file, file)
    report = thrust_rl.imitate(
        file, tmp_path / "a.policy", env=GUESS, env_args={"continuous": True}, updates=200
    )
    policy = thrust_rl.load_policy(tmp_path / "a.policy")
    assert report["held_out_error"] < 0.05
    assert policy.act(sides[0]) == pytest.approx([-0.8], abs=0.05)
    assert policy.spaces.difference(make_spaces(prior.SIDES, prior.SIDES)) is None
