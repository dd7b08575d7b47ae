"""An argument that is named as a secret reaches the user's code, and nothing else."""

import pytest

from support.commands import ANY_PORT, GUESS
from thrust_rl_core import secret_arguments
from thrust_rl_core.config import load_config

KEY = "open-sesame"


@pytest.fixture(autouse=True)
def no_secrets(monkeypatch):
    monkeypatch.setattr(secret_arguments, "known", {})


def test_secrets_are_told_by_their_names_and_come_back_for_the_code():
    secret = {
        "apiKey": "a",
        "db": {"password": 1234},
        "hosts": [{"auth-token": "b"}],
        "url": "x://me:c@host/",
    }
    plain = {
        "pad_token": 0,
        "max_tokens": "9",
        "password_file": "p",
        "key": "k",
        "site": "http://host:80/a@b",
    }
    config = load_config(
        {"env_args": secret | plain, "wrappers": [{"name": "w.py:W", "args": {"token": "d"}}]}
    )
    hidden = {"db": {"password": "{secret}"}, "hosts": [{"auth-token": "{secret}"}]}
    assert config.env_args == plain | hidden | {"apiKey": "{secret}", "url": "{secret}"}
    assert secret_arguments.revealed(config.env_args) == secret | plain
    assert {*secret_arguments.known} == {"API_KEY", "DB_PASSWORD", "HOSTS_0_AUTH_TOKEN", "URL", "W_TOKEN"}


def test_a_secret_is_written_nowhere_and_can_come_from_a_variable(shell):
    learner = shell.serve("train", GUESS, "--env-arg", f"api_key={KEY}", "--run-dir", "run", "--verbose")
    learner.trains_on()
    assert "would store and send a secret" in learner("set-env", "api_key=other").error(2)
    simulator = ("simulator", "--env", GUESS, "--env-arg", "api_key={secret}")
    assert "set THRUST_RL_SECRET_API_KEY" in learner(*simulator).error(2)
    variables = {"THRUST_RL_SECRET_API_KEY": KEY}
    learner(*simulator, variables=variables)
    status = learner.until(lambda status: len(status["simulators"]) == 2)
    learner.admin.shutdown()
    assert KEY not in str(status) + learner.command.wait().stderr
    assert not [each for each in shell.cwd.rglob("*") if each.is_file() and KEY.encode() in each.read_bytes()]
    assert "is a secret" in shell("eval", "run").error(2)
    assert shell("eval", "run", "--json", variables=variables).json()["episodes"] == 10


def test_an_error_does_not_quote_a_secret(shell):
    text = shell("train", GUESS, "--env-arg", "api_key=mistyped", *ANY_PORT).wait(1).stderr
    assert "the key {secret} is wrong" in text
    assert "mistyped" not in text
