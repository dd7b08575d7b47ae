"""What helps a user whose steps are slow: idle updates, advice, and targets by greedy evaluation."""

import shlex

import pytest

import thrust_rl
from support.commands import ANY_PORT, ENVS, SUPPORT, options

SMALL = {"hidden": [16], "batch_size": 16, "warmup_steps": 20, "value_bins": 11}
LATE = f"{SUPPORT}/slow.py:Late"


def test_a_learner_that_lacks_steps_makes_more_updates_and_still_asks_for_simulators(shell):
    settings = options(
        **{f"dqn__{key}": value for key, value in SMALL.items()}, dqn__max_updates_per_step=1000
    )
    learner = shell.serve("train", LATE, "--algo", "dqn", "--env-arg", "ms=200", *settings)
    status = learner.until(
        lambda status: status["env_steps"] > 40 and status["updates"] > 2 * status["env_steps"]
    )
    learner.until(lambda status: status["bottleneck"] == "simulators")
    paused = learner.admin.pause()
    assert learner.admin.save("paused.ckpt")["updates"] == paused["updates"] >= status["updates"]


def test_check_train_and_status_recommend_a_command_that_works_when_steps_are_slow(shell):
    arguments = (LATE, "--env-arg", "ms=20", "--wrapper", "RecordEpisodeStatistics")
    advice = shell("check", *arguments, "--steps", 20, "--json").json()["advice"]
    learner = shell.serve("train", *arguments)
    learner.until(lambda status: advice in status["advice"] and advice in learner.command.stderr)
    _, *command = shlex.split(advice.partition(": ")[2])
    shell(*command, "--steps", 10, "--run-dir", "advised", *ANY_PORT).wait(0)
    snapshot = thrust_rl.load_policy(shell.cwd / "advised").snapshot
    assert snapshot.actor.exploration
    assert snapshot.environment["arguments"] == {"ms": 20}
    assert [each["name"] for each in snapshot.environment["wrappers"]] == ["RecordEpisodeStatistics"]


@pytest.mark.parametrize(
    ("env", "settings"), [("CartPole-v1", {}), (LATE, {"algo": "dqn", "env_args": {"ms": 20}})]
)
def test_there_is_no_such_advice_for_fast_steps_or_under_a_replay_algorithm(env, settings):
    assert thrust_rl.check(env, max_time=0.5, **settings)["advice"] is None


@pytest.mark.parametrize("simulators", [0, 1])
def test_a_target_can_go_by_greedy_evaluation_while_training_explores(shell, simulators):
    random = SMALL | {"first_epsilon": 1, "epsilon": 1, "policy_tau": 0.1}
    settings = options(**{f"dqn__{key}": value for key, value in random.items()}, lr=0.005)
    flags = f"--target-return 0.99 --greedy-target --eval-every 300 --simulators {simulators}".split()
    settings += ["--env-arg", "kind=discrete"]
    command = shell(
        "train", f"{ENVS}:Match", "--algo", "dqn", *flags, *settings, "--run-dir", "run", *ANY_PORT, "--json"
    )
    result = command.json()
    assert (result["reason"], result["mean_return"] < 0.9) == ("target", True)
    assert shell("eval", "run/best.policy", "--json").json()["mean_return"] > 0.9
