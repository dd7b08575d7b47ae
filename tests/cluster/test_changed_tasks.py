"""Every step and score belongs to the task that it came from."""

import pytest

import thrust_rl
from support.commands import GUESS, PLANTS, free_address, options
from support.small import TINY_DQN, replay_of
from thrust_rl import Admin, ThrustError
from thrust_rl_core import run_files
from thrust_rl_learner.data.earlier_run import open_run


def changing(at, **arguments):
    def callback(run):
        if run.status["env_steps"] >= at and not run.status["env_changes_json"]:
            run.set_env(**arguments)
            callback.step = run.status["env_steps"]
        elif run.status["env_changes_json"] and run.status["env_steps"] > callback.step + 300:
            callback.means.append(run.status["mean_return"])
            if run.status["mean_return"] is not None and run.status["env_steps"] > callback.step + 600:
                run.stop()

    callback.means = []
    return callback


def test_after_a_change_the_new_task_is_learned_and_the_old_steps_and_policy_stay(train, tmp_path):
    settings = {"simulators": 0, "evaluation": {"episodes": 0}}
    train(GUESS, steps=300, **settings, **TINY_DQN)
    train(env_args={"shift": 1}, steps=1300, allow_changes=True, **settings)
    assert thrust_rl.evaluate(tmp_path / "run")["mean_return"] == 10
    assert open_run("run", tmp_path / "run", None).steps == 1300
    old = thrust_rl.load_policy(tmp_path / "run" / run_files.EARLIER_TASKS / "step-000000300.policy")
    assert [old.act([sign]) for sign in (-1, 1)] == [0, 1]


@pytest.mark.parametrize(
    "settings", [{"simulators": 0}, {"simulators": 2, "envs": 2}, {"inference": "learner", "envs": 2}]
)
def test_an_episode_counts_for_the_arguments_that_it_ran_under(train, tmp_path, settings):
    callback, arguments = changing(150, bonus=0), {"bonus": 10, "length": 97, "step": 0.001}
    train(GUESS, env_args=arguments, callback=callback, **settings, **TINY_DQN)
    assert max(filter(None, callback.means)) <= 97
    assert replay_of(tmp_path / "run")["reward"].max() == 1


def test_hindsight_follows_the_change_and_keeps_all_the_new_steps(train, tmp_path):
    settings = {"hindsight": {"enabled": True}, "simulators": 0, "evaluation": {"episodes": 0}}
    result = train(f"{PLANTS}:Reach", callback=changing(100, prize=7), **settings, **TINY_DQN)
    rewards, (change,) = (
        replay_of(tmp_path / "run")["reward"],
        run_files.read_record(tmp_path / "run").changes,
    )
    assert {*rewards} == {0, 7}
    assert len(rewards) >= 5 * (result.env_steps - change["env_steps"] - 10)


@pytest.mark.parametrize("going_back", ["load", "resume"])
def test_a_checkpoint_from_before_set_env_brings_no_score_along(shell, going_back):
    command = ("train", GUESS, "--env-arg", "bonus=10", "--run-dir", "run", *options(return_window=5))
    learner = shell.serve(*command)
    learner.until(lambda status: status["episodes"] > 5)
    learner.admin.save("before.ckpt")
    learner.admin.set_env(bonus=0)
    learner.admin.pause()
    assert "of another environment" in learner.admin.load("before.ckpt")["message"]
    assert learner.admin.status()["mean_return"] is None
    if going_back == "resume":
        learner.command.kill()
        for later in (shell.cwd / "run/checkpoints").glob("*.ckpt"):
            later.unlink()
        steps = run_files.read_metrics(shell.cwd / "run")[-1]["env_steps"] + 500
        result = shell.serve(*command, "--target-return", 50, "--steps", steps).command.json()
        assert (result["reason"], result["mean_return"] <= 10) == ("steps", True)


def test_a_set_env_that_times_out_does_not_take_effect(shell):
    address = free_address()
    learner = shell.serve("train", GUESS, address=address)
    learner.trains_on()
    with Admin(address, timeout=0.5) as hasty, pytest.raises(ThrustError, match="did not answer in time"):
        hasty.set_env(build=2, bonus=5)
    learner.admin.set_env(shift=1)  # which is tried only after the other
    status = learner.trains_on()
    assert status["env_changes_json"] == '{"shift": 1}' and status["reward_per_step"] <= 1
