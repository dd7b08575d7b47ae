"""What release 0.1.0 offered to scripts is still there. Later releases may only add to it.

These tests use public names alone, so that no move of a module is a reason to edit them.
The fixture was written by that release, and is never regenerated.
"""

import importlib
import json
import tomllib
from operator import attrgetter
from pathlib import Path

import pytest

import thrust_rl
from support import surface
from thrust_rl_core.config import Config, load_config

ROOT = Path(__file__).parents[2]
RELEASED = json.loads((ROOT / "tests/fixtures/release-0.1.0/surface.json").read_text())


def missing(released, current):
    return sorted(set(released) - set(current))


@pytest.mark.parametrize("module", RELEASED["exports"])
def test_a_module_exports_what_it_did(module):
    assert not missing(RELEASED["exports"][module], importlib.import_module(module).__all__)


@pytest.mark.parametrize("path", RELEASED["objects"])
def test_a_public_function_or_class_can_be_used_as_it_was(path):
    released, thing = RELEASED["objects"][path], surface.resolve(path)
    assert not list(surface.breaches(released, thing))
    assert all(issubclass(thing, surface.resolve(base)) for base in released.get("bases", ()))


@pytest.mark.parametrize(
    ("current", "fits"),
    [
        (lambda a, b=0, *, c=0, **rest: None, True),
        (lambda a=0, b=0, c=0, d=0, *, e=0, **others: None, True),
        (lambda b, a=0, *, c=0, **rest: None, False),
        (lambda a, d=0, b=0, *, c=0, **rest: None, False),
        (lambda a, b, *, c=0, **rest: None, False),
        (lambda a, *, b=0, c=0, **rest: None, False),
        (lambda a, /, b=0, *, c=0, **rest: None, False),
        (lambda a, b=0, *, d=0, **rest: None, False),
        (lambda a, b=0, *, c=0, d, **rest: None, False),
        (lambda a, b=0, *, c=0: None, False),
    ],
)
def test_a_signature_may_gain_optional_parameters_and_change_in_no_other_way(current, fits):
    released = surface.describe(lambda a, b=0, *, c=0, **rest: None)
    assert (not list(surface.breaches(released, current))) == fits


@pytest.mark.parametrize("name", ["A2C", "PPO", "SAC"])
def test_the_path_that_a_config_stores_for_an_algorithm_gives_the_public_class(name):
    stored = surface.resolve(f"thrust_rl_learner.algorithms.{name.lower()}:{name}")
    assert stored is surface.resolve(f"thrust_rl.algorithms:{name}")


def test_what_users_code_is_handed_has_the_attributes_that_it_had(train):
    from thrust_rl.algorithms import A2C

    handed = {}

    class Witness(A2C):
        def __init__(self, setup):
            super().__init__(setup)
            handed.update(setup=setup, algorithm=self)

        def receive(self, fragment, sender):
            handed["fragment"] = fragment
            super().receive(fragment, sender)

    def callback(running):
        handed["running"] = running
        running.stop()

    handed["result"] = train("CartPole-v1", algo=Witness, simulators=0, callback=callback)
    handed["policy"] = thrust_rl.load_policy(handed["result"].run_dir)
    handed["hook"] = thrust_rl.Hook()
    for path, released in RELEASED["reached"].items():
        root, _, rest = path.partition(".")
        found = attrgetter(rest)(handed[root])
        assert released is None or not list(surface.broken_calls(released, surface.parameters(found))), path
    assert not missing(RELEASED["columns"], handed["fragment"].columns)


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
    given = dict(surface.dotted(load_config(RELEASED["settings"], environ={}).model_dump(mode="json")))
    assert {key: given[key] for key in RELEASED["settings"]} == RELEASED["settings"]
    assert not missing(RELEASED["settings"], surface.keys(Config().model_dump(mode="json")))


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
    assert not missing(kept, surface.protocol(module))


@pytest.mark.parametrize("module", RELEASED["stubs"])
def test_the_generated_stubs_keep_their_import_paths(module):
    assert not missing(RELEASED["stubs"][module], dir(importlib.import_module(module)))
