"""`tune`, with separate trials and with a population."""

import json

import pytest

import thrust_rl
from support.commands import ANY_PORT, GUESS, SUPPORT, free_address, options, until
from support.small import TINY_DQN
from thrust_rl import UsageError
from thrust_rl.tuning.study import lags_behind
from thrust_rl_core import run_files
from thrust_rl_core.config import load_config

CHOOSING = f"{SUPPORT}/steering.py:Choosing"
SMALL = ("--seed", 0, "--env-arg", "choices=8", *options(a2c__batch_size=32))


@pytest.fixture
def tune(tmp_path):
    def tune(**settings):
        fixed = {"seed": 0, "run_dir": tmp_path / "study", "simulators": 0, "steps": 800, "progress": False}
        fixed |= {"listen": "127.0.0.1:0", "env_args": {"choices": 8}, "a2c.batch_size": 32}
        return thrust_rl.tune(CHOOSING, **fixed | settings)

    return tune


def test_one_fleet_serves_every_trial_and_train_takes_the_winners_settings(shell):
    search = ("--search", "a2c.gamma=0.5,0.6", "--steps", 400, "--env-arg", "builds=builds", "--envs", 1)
    command = shell("tune", CHOOSING, *SMALL, *search, *ANY_PORT, "--json")
    best, trials = (command.json()[key] for key in ("best", "trials"))
    assert [each["settings"] for each in trials] == [{"a2c.gamma": 0.5}, {"a2c.gamma": 0.6}]
    assert (
        len((shell.cwd / "builds").read_text().split()) == 3
    )  # for the spaces, the simulator and the fresh score
    assert command.stderr.count("complete") == 2
    assert best["score"] == max(each["score"] for each in trials)
    assert load_config(file=best["config"]).a2c.gamma == best["settings"]["a2c.gamma"]
    assert shell("train", "--config", best["config"], *ANY_PORT, "--json").json()["env_steps"] == 400


def test_scoring_keeps_to_its_share_and_is_reported(shell):
    search = ("--search", "a2c.gamma=0.5,0.6", "--steps", 600, "--env-arg", "log=log")
    report = shell("tune", GUESS, *search, *ANY_PORT, "--json").json()
    assert [each["eval_steps"] for each in report["trials"]] == [60, 60]
    assert (shell.cwd / "log").stat().st_size == 1200 + report["eval_steps"] == 1380


def test_no_trial_repeats_another_and_a_study_resumes_from_its_directory_alone(tune, tmp_path):
    search = {"a2c.gamma": [0.1, 0.2, 0.3], "a2c.entropy_coef": [0.1, 0.2, 0.3]}
    tune(search=search, steps=32, trials=7)
    report = thrust_rl.tune(
        run_dir=tmp_path / "study", trials=8, simulators=0, listen="127.0.0.1:0", progress=False
    )
    assert len({str(each["settings"]) for each in report["trials"]}) == 8


def test_a_trial_is_pruned_by_its_latest_return():
    assert [lags_behind(each, [4, 5, 6, None]) for each in (4.9, 5, None)] == [True, False, False]
    assert not lags_behind(0, [4, 5])


def test_a_population_with_the_default_search_resumes(train):
    train("CartPole-v1", population=2, steps=100, simulators=0, **TINY_DQN)
    assert train(steps=150).env_steps == 150


def test_a_population_evolves_although_its_simulator_keeps_crashing(train, tmp_path):
    settings = {"population": 2, "search": "lr=1e-4..1e-2:log", "turn_steps": 40, "a2c": {"batch_size": 16}}
    train(GUESS, env_args={"crash_after": 133, "step": 0.001}, steps=600, **settings)
    assert len(run_files.read_metrics(tmp_path / "run", run_files.LINEAGE)) >= 2


def test_the_entropy_guard_holds_in_a_population(train):
    guard = {"batch_size": 16, "entropy_guard": {"response": "stop", "threshold": 0.99}}
    with pytest.raises(thrust_rl.ThrustError, match="entropy"):
        train(GUESS, population=2, search="lr=1e-2..1e-1:log", simulators=0, steps=2000, a2c=guard)


def test_simulators_on_other_hosts_stay_for_every_trial_and_then_end(shell):
    address = free_address()
    simulator = shell("simulator", "--learner", address, "--env", CHOOSING, "--env-arg", "choices=8")
    study = shell("tune", CHOOSING, *SMALL, "--trials", 2, "--steps", 400, "--listen", address, "--json")
    first, second = study.json()["trials"]
    assert (first["settings"], len(second["settings"])) == ({}, 3)
    assert "finished" in simulator.wait().stdout


def test_a_trial_that_falls_behind_is_pruned(tune):
    too_large_to_fill = 4096
    report = tune(search={"a2c.batch_size": [32, 33, 34, too_large_to_fill]}, **{"a2c.gamma": 0})
    assert [(each["state"], each["env_steps"]) for each in report["trials"]] == [
        *[("complete", 800)] * 3,
        ("pruned", 400),
    ]
    assert (report["best"]["score"], report["best"]["fresh_score"]) == (5, 5)


def test_a_trial_that_cannot_run_fails_alone(tune):
    report = tune(search="algo=sac,ppo", steps=40)
    assert [each["state"] for each in report["trials"]] == ["failed", "complete"]
    assert "continuous" in report["trials"][0]["error"]


def test_a_killed_study_resumes_with_no_finished_trial_lost_or_repeated(shell):
    search = ("--search", "lr=1e-3..1e-2:log", "--trials", 3, "--steps", 4000, "--simulators", 0)
    command = ("tune", CHOOSING, *SMALL, *search, *ANY_PORT, "--run-dir", "study", "--json")
    first, study = shell(*command), shell.cwd / "study"
    until(lambda: (study / "trial-1" / run_files.CHECKPOINTS).exists())
    first.kill()
    before = [(study / f"trial-{each}" / run_files.CONFIG).read_text() for each in (0, 1)]
    finished = run_files.read_record(study / "trial-0")
    trials = shell(*command).json()["trials"]
    assert [(each["number"], each["state"]) for each in trials] == [(each, "complete") for each in range(3)]
    assert [each["settings"]["lr"] for each in trials[:2]] == [json.loads(each)["lr"] for each in before]
    assert len({each["settings"]["lr"] for each in trials}) == 3
    assert run_files.read_record(study / "trial-0") == finished
    assert "other settings: steps was 4000" in shell(*command, "--steps", 9).wait(2).stderr


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"search": "a2c.gama=0.9,0.99"}, "Did you mean a2c.gamma"),
        ({"search": "lr=1e-2..1e-3"}, "is empty"),
        ({"search": "lr="}, "names no values"),
        ({"search": "a2c.gamma=0..1:log"}, "no logarithm"),
        ({"search": "a2c.gamma=0.9,2"}, "cannot be '2'"),
        ({"search": "a2c.activation=relu..tanh"}, "no range of numbers"),
        ({"search": "dqn.lr=1e-3,1e-2"}, "no effect on a2c"),
        ({"search": "a2c.lr=1e-3,1e-2", "lr": 0.1}, "lr replaces it"),
        ({"search": "env_args.choices=2,3"}, "cannot be searched"),
        ({"steps": None}, "needs a limit"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(tune, tmp_path, settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        tune(**settings)
    assert not (tmp_path / "study").exists()


def test_a_population_climbs_out_of_a_poor_range(tune, tmp_path):
    report = tune(search="lr=1e-5..1e-4:log", population=4, steps=30_000, turn_steps=200, **{"a2c.gamma": 0})
    assert report["best"]["score"] == 5
    assert report["best"]["settings"]["lr"] > 1e-4
    assert (tmp_path / "study/lineage.png").read_bytes().startswith(b"\x89PNG")
    assert run_files.read_metrics(tmp_path / "study/population")[-1]["dropped_steps"] == 0


def test_status_shows_the_members_and_a_crash_resumes_them_all(shell):
    population = ("--population", 3, "--search", "a2c.gamma=0.1..0.9", "--search", "a2c.hidden=[8],[4, 4]")
    command = ("train", CHOOSING, *SMALL, *population, "--run-dir", "run")
    run = shell.serve(*command)
    run.until(lambda status: any(each["parent"] is not None for each in status["members"]))
    run.admin.pause()
    run.admin.save("paused")
    assert "acting" in run("status").wait().stdout
    run.command.kill()
    resumed = shell.serve("learner", "--run-dir", "run").until(lambda status: status["members"])
    assert [each["score"] is None for each in resumed["members"]] == [False] * 3
    shell("plot", "run", "--metric", "lineage", "--out", "lineage.svg").wait()
    assert "a2c.hidden" in (shell.cwd / "lineage.svg").read_text()


def test_a_plain_run_loads_no_tuning_population_or_tracking(shell):
    train = "thrust_rl.train('CartPole-v1', steps=99, listen='127.0.0.1:0')"
    script = f"import sys, thrust_rl; {train}; print(*sys.modules)"
    loaded = shell(program=("-c", script)).wait().stdout.split()
    assert "thrust_rl_learner.learner" in loaded
    extras = {"tuning", "population", "tracking", "optuna", "mlflow", "wandb"}
    assert not extras & {*".".join(loaded).split(".")}
