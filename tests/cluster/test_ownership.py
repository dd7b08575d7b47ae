"""By default a run is its owner's. A process that cannot see the owner's files plays another account."""

import stat

import pytest

from support.commands import free_address
from thrust_rl_core.transport.tokens import token_file


@pytest.fixture
def stranger(tmp_path):
    return {"XDG_STATE_HOME": str(tmp_path / "stranger")}


def files_of(learner):
    return [token_file(role, int(learner.address.split(":")[1])) for role in ("simulator", "admin")]


def test_another_account_can_neither_steer_nor_feed_a_run(shell, stranger):
    learner = shell.serve("learner", "CartPole-v1", "--set", "linger=0")
    for command in (["set-env", "log=stolen"], ["shutdown"], ["pull", "policy"], ["simulator"]):
        assert "Use the learner's account" in learner(*command, variables=stranger).error(1)
    assert [stat.S_IMODE(each.stat().st_mode) for each in files_of(learner)] == [0o600, 0o600]
    as_simulator = {"THRUST_RL_TOKEN_FILE": str(files_of(learner)[0])}
    assert "cannot steer" in learner("pause", variables=as_simulator).error(1)
    learner("simulator")
    learner.trains_on()
    learner("shutdown").wait()
    learner.command.wait()
    assert not any(each.exists() for each in files_of(learner))


def test_the_owner_follows_a_restart_which_makes_old_tokens_useless(shell, stranger):
    command, address = ("learner", "CartPole-v1", "--run-dir", "run"), free_address()
    first = shell.serve(*command, address=address)
    first("simulator")
    first.trains_on()
    old = files_of(first)[1].read_text()
    first.command.kill()
    second = shell.serve(*command, address=address)
    second.trains_on()
    assert first.admin.status()["generation"] == 2
    assert "token is wrong" in second("pause", variables=stranger | {"THRUST_RL_ADMIN_TOKEN": old}).error(1)


def test_insecure_lets_anyone_in(shell, stranger):
    learner = shell.serve("learner", "--insecure")
    assert learner("status", "--json", variables=stranger).json()["env_steps"] == 0


def test_train_needs_no_folder_for_its_own_simulators(shell):
    (shell.cwd / "file").touch()
    variables = {"THRUST_RL_TOKEN_FOLDER": str(shell.cwd / "file")}
    command = shell(
        "train", "CartPole-v1", "--steps", 100, "--listen", "127.0.0.1:0", "--json", variables=variables
    )
    assert command.json()["env_steps"] >= 100
    assert "cannot leave tokens" in command.stderr
