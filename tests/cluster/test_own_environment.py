"""Bringing an environment: arguments, wrappers, metrics, evaluation, and the Python API."""

import json
import os
import re
import textwrap
import threading
from functools import partial
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import pytest
from jupyter_client.manager import start_new_kernel
from threadpoolctl import threadpool_info, threadpool_limits

import thrust_rl
from support import tasks
from support.commands import DEADLINE, ENVS, GUESS, TASKS
from thrust_rl import UsageError
from thrust_rl_core import run_files
from thrust_rl_simulator.envs.adapters import copy_seeds

QUICK = {"a2c": {"batch_size": 32, "lr": 3e-3}, "envs": 4}
DEFINED_HERE = """
    import gymnasium as gym
    import thrust_rl

    ANSWER = 2

    class Guess(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, float(action == ANSWER), True, False, {}

    print("the top level runs")
    result = thrust_rl.train(Guess, target_return=0.9, a2c={"batch_size": 32}, listen="127.0.0.1:0")
    score = thrust_rl.evaluate(result.run_dir, Guess)["mean_return"]
    print(result.reason, thrust_rl.load_policy(result.run_dir).act(0), score)
"""


def stop_when(condition):
    return lambda run: condition(run.status) and run.stop()


def test_each_copy_on_a_host_gets_its_own_index_port_and_folder_and_evaluations_build_none(train, tmp_path):
    arguments = {"index": "{index}", "port": "{port}", "files": "{workdir}/out", "log": str(tmp_path / "log")}
    train(
        f"{TASKS}:Building",
        env_args=arguments | {"together": 2},
        simulators=2,
        evaluation={"interval": 0.1, "last_wait": 0},
        callback=stop_when(lambda status: status["evaluation"] and len(status["simulators"]) == 2),
    )
    copies = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert [len(set(column)) for column in zip(*copies, strict=True)] == [len(copies)] * 3 == [2] * 3


def test_wrappers_and_info_and_the_reward_per_step_reach_the_metrics_and_eval(train):
    wrappers = ["RecordEpisodeStatistics", {"name": f"{TASKS}:Doubled", "args": {"times": 10}}]
    keys = ["is_success", "room.heat", "episode.r", "name", "absent"]
    solved = stop_when(lambda status: status["env_steps"] >= 2000 and status["mean_return"] >= 9.9)
    result = train(f"{TASKS}:Sides", wrappers=wrappers, info_keys=keys, callback=solved, **QUICK)
    row = result.history[-1]
    assert {key for key in row if "/" in key} == {
        f"{kind}/{key}" for kind in ("info", "final") for key in keys[:3]
    }
    assert row["final/is_success"] == row["final/episode.r"] == pytest.approx(row["mean_return"] / 10)
    assert row["info/room.heat"] == pytest.approx(20.5, abs=0.1)
    assert row["reward_per_step"] == pytest.approx(10 * row["info/episode.r"])
    assert thrust_rl.evaluate(result.run_dir)["mean_return"] == 10
    assert thrust_rl.evaluate(result.run_dir, wrappers=[])["mean_return"] == 1


def test_a_long_episode_shows_its_reward_per_step_before_it_ends(train):
    result = train(f"{ENVS}:Counter", env_args={"length": 35_000}, steps=300, clip_rewards=0.5)
    assert (result.episodes, result.mean_return, result.history[-1]["reward_per_step"]) == (
        0,
        None,
        pytest.approx(1),
    )


def test_a_learners_wrappers_are_taken_only_with_permission_and_never_if_they_are_code(shell):
    plain = shell.serve("learner", "CartPole-v1", "--wrapper", "FlattenObservation")
    assert "--accept-env-args" in plain("simulator").error(2)
    plain("simulator", "--accept-env-args")
    plain("simulator", "--env", "CartPole-v1")
    status = plain.until(lambda status: len(status["simulators"]) == 2)
    assert sorted(each["difference"] for each in status["simulators"]) == [
        "",
        "the wrappers [] in place of [FlattenObservation]",
    ]
    plain.command.kill()
    code = shell.serve("learner", "CartPole-v1", "--wrapper", f"{TASKS}:Doubled")
    assert "the same --config" in code("simulator", "--accept-env-args").error(2)


@pytest.mark.parametrize("simulators", [0, 1])
def test_evaluation_picks_the_best_policy_and_the_last_one_is_evaluated_too(train, tmp_path, simulators):
    turned = tmp_path / "turned"
    terms = {"episodes": 40, "interval": 0.1, "seed": 5, "last_wait": DEADLINE}
    settings = {
        "simulators": simulators,
        "evaluation": terms,
        "env_args": {"observation": "around 1e4", "file": str(turned)},
        **QUICK,
    }

    def is_solved(status):
        """An evaluation of a run's first half would give way to the last policy, so this one must be late."""
        latest = status["evaluation"] or {}
        return latest.get("mean_return") == 1 and latest["env_steps"] > max(4000, 0.8 * status["env_steps"])

    first = train(f"{TASKS}:TurnsRound", callback=stop_when(is_solved), **settings)
    best = run_files.read_record(Path(first.run_dir)).best
    assert (best["mean_return"], best["episodes"]) == (1, 40)

    # With the rewards turned round, every later evaluation scores 0 at most.
    turned.touch()
    evaluated = threading.Event()
    settings["callback"] = lambda run: run.status["evaluation"] and evaluated.set()
    # Only a run that has been evaluated waits for a last evaluation, so its time grows until it has been.
    second, seconds = first, 4
    while not evaluated.is_set():
        assert seconds < DEADLINE, "the resumed run was never evaluated"
        second = train(f"{TASKS}:TurnsRound", max_time=second.seconds + seconds, **settings)
        seconds *= 2
    assert second.history[-1]["eval/policy_version"] == second.policy_version
    file = Path(second.run_dir, "best.policy")
    assert thrust_rl.load_policy(file).version == best["policy_version"] <= first.policy_version
    turned.unlink()
    assert thrust_rl.evaluate(file, episodes=40, seed=5)["mean_return"] == 1


def test_an_evaluation_is_cut_off_at_its_cap(train):
    results = []
    train(
        f"{ENVS}:Counter",
        env_args={"length": 10**9, "delay": 0.001},
        evaluation={"episodes": 2, "interval": 0.1, "max_steps": 7},
        callback=lambda run: (
            run.status["evaluation"] and (results.append(run.status["evaluation"]), run.stop())
        ),
    )
    assert (results[0]["mean_return"], results[0]["capped_episodes"]) == (7, 2)


def test_an_evaluation_that_fails_is_reported_and_training_goes_on(train, caplog):
    failed_at, arguments = [], {"fail_at_seed": copy_seeds(0, 1)[0]}

    def watch(run):
        if re.search("an evaluation failed: .*the solver diverged", caplog.text):
            failed_at.append(run.status["updates"])
            if failed_at[-1] > failed_at[0]:
                run.stop()

    assert train(GUESS, env_args=arguments, evaluation={"interval": 0.1}, callback=watch).reason == "shutdown"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = {"simulators": 0, "seed": 0, "listen": "127.0.0.1:0", "progress": False, **QUICK}
    run_dir = tmp_path_factory.mktemp("trained")
    return thrust_rl.train(
        f"{TASKS}:Sides",
        env_args={"observation": "around 1e4"},
        target_return=0.99,
        run_dir=run_dir,
        **settings,
    )


def test_eval_has_a_random_baseline_and_export_writes_a_model(shell, trained):
    report = shell("eval", trained.run_dir, "--episodes", 300, "--baseline", "--json").json()
    assert (report["mean_return"], report["random_mean_return"]) == (1, pytest.approx(1 / 3, abs=0.1))
    assert (
        15
        < shell("eval", "random", "--env", "CartPole-v1", "--episodes", 50, "--json").json()["mean_return"]
        < 30
    )
    assert Path(shell("export", trained.run_dir, "é/a.onnx", "--json").json()["path"]).stat().st_size > 10_000
    assert "End its name with .onnx" in shell("export", trained.run_dir, "a.policy").error(2)


@pytest.mark.parametrize("name", ["a.mp4", "é.gif"])
def test_a_video_has_a_frame_for_each_reset_and_step(tmp_path, trained, name):
    thrust_rl.evaluate(trained.run_dir, episodes=3, video=tmp_path / name)
    frames = imageio_ffmpeg.read_frames(str(tmp_path / name), output_params=["-fps_mode", "passthrough"])
    assert next(frames)["size"] in ((47, 33), (48, 34))
    assert len(list(frames)) == 6


def test_an_environment_that_cannot_render_leaves_no_video(tmp_path):
    with pytest.raises(UsageError, match="render gave no image"):
        thrust_rl.evaluate("random", f"{ENVS}:Counter", video=tmp_path / "a.mp4")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("source", "algo"), [("", "a2c"), ("best.policy", "ppo")])
def test_a_new_run_starts_from_an_earlier_policy(train, trained, source, algo):
    settings = {
        "env_args": {"observation": "around 1e4"},
        "algo": algo,
        "init_from": Path(trained.run_dir, source),
        "simulators": 0,
    }
    result = train(f"{TASKS}:Sides", steps=100, **settings)
    assert (result.env_steps, result.updates) == (100, 0)
    assert result.mean_return > 0.9


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"a2c": {"hidden": [8]}}, r"layers.0.weight is \(64, 2\) in place of \(8, 2\)"),
        ({"observations": {"scale": False}}, "trained with observations.scale=true"),
        ({"env_args": {"observation": "int32"}}, "its observation space has"),
        ({"init_from": "nowhere"}, "there is no nowhere"),
    ],
)
def test_an_earlier_policy_that_does_not_fit_is_refused(train, trained, settings, reason):
    fitting = {
        "env_args": {"observation": "around 1e4"},
        "init_from": trained.run_dir,
        "simulators": 0,
        "steps": 1,
    }
    with pytest.raises(UsageError, match=reason):
        train(f"{TASKS}:Sides", **fitting | settings)


def registered():
    gym.register("RegisteredHere-v0", lambda: tasks.Sides())
    return "RegisteredHere-v0"


@pytest.mark.parametrize(
    "make",
    [
        lambda: tasks.Sides,
        lambda: lambda: tasks.Sides(),
        lambda: partial(tasks.Sides, "bool"),
        lambda: gym.make("FrozenLake-v1"),
        registered,
    ],
    ids=["class", "lambda", "partial", "instance", "id"],
)
def test_an_environment_may_be_given_as_an_object(train, make):
    def wrapper(env):
        return gym.wrappers.TransformReward(env, lambda reward: 5.0)

    assert train(make(), wrappers=[wrapper], steps=64).history[-1]["reward_per_step"] == pytest.approx(5)


def test_an_object_that_cannot_reach_another_process_is_explained(train):
    lock = threading.Lock()
    with pytest.raises(UsageError, match="simulators=0"):
        train(lambda: lock and tasks.Sides(), steps=1)


def test_a_callback_sees_the_policy_and_its_failure_loses_no_training(train, tmp_path):
    def callback(run):
        if run.status["updates"]:
            raise KeyError(run.policy().version)

    with pytest.raises(KeyError) as caught:
        train("CartPole-v1", callback=callback)
    assert thrust_rl.load_policy(tmp_path / "run").version >= caught.value.args[0] > 0


def test_training_leaves_the_callers_threads_as_they_were(train):
    with threadpool_limits(2, "blas"):
        train("CartPole-v1", steps=300, simulators=0)
        assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {2}


def test_a_script_needs_no_main_guard_and_nothing_that_windows_lacks(shell):
    (shell.cwd / "script.py").write_text(textwrap.dedent(DEFINED_HERE))
    (shell.cwd / "sitecustomize.py").write_text(
        "import os, signal\ndel os.killpg, os.getpgrp, os.fork, os.pread, signal.pthread_kill\n"
    )
    done = shell(
        program=["script.py"], variables={"PYTHONPATH": f"{shell.cwd}:{os.environ.get('PYTHONPATH', '')}"}
    ).wait()
    assert done.stdout == "the top level runs\ntarget 2 1.0\n"
    (run,) = (shell.cwd / "runs").iterdir()
    assert json.loads((run / "config.json").read_text())["env"] == "__main__:Guess"
    assert "a notebook or script" in shell("eval", run).error(2)


def test_a_class_from_a_cell_trains_in_a_real_jupyter_kernel(tmp_path):
    manager, client = start_new_kernel(cwd=str(tmp_path))
    printed = []

    def collect(message):
        if message["content"].get("name") == "stdout":
            printed.append(message["content"]["text"])

    try:
        reply = client.execute_interactive(
            textwrap.dedent(DEFINED_HERE), output_hook=collect, timeout=DEADLINE
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    assert "".join(printed) == "the top level runs\ntarget 2 1.0\n"
