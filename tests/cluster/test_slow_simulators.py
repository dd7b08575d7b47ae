"""A slow simulator learns as a fast one does, and every step that it takes is accounted for."""

import signal
import time

import numpy as np
import pytest
from gymnasium import spaces

import thrust_rl
from support.commands import EXAMPLES, PLANTS, SUPPORT, free_address, options, until
from thrust_rl.algorithms import A2C
from thrust_rl_core import archive, run_files

SLOW = SUPPORT / "slow.py"
LOGGED = f"{SLOW}:Logged"


def steps_taken(shell):
    return (shell.cwd / "steps").stat().st_size if (shell.cwd / "steps").exists() else 0


def queued_in(run_dir):
    _, tensors = archive.read(run_files.file_of(run_dir), "checkpoint")
    return len(tensors.get("default/queue/reward", ()))


@pytest.mark.parametrize("simulators", [0, 2])
@pytest.mark.parametrize("algo", ["a2c", "ppo"])
def test_a_late_reward_is_learned_from_one_step_fragments(train, algo, simulators):
    """With 32 copies, a batch of the oldest 128 steps would hold no whole episode."""
    result = train(
        f"{SLOW}:Late",
        algo=algo,
        delivery_interval=0,
        simulators=simulators,
        envs=32 // (simulators or 1),
        target_return=0.9,
        steps=40_000,
        **{algo: {"batch_size": 128, "max_policy_lag": 4}},
    )
    assert result.reason == "target"
    if not simulators:  # with them, one that the system holds up has its traces cut at the lag limit
        assert all(row.get("mean_trace_length", 8) > 7 for row in result.history)


def test_cartpole_is_learned_from_one_step_fragments(train):
    result = train("CartPole-v1", delivery_interval=0, target_return=150, return_window=20, steps=200_000)
    assert result.reason == "target"


def test_an_interval_of_zero_sends_each_step_alone(train):
    lengths = set()

    class Noting(A2C):
        def receive(self, fragment, sender):
            lengths.update(fragment.lengths.tolist())
            super().receive(fragment, sender)

    train("CartPole-v1", algo=Noting, delivery_interval=0, steps=1000)
    assert lengths == {1}


@pytest.mark.parametrize(("remedy", "advised"), [({}, True), ({"a2c__max_policy_lag": 40}, False)])
def test_advice_on_short_traces_names_a_setting_that_ends_it(shell, remedy, advised):
    settings = options(envs=64, a2c__batch_size=32, **remedy)
    status = shell.serve("train", f"{SLOW}:Late", *settings).trains_on(updates=50)
    assert any("a2c.max_policy_lag, or run fewer copies" in line for line in status["advice"]) == advised
    assert (status["stats"][0]["extras"]["trace_limit"] < 8) == advised


@pytest.mark.parametrize(("algo", "simulators", "sittings"), [("ppo", 0, 11), ("a2c", 0, 11), ("ppo", 1, 3)])
def test_a_run_that_is_stopped_often_makes_as_many_updates(train, tmp_path, algo, simulators, sittings):
    settings = {"algo": algo, "simulators": simulators, algo: {"batch_size": 512}}
    for sitting in range(1, sittings + 1):
        result = train("CartPole-v1", steps=500 * sitting, **settings)
        assert result.dropped_steps == 0
        assert (result.updates, queued_in(tmp_path / "run")) == divmod(result.env_steps, 512)
    unstopped = train("CartPole-v1", steps=500 * sittings, run_dir=tmp_path / "other", **settings)
    assert result.updates == unstopped.updates


def test_a_queue_that_an_algorithm_does_not_save_is_counted_as_dropped(train):
    class Forgetful(A2C):
        def load_state(self, state):
            super().load_state(state)
            self.forget_steps(0)

    train("CartPole-v1", algo=Forgetful, simulators=0, envs=1, steps=100)
    assert train(steps=150, algo=Forgetful).dropped_steps == 100


def test_the_batch_of_an_abandoned_update_is_counted_as_dropped(train):
    class Fails(A2C):
        def update(self):
            super().update()

    result = train("CartPole-v1", algo=Fails, simulators=0, envs=1, steps=600)
    assert (result.updates, result.dropped_steps) == (0, 512)


@pytest.mark.parametrize(
    ("stop", "settings"),
    [
        ("interrupt", {}),
        ("interrupt", {"simulators": 0}),
        ("shutdown", {"window__mode": "episodes"}),
        ("shutdown", {"window__length": 5000}),
    ],
)
def test_a_learner_that_stops_collects_every_step_that_was_taken(shell, stop, settings):
    settings = options(**{"simulators": 2, "delivery_interval": 1000} | settings)
    slow = ("--env-arg", "seconds=0.05", "--env-arg", "length=9999")
    learner = shell.serve("train", LOGGED, *slow, *settings, "--run-dir", "run")
    until(lambda: steps_taken(shell) > 30)
    learner.command.process.send_signal(signal.SIGINT) if stop == "interrupt" else learner.admin.shutdown()
    result = learner.command.json()
    assert result["env_steps"] == steps_taken(shell)
    assert result["env_steps"] == 256 * result["updates"] + queued_in(shell.cwd / "run")


def test_an_episode_that_was_cut_short_never_reaches_an_algorithm_that_needs_whole_ones(shell):
    algo = ("--algo", f"{EXAMPLES / 'cross_entropy.py'}:CrossEntropy", *options(window__mode="episodes"))
    learner = shell.serve("train", LOGGED, "--env-arg", "seconds=0.01", "--env-arg", "length=9999", *algo)
    until(lambda: steps_taken(shell) > 5)
    learner.admin.shutdown()
    result = learner.command.json()
    assert result["dropped_steps"] == result["env_steps"] == steps_taken(shell)


def test_steps_leave_before_a_slow_reset_which_then_holds_up_no_stop(shell):
    learner = shell.serve("train", f"{SLOW}:SlowResets", *options(delivery_interval=1000))
    until((shell.cwd / "stalled").exists)
    learner.command.process.terminate()
    assert learner.command.json()["env_steps"] == steps_taken(shell) == 10
    assert "warning" not in learner.command.stderr


def test_a_learner_that_waits_for_a_long_step_saves_first(shell):
    learner = shell.serve("train", LOGGED, "--env-arg", "stall_at=2", "--run-dir", "run")
    until((shell.cwd / "stalled").exists)
    learner.command.process.terminate()
    until(lambda: run_files.read_record(shell.cwd / "run").resume_from)
    (shell.cwd / "go").touch()
    assert learner.command.json()["env_steps"] == steps_taken(shell) == 2


@pytest.mark.parametrize(("mode", "whom"), [("continuous", "its supervisor"), ("episodes", "every process")])
def test_a_simulator_that_is_stopped_ends_its_step_and_sends_all_that_it_holds(shell, mode, whom):
    learner = shell.serve("learner", *options(window__mode=mode))
    arguments = ("--env-arg", "length=100", "--env-arg", "stall_at=7", *options(delivery_interval=1000))
    simulator = learner("simulator", "--env", LOGGED, *arguments)
    until((shell.cwd / "stalled").exists)
    simulator.signal_all(signal.SIGTERM) if whom == "every process" else simulator.process.terminate()
    time.sleep(0.5)  # for the stop to reach the step. If it has not, more steps are taken, and counted too.
    (shell.cwd / "go").touch()
    simulator.wait()
    assert steps_taken(shell) >= 7
    assert not learner.until(lambda status: status["env_steps"] == steps_taken(shell))["lost_simulators"]


def test_a_loop_of_ones_own_loses_no_step_in_lock_step(shell):
    learner = shell.serve("learner", *options(a2c__max_policy_lag=0, a2c__batch_size=8))
    with thrust_rl.Simulator(spaces.Box(0, 1, (1,)), spaces.Discrete(2), learner=learner.address) as game:
        game.start_episode()
        for _ in range(80):
            game.act(np.zeros(1))
            game.record(1.0)
        game.end_episode()
        status = learner.until(lambda status: status["env_steps"] == 80 and status["queued_steps"] < 8)
        assert (status["updates"], status["dropped_steps"]) == (10, 0)
        learner.admin.shutdown()
    assert "warning" not in learner.command.stderr, "between episodes it has nothing to hand over"


def test_evaluations_end_although_every_episode_gets_a_new_process(shell):
    settings = options(rebuild_every=1, evaluation__interval="0.1s", evaluation__share=10, a2c__batch_size=8)
    status = shell.serve("train", LOGGED, *settings).until(lambda status: status["evaluation"])
    assert status["evaluation"]["mean_return"] == 10


def test_a_simulator_reports_the_info_keys_of_a_learner_that_has_restarted(shell):
    address = free_address()
    shell("simulator", "--learner", address, "--env", LOGGED)
    for key in "ab":
        learner = shell.serve("learner", "--run-dir", "run", *options(info_keys=key), address=address)
        learner.until(lambda status, key=key: set(status["info"]) == {f"info/{key}", f"final/{key}"})
        learner.command.process.terminate()
        learner.command.wait()


def test_a_stop_waits_for_a_step_that_takes_longer_than_the_fixed_allowance(shell):
    learner = shell.serve("learner")
    simulator = learner("simulator", "--env", f"{PLANTS}:Solver", "--env-arg", "step=7.5")
    learner.until(lambda status: status["env_steps"] == 1 and status["simulators_busy"])
    time.sleep(0.5)  # into its second step
    simulator.process.terminate()
    assert "callback" not in simulator.wait().stderr
    assert learner.admin.status()["env_steps"] == 2
