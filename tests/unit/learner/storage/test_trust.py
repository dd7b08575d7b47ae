"""Which runs may name code."""

import json
import time

import pytest

from thrust_rl_learner.storage import trust

OWN = {"env": "maze.py:Maze", "env_args": {"size": 3}, "wrappers": [], "observations": {"encoder": "auto"}}


@pytest.mark.parametrize(
    "edit",
    [
        {"env": "theirs.py:Maze"},
        {"env_args": {"size": 4}},
        {"wrappers": [{"name": "theirs.py:Wrapper", "args": {}}]},
        *({key: "theirs.py:Code"} for key in ("algo", "hook", "reward")),
        {"observations": {"encoder": "theirs.py:Code"}},
        {"hindsight": {"reward": "theirs.py:code"}},
    ],
)
def test_a_signature_covers_all_code_and_its_arguments(tmp_path, edit):
    trust.sign(tmp_path, OWN)
    assert trust.is_trusted(tmp_path, OWN | {"lr": 0.1})
    assert not trust.is_trusted(tmp_path, OWN | edit)


def unsigned_run(folder, age):
    (folder / "config.json").write_text("{}")
    (folder / "metrics.jsonl").write_text(json.dumps({"env_steps": 1, "time": time.time() - age}))
    return folder


def test_an_unsigned_run_is_trusted_where_it_was_written(tmp_path):
    assert trust.is_trusted(unsigned_run(tmp_path, 0), OWN)


@pytest.mark.parametrize("age", [3600, -3600])
@pytest.mark.parametrize(
    ("settings", "is_trusted"),
    [
        ({"env": "mpe2.simple_v3:env"}, True),
        ({"env": "mpe2.simple_v3:env", "env_args": {"max_cycles": 1, "mode": "easy"}}, True),
        ({"env": "mpe2.simple_v3:env", "env_args": {"files": ["../theirs"]}}, False),
        ({"env": "mpe2.py:env"}, False),
        ({"env": "os:getcwd"}, False),
        ({"env": "beside:Maze"}, False),
    ],
)
def test_a_copy_of_one_may_name_only_installed_packages(tmp_path, monkeypatch, age, settings, is_trusted):
    (tmp_path / "beside.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert trust.is_trusted(unsigned_run(tmp_path, age), settings) == is_trusted
