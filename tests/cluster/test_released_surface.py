"""What scripts rely on is still there: the docs' names, and release 0.1.0's flags, keys and field numbers."""

import json
import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest

from support import surface
from thrust_rl_core.config import Config, load_config

ROOT = Path(__file__).parents[2]
RELEASED = json.loads((ROOT / "tests/fixtures/release-0.1.0/surface.json").read_text())
UPGRADING = (ROOT / "docs/upgrading.md").read_text()


def missing(released, current):
    return sorted(set(released) - set(current))


def test_every_python_name_that_the_docs_show_exists():
    pages = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    names = set(re.findall(r"(?<![\w/.-])thrust_rl(?!\.v1)(?:\.\w+)+", pages))
    assert "thrust_rl.algorithms.Algorithm" in names
    assert all(resolve_name(name) for name in names)


def test_the_installed_command_starts_where_it_did():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    assert scripts["thrust-rl"] == "thrust_rl.cli:main"


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_takes_the_arguments_and_flags_that_it_did(shell, command):
    released = RELEASED["commands"][command]
    current = surface.command_line(shell(*command.split()[1:], "--help").wait().stdout)
    for flag, kind in released["options"].items():
        assert current["options"].get(flag) in (kind, kind.removeprefix("required ")), flag
    required = [flag for flag, kind in current["options"].items() if kind.startswith("required")]
    assert not missing(required, released["options"])
    count = len(released["arguments"])
    for old, new in zip(released["arguments"], current["arguments"][:count], strict=True):
        assert new in (old, f"[{old.removesuffix('...')}]" + "..." * old.endswith("..."))
    assert all(each.startswith("[") for each in current["arguments"][count:])


def test_every_key_of_the_config_is_kept_and_takes_the_value_that_it_had():
    removed = missing(RELEASED["settings"], surface.keys(Config().model_dump(mode="json")))
    assert removed == ["bfloat16"] and "`bfloat16`" in UPGRADING
    kept = {key: value for key, value in RELEASED["settings"].items() if key not in removed}
    given = dict(surface.dotted(load_config(kept, environ={}).model_dump(mode="json")))
    assert {key: given[key] for key in kept} == kept


@pytest.mark.parametrize("preset", RELEASED["presets"])
def test_a_preset_keeps_its_name(preset):
    assert load_config({"preset": preset}, environ={}).preset == preset


def test_train_status_and_eval_print_the_keys_that_they_did(shell):
    terms = ("--set", "evaluation.interval=0.1", "--set", "evaluation.episodes=1")
    run = shell.serve("train", "CartPole-v1", "--run-dir", "run", *terms)
    run.until(lambda status: status["evaluation"] and status["stats"])
    printed = {"status": run("status", "--json").json()}
    run.admin.shutdown()
    printed["train"] = run.command.json()
    printed["eval"] = shell("eval", "run", "--episodes", 1, "--json").json()
    for command, keys in RELEASED["json"].items():
        assert not missing(keys, surface.keys(printed[command])), command


@pytest.mark.parametrize("module", RELEASED["protocol"])
def test_every_rpc_field_and_enum_value_keeps_its_name_number_and_type(module):
    # The messages of an evaluation have changed, as docs/upgrading.md says. Their numbers are reserved.
    retired = ("EvaluationReport", "EvaluationRequest.episodes", "Join.can_evaluate", "Evaluated.seconds")
    kept = [each for each in RELEASED["protocol"][module] if not any(name in each for name in retired)]
    # A number that has become optional is the same on the wire.
    now = surface.protocol(module)
    assert not missing(kept, [*now, *(re.sub(r": optional (\w+) in _\w+$", r": \1", each) for each in now)])
