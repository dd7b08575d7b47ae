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


@pytest.mark.parametrize("env", ["maze.py:Maze", "mpe2.simple_v3:env"])
def test_a_run_without_its_signature_is_not_trusted(tmp_path, env):
    settings = OWN | {"env": env}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (tmp_path / "metrics.jsonl").write_text(json.dumps({"env_steps": 1, "time": time.time()}))
    trust.sign(tmp_path, settings)
    (tmp_path / "signature").unlink()
    assert not trust.is_trusted(tmp_path, settings)
