import errno
import hashlib
import json

import pytest

from support.data import make_algorithm, make_spaces, snapshot_of
from thrust_rl_core import run_files
from thrust_rl_core.config import load_config
from thrust_rl_core.errors import NotFoundError, ThrustError, UsageError
from thrust_rl_core.fragment import Episode
from thrust_rl_learner.server.fleet.snapshot_history import SnapshotHistory
from thrust_rl_learner.storage import run_directory
from thrust_rl_learner.storage.checkpoints import Checkpoint, CheckpointStore, SavedPolicy
from thrust_rl_learner.storage.run_directory import RunDirectory
from thrust_rl_learner.training.counters import Counters

SPACES = make_spaces()
ALGORITHM = make_algorithm("a2c", SPACES)


def checkpoint(version):
    return Checkpoint(
        {"default": SavedPolicy("a2c", ALGORITHM.state(), snapshot_of(ALGORITHM, SPACES, version), {})},
        {},
        {},
    )


@pytest.fixture
def open_run(tmp_path):
    runs = []

    def open_run(**settings):
        if runs:
            runs.pop().close()
        runs.append(RunDirectory(load_config({"run_dir": tmp_path / "run", **settings}, environ={})))
        return runs[-1]

    yield open_run
    for run in runs:
        run.close()


def test_versions_seeds_and_generations_are_never_reused_even_after_a_crash(open_run):
    run = open_run(seed=1)
    versions, seeds = [run.take_version() for _ in range(3)], [run.take_seed() for _ in range(1500)]
    as_a_crash_leaves_it = (run.path / "run.json").read_bytes()
    run.close = lambda: (RunDirectory.close(run), (run.path / "run.json").write_bytes(as_a_crash_leaves_it))
    again = open_run(seed=1)
    assert versions == [0, 1, 2]
    assert again.take_version() > 2
    assert len({*seeds, again.take_seed()}) == 1501
    assert again.record.generation == run.record.generation + 1


def test_numbers_are_still_reserved_on_a_full_disk(open_run, monkeypatch):
    def no_room(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = open_run()
    monkeypatch.setattr(run_directory, "replacing", no_room)
    version, seed = run.take_version(), run.take_seed()
    on_disk = run_files.read_record(run.path)
    assert on_disk == run.record
    assert (on_disk.next_version > version, on_disk.next_seed >= seed % 2**32) == (True, True)
    with pytest.raises(ThrustError, match="No space left"):
        run.mark_finished({})
    assert run_files.read_record(run.path) == on_disk


def test_a_second_learner_on_the_directory_is_refused(open_run):
    with pytest.raises(ThrustError, match="another learner is using"):
        RunDirectory(open_run().config)


def test_a_resumed_run_keeps_its_settings_and_takes_new_limits(open_run):
    first = open_run(lr=0.01, steps=5, a2c={"gamma": 0.5})
    CheckpointStore(first).save(checkpoint(0))
    config = open_run(max_time=9).config
    assert (config.lr, config.a2c.gamma, config.seed) == (0.01, 0.5, first.config.seed)
    assert (config.steps, config.max_time) == (None, 9)


def test_a_changed_setting_is_refused_with_the_difference_unless_allowed(open_run):
    CheckpointStore(open_run(a2c={"gamma": 0.5})).save(checkpoint(0))
    with pytest.raises(UsageError, match=r"a2c\.gamma was 0\.5, and is now 0\.6.*--allow-changes"):
        open_run(a2c={"gamma": 0.6})
    assert open_run(a2c={"gamma": 0.6}, allow_changes=True).config.a2c.gamma == 0.6


def test_a_folder_with_someone_elses_config_is_left_alone(open_run, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "config.json").write_text("mine")
    with pytest.raises(UsageError, match="not a run's"):
        open_run()
    assert (tmp_path / "run" / "config.json").read_text() == "mine"


def test_the_last_few_automatic_checkpoints_and_all_named_ones_are_kept(open_run):
    run = open_run(checkpoint={"keep": 2})
    store = CheckpointStore(run)
    store.save(checkpoint(0), "checkpoints/mine.ckpt")
    for version in range(1, 5):
        store.save(checkpoint(version))
    names = sorted(path.name for path in (run.path / "checkpoints").iterdir())
    assert names == ["mine.ckpt", "version-000000003.ckpt", "version-000000004.ckpt"]
    assert run_files.read_snapshots(run.path)["default"].version == 4


def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(open_run, caplog):
    store = CheckpointStore(open_run())
    first, second = store.save(checkpoint(1)), store.save(checkpoint(2))
    data = bytearray(second.read_bytes())
    data[len(data) // 2] ^= 1
    second.write_bytes(data)
    assert store.to_resume()[0] == first
    assert "checksum does not match" in caplog.text
    first.unlink()
    with pytest.raises(ThrustError, match=r"no checkpoint .* can be read"):
        store.to_resume()


@pytest.mark.parametrize(
    "name",
    [
        "../out.ckpt",
        "link/out.ckpt",
        "",
        ".",
        "run.json",
        "lock",
        "metrics.jsonl",
        "checkpoints",
        "notes.txt",
        "notes.txt/x",
        "a\0b",
        "x" * 300,
    ],
)
def test_a_checkpoint_is_never_written_outside_the_run_or_over_another_file(open_run, tmp_path, name):
    run = open_run()
    (run.path / "link").symlink_to(tmp_path)
    (run.path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError):
        CheckpointStore(run).save(checkpoint(0), name)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert (run.path / "notes.txt").read_text() == "mine"
    assert json.loads((run.path / "run.json").read_text())["resume_from"] == []


def test_the_history_of_snapshots_is_bounded():
    history = SnapshotHistory(3)
    for version in range(10):
        history.add(snapshot_of(ALGORITHM, SPACES, version))
    assert (history.get().version, history.get(7).version) == (9, 7)
    with pytest.raises(NotFoundError, match="versions 7 to 9, and not 6"):
        history.get(6)


def test_a_target_needs_a_full_window_and_is_then_what_is_reported():
    counters = Counters(load_config({"target_return": 5, "return_window": 3}, environ={}))
    assert counters.totals(0).mean_return is None
    counters.count(2, [Episode(9, 1), Episode(9, 1)], 0)
    assert counters.limit_reached() is None
    counters.count(2, [Episode(0, 1), Episode(-100, 1)], 0)
    assert (counters.limit_reached(), counters.totals(0).mean_return, counters.episodes) == ("target", 6, 4)


def test_time_runs_from_the_first_step_and_goes_on_after_a_resume():
    config = load_config({"max_time": "10s"}, environ={})
    counters = Counters(config)
    counters.count(1, [], now=100)
    resumed = Counters.from_state(config, counters.state(now=106))
    resumed.count(1, [], now=500)
    assert (resumed.seconds(503), resumed.seconds(504)) == (9, 10)


def test_time_stands_still_while_the_clock_is_stopped():
    counters = Counters(load_config(environ={}))
    counters.run_clock(False, now=50)
    counters.count(1, [], now=100)
    for runs, now in [(True, 110), (True, 111), (False, 113), (False, 150), (True, 200)]:
        counters.run_clock(runs, now)
    assert counters.seconds(201) == 4


def test_under_a_root_the_same_settings_find_their_run_and_others_start_one(open_run, tmp_path):
    def path(**settings):
        return open_run(run_dir=None, run_root=tmp_path, **settings).path

    assert path(env="a.py:Maze") == path(env="a.py:Maze", steps=5) != path(env="a.py:Maze", lr=0.1)
    assert path(env="a.py:Maze").name == "Maze-" + hashlib.sha256(b'{"env": "a.py:Maze"}').hexdigest()[:8]


def test_a_run_under_a_root_is_found_under_the_name_of_its_algorithm_as_it_was_typed(tmp_path):
    flags = {"env": "CartPole-v1", "algo": "thrust_rl.algorithms:PPO", "run_root": tmp_path}
    (released := tmp_path / "CartPole-v1-aa184ebf").mkdir()
    assert run_directory.choose_path(load_config(flags, environ={})) == released
