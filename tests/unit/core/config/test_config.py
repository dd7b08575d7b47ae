import subprocess
import sys
from pathlib import Path

import pytest

from thrust_rl_core.config import load_config
from thrust_rl_core.config.algorithms import DQNConfig, OffPolicyConfig, OnPolicyConfig, PPOConfig, SACConfig
from thrust_rl_core.config.loading import ignored_settings, parse_assignment
from thrust_rl_core.config.section import Scope
from thrust_rl_core.errors import UsageError

TOML = """\
env = "Pendulum-v1"
lr = 3e-4
steps = 1e6
run_dir = "runs/é"
[env_args]
g = 1e1
[sac]
hidden = [32, 32]
"""
YAML = """\
env: Pendulum-v1
lr: 3e-4
steps: 1e6
run_dir: runs/é
env_args:
  g: 1e1
sac:
  hidden: [32, 32]
a2c:
"""
VARIABLES = """\
THRUST_RL_ENV=Pendulum-v1
# a remark
export THRUST_RL_LR=3e-4
THRUST_RL_STEPS = 1e6  # another
THRUST_RL_RUN_DIR="runs/é"

THRUST_RL_ENV_ARGS={"g": 1e1}
THRUST_RL_SAC__HIDDEN=32,32
PIP_NO_INDEX=1
"""


def load(*assignments, **options):
    return load_config(dict(map(parse_assignment, assignments)), **{"environ": {}} | options)


def test_flags_beat_variables_which_beat_the_file_which_beats_the_preset(tmp_path):
    file = tmp_path / "run.toml"
    file.write_text('preset = "classic"\n[a2c]\ngamma = 0.1\nvalue_coef = 0.1\nentropy_coef = 0.1')
    environ = {"THRUST_RL_A2C__GAMMA": "0.2", "THRUST_RL_A2C__VALUE_COEF": "0.2", "THRUST_RL_STEPS": ""}
    config = load("a2c.gamma=0.3", file=file, environ=environ)
    a2c = config.a2c
    assert (a2c.gamma, a2c.value_coef, a2c.entropy_coef, a2c.batch_size, config.steps) == (
        0.3,
        0.2,
        0.1,
        80,
        None,
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(("name", "text"), [("é.toml", TOML), ("run.YML", YAML), (".env", VARIABLES)])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_bytes(text.replace("\n", newline).encode(encoding))
    flags = (
        "env=Pendulum-v1",
        "lr=0.0003",
        "steps=1_000_000",
        "run_dir=runs/é",
        "env_args.g=10.0",
        "sac.hidden=32,32",
    )
    assert load(file=tmp_path / name) == load(*flags)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.toml", b"seed = 1\nlr = = 2", "line 2"),
        ("a.yaml", b"seed: 1\n\tlr: 2", "line 2"),
        ("a.yaml", b"lr: 0.1\nseed: 1\nlr: 0.2", "line 3 sets lr again"),
        ("a.toml", b'seed = 1\nrun_dir = "caf\xe9"', "not UTF-8"),
        ("a.yaml", "seed: 1".encode("utf-16"), "not UTF-8"),
        ("a.yaml", b"- lr", "keys and values"),
        (".env", b"THRUST_RL_SEED=1\n\nTHRUST_RL_LR 3\n", "line 3 should be NAME=VALUE"),
        (".env", b"THRUST_RL_SEED=1\r\nTHRUST_RL_A2C__LR=0,5", ".env: a2c.lr cannot be"),
        ("a.yaml", b"sac:\n  lr: 0.1\nlr: fast", "a.yaml: lr cannot be"),
        (
            "a.toml",
            b"lr = 1\n[sac]\ngamma = 0.1\n[a2c]\n# gamma = 1\ngamma = 2",
            "a.toml: a2c.gamma cannot be",
        ),
        ("a.toml", b"seed = 1\nstpes = 5", "a.toml: unknown setting stpes"),
        ("a.ini", b"", "Name it .toml, .yaml or .env"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_place(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=reason):
        load(file=tmp_path / name)


@pytest.mark.parametrize(
    ("assignment", "reason"),
    [
        ("a2c.entropy_cof=0", r"unknown setting a2c\.entropy_cof\. Did you mean a2c\.entropy_coef\?"),
        ("stpes=1", "Did you mean steps"),
        ("gamma=0.9", "Did you mean a2c.gamma or ppo.gamma or sac.gamma"),
        ("lr=0", "lr cannot be '0': it should be greater than 0"),
        ("lr=nan", "lr cannot be 'nan'"),
        ("lr=inf", "lr cannot be 'inf'"),
        ("target_return=nan", "finite"),
        ("steps=1.5", "whole number"),
        ("steps=nan", "whole number"),
        ("steps=0", "greater than or equal to 1"),
        ("seed=-1", "greater than or equal to 0"),
        ("max_time=soon", "such as 90s"),
        ("sac.tau=1.5", "less than or equal to 1"),
        ("sac.hidden=64", "at least 2"),
        ("sac.replay_size=10", "warm-up of 500 steps does not fit a replay of 10"),
        ("algo=td3", "a2c, ppo, sac, dqn, or your own"),
        ("preset=fast", "one of classic, atari"),
        ("window.interval=5", "needs a window.length"),
        ("policies=each", "auto, shared, separate, or a table"),
        ("policies.red=a/b", "cannot name a policy"),
        ("observations.encoder=cnn", "auto, none, or your own"),
        ("device=gpu", "auto, cpu, cuda"),
        ("a2c=1", "it is a section"),
        ("lr", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_cause(assignment, reason):
    with pytest.raises(UsageError, match=reason):
        load(assignment)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1.5m", 90), ("60h", 216_000), ("1h 30m", 5400), ("2d", 172_800)]
)
def test_times_have_units(text, seconds):
    assert load(f"max_time={text}").max_time == seconds


def test_an_environments_arguments_get_their_types_and_other_text_stays_text():
    texts = {
        "a": "3",
        "b": "1e-3",
        "c": "true",
        "d": "False",
        "e": "[1, 2]",
        "f": "4x4",
        "g": "'3'",
        "h": "a=b",
        "i": "",
    }
    config = load("run_dir=1e3", *(f"env_args.{key}={text}" for key, text in texts.items()))
    assert config.run_dir == "1e3"
    assert list(config.env_args.values()) == [3, 0.001, True, False, [1, 2], "4x4", "3", "a=b", ""]


def test_a_wrong_flag_is_not_blamed_on_the_file(tmp_path):
    (tmp_path / "a.toml").write_text("lr = 0.1")
    with pytest.raises(UsageError, match=r"^lr cannot be"):
        load("lr=0", file=tmp_path / "a.toml")


def test_an_unquoted_placeholder_in_yaml_is_text(tmp_path):
    (tmp_path / "a.yaml").write_text("env_args:\n  port: {port}\n  table: {port: 1}\n  empty:\n    port:\n")
    assert load(file=tmp_path / "a.yaml").env_args == {
        "port": "{port}",
        "table": {"port": 1},
        "empty": {"port": None},
    }


@pytest.mark.parametrize("text", ['["A", {"name": "b.py:B"}]', "A,b.py:B", "[A, b.py:B]"])
def test_wrappers_may_be_listed_in_one_line(text):
    assert load(f"wrappers={text}").wrapper_list == [
        {"name": "A", "args": {}},
        {"name": "b.py:B", "args": {}},
    ]


def test_a_misspelt_variable_gets_a_suggestion(caplog):
    load(environ={"THRUST_RL_STPES": "5", "THRUST_RL_TOKEN": "secret"})
    assert caplog.messages == [
        "THRUST_RL_STPES is not a setting, and is ignored. Did you mean THRUST_RL_STEPS?"
    ]


def test_the_reference_page_is_up_to_date():
    script = Path(__file__).parents[4] / "scripts" / "config_reference.py"
    done = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("aliases.yaml", ALIASES, "over 100,000 values"),
        ("circle.yaml", "env_args: &it {x: *it}", "holds itself"),
        ("deep.toml", f"x = {'[' * 5000}{']' * 5000}", "nested too deeply"),
        ("many.toml", "".join(f"key{n} = 1\n" for n in range(30_000)), "many.toml: unknown setting key0"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_would_take_for_ever_is_refused(tmp_path, name, text, problem):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=problem):
        load_config(file=tmp_path / name, environ={})


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("power (kW)", ["power (kW)"]),
        ("(net) power, flow [l/s]", ["(net) power", "flow [l/s]"]),
        ("[a] x,y [b]", ["[a] x", "y [b]"]),
        ("[power (kW), x[1,2]]", ["power (kW)", "x[1,2]"]),
        ("('a, b', 'c')", ["a, b", "c"]),
    ],
)
def test_the_items_of_a_list_keep_their_own_brackets(text, keys):
    assert list(load(f"info_keys={text}").info_keys) == keys


def test_settings_that_classic_sac_ignores_are_named():
    config = load("sac.variant=classic", "sac.value_bins=9", "sac.tau=0.5")
    assert ignored_settings(config, ["sac"]) == ["sac.value_bins"]


def test_a_setting_that_an_algorithm_declares_again_keeps_its_scope():
    assert PPOConfig.scoped(Scope.STREAM) == OnPolicyConfig.scoped(Scope.STREAM)
    assert (
        SACConfig.scoped(Scope.STREAM)
        == DQNConfig.scoped(Scope.STREAM)
        == OffPolicyConfig.scoped(Scope.STREAM)
    )


def test_a_section_turns_into_a_dict_of_its_settings():
    assert dict(DQNConfig(tau=0.5))["tau"] == 0.5
