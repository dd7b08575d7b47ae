"""Evaluation is a job of the fleet: it keeps to its share, and each of its steps is counted."""

import io
import re

import pytest
from rich.console import Console

import thrust_rl
from support.commands import ANY_PORT, GUESS, PLANTS, options, until
from support.small import TINY_DQN, replay_of
from thrust_rl.cli.dashboard import dashboard
from thrust_rl.cli.output import number
from thrust_rl_core import run_files

OFTEN = {"interval": 0.05}


@pytest.mark.parametrize(
    ("length", "steps", "settings"),
    [
        (10, 3000, {"simulators": 1}),
        (10, 3000, {"simulators": 8}),
        (10, 3000, {"simulators": 0}),
        (10, 3000, {"simulators": 2, "inference": "learner", "envs": 3}),
        (2, 500, {"simulators": 2, **TINY_DQN}),
        (3000, 6100, {"simulators": 1, "share": 0.5}),
    ],
)
def test_evaluations_keep_to_their_share_and_count_what_the_environment_did(
    train, tmp_path, length, steps, settings
):
    arguments = {"length": length, "log": str(tmp_path / "log")}
    settings = dict(settings)
    share = settings.pop("share", 0.1)
    result = train(GUESS, env_args=arguments, steps=steps, evaluation=OFTEN | {"share": share}, **settings)
    assert 0 < result.eval_steps <= share * result.env_steps
    assert result.env_steps + result.eval_steps == (tmp_path / "log").stat().st_size
    assert result.evaluation["policy_version"] == result.policy_version
    assert result.eval_steps % length == 0, "an episode was begun that did not end"


@pytest.mark.parametrize("simulators", [1, 8])
def test_no_episode_is_begun_that_the_share_has_no_room_for(train, tmp_path, caplog, simulators):
    caplog.set_level("INFO")
    arguments = {"length": 3000, "log": str(tmp_path / "log")}
    result = train(GUESS, env_args=arguments, steps=7000, simulators=simulators, evaluation=OFTEN)
    assert (result.eval_steps, result.evaluation, result.best) == (0, None, None)
    assert result.env_steps == (tmp_path / "log").stat().st_size
    assert "the last policy was not evaluated" in caplog.text
    assert thrust_rl.load_policy(tmp_path / "run/best.policy").version == result.policy_version


@pytest.mark.parametrize("inference", ["simulator", "learner"])
def test_the_steps_of_all_copies_of_a_vector_count(train, tmp_path, inference):
    result = train(
        f"{PLANTS}:vector",
        env_args={"log": str(tmp_path / "log")},
        steps=9000,
        evaluation=OFTEN,
        inference=inference,
    )
    assert 0 < result.eval_steps <= 0.1 * result.env_steps
    assert result.env_steps + result.eval_steps == (tmp_path / "log").stat().st_size


def test_no_episode_is_begun_that_could_not_end_in_time(train):
    evaluation = {"share": 10, "last_wait": 0.1}
    assert (
        train(
            GUESS, env_args={"step": 0.02}, steps=20, a2c={"batch_size": 8}, evaluation=evaluation
        ).eval_steps
        == 0
    )


def test_the_episodes_are_shared_out_and_score_as_they_do_on_one_copy(shell):
    learner = shell.serve("learner", "--run-dir", "run", "--steps", 1000, *options(linger=0))
    learner.admin.pause()
    for name in "abc":
        learner("simulator", "--env", f"{PLANTS}:Luck", "--env-arg", f"log={name}")
    learner.until(lambda status: len(status["simulators"]) == 3)
    learner.admin.resume()
    result = learner.command.json()
    kept = sum((shell.cwd / name).stat().st_size for name in "abc")
    assert (kept, result["eval_steps"]) == (result["env_steps"] + 100, 100)
    alone = thrust_rl.evaluate(shell.cwd / "run", f"{PLANTS}:Luck", seed=0, env_args={"log": None})
    assert result["evaluation"]["mean_return"] == pytest.approx(alone["mean_return"])


def test_one_licence_is_enough_for_evaluations_and_for_set_env(train, tmp_path):
    def steer(run):
        if not run.status["env_changes_json"]:
            run.set_env(bonus=1)
        elif run.status["evaluation"]:
            run.stop()

    result = train(GUESS, env_args={"licence": str(tmp_path / "licence")}, evaluation=OFTEN, callback=steer)
    assert result.evaluation["mean_return"] >= 10


def test_a_replay_trains_on_the_steps_of_evaluations_and_a_seed_still_repeats(train, tmp_path):
    settings = {"steps": 200, "simulators": 0, "evaluation": {"episodes": 2, "share": 0.4}, **TINY_DQN}
    result, _ = (train(GUESS, run_dir=tmp_path / name, **settings) for name in "ab")
    first, second = (run_files.read_snapshots(tmp_path / name)["default"].actor.weights for name in "ab")
    assert all((first[key] == second[key]).all() for key in first)
    assert len(replay_of(tmp_path / "a")["reward"]) == 200 + result.eval_steps == 280
    assert result.updates == 260 - 50  # all but the warm-up and the last evaluation


def test_the_last_lines_lead_with_the_greedy_score(shell):
    text = shell("train", GUESS, "--steps", 1000, *ANY_PORT).wait().stdout.splitlines()
    assert "1,000 steps and 100 of evaluation" in text[0]
    assert text[1].startswith("Greedy return: ") and "in training, which explores" in text[1]


def test_eval_plays_episodes_that_did_not_choose_the_policy(train, tmp_path):
    result = train(f"{PLANTS}:Luck", steps=5000, simulators=0)
    chosen, fresh = (thrust_rl.evaluate(tmp_path / "run/best.policy", **seed) for seed in ({"seed": 0}, {}))
    assert chosen["mean_return"] == pytest.approx(result.best["mean_return"])
    assert not {*chosen["returns"]} & {*fresh["returns"]}


def test_eval_and_export_say_which_version_they_took_and_name_a_better_one(train, shell):
    first = train(GUESS, steps=1000, simulators=0)
    last = train(steps=1300, evaluation={"episodes": 0})
    for command in (("eval", "run"), ("export", "run", "policy.onnx")):
        text = shell(*command).wait().stdout
        assert f"version {last.policy_version}" in text
        assert f"chose version {first.policy_version}, with {number(first.best['mean_return'])} over" in text
    assert thrust_rl.evaluate(shell.cwd / "run/best.policy")["better"] is None


def test_watch_and_plot_draw_the_greedy_score_or_until_an_episode_ends_the_reward(shell):
    def screen(status):
        console = Console(width=100, height=40, record=True, file=io.StringIO())
        console.print(dashboard(status, console))
        return console.export_text()

    def labels(run):
        thrust_rl.plot(shell.cwd / run, out=shell.cwd / "plot.svg")
        return (shell.cwd / "plot.svg").read_text()

    endless = shell.serve(
        "train", GUESS, "--env-arg", "length=1e9", "--run-dir", "endless", *options(info_keys="right")
    )
    text = until(lambda: "step rew." in (text := screen(endless.admin.status(with_curve=True))) and text)
    endless.admin.shutdown()
    assert "info/right" in text and "reward per step" in labels("endless")
    scored = shell.serve("train", GUESS, "--run-dir", "scored", *options(evaluation__interval=0.1))
    until(lambda: re.search(r"^ +greedy [^r]", screen(scored.admin.status(with_curve=True)), re.MULTILINE))
    scored.admin.shutdown()
    assert "greedy return" in labels("scored") and "which explores" in labels("scored")
