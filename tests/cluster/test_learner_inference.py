"""The learner acts for simulators that hold no policy."""

import itertools
import signal

import grpc
import pytest
from gymnasium import spaces

import thrust_rl
from support.client import Asker, observation
from support.commands import ENVS, GAMES, HIDDEN, SUPPORT, TASKS, all_fall_silent, options, until
from support.relay import Relay
from thrust_rl import UsageError

NAMES = (f"asker-{number}" for number in itertools.count())
FIRST, LAST = {"first": True, "reward": 0}, {"terminated": True}
LOGGED = f"{SUPPORT}/slow.py:Logged"
QUICK = {
    "inference": "learner",
    "a2c": {"batch_size": 64, "lr": 3e-3},
    "sac": {"variant": "classic", "hidden": [32, 32], "batch_size": 32, "warmup_steps": 100, "lr": 3e-3},
    "envs": 8,
    "steps": 40_000,
}


@pytest.fixture(scope="module")
def learner(module_shell):
    return module_shell.serve("learner", *options(a2c__batch_size=16, delivery_interval=0))


@pytest.fixture
def asker(learner):
    with Asker(learner.address, name := next(NAMES)) as asker:
        asker.name = name
        yield asker


def row_of(learner, name):
    return next(each for each in learner.admin.status()["simulators"] if each["id"] == name)


def test_a_resent_request_is_recorded_once_and_gets_the_same_answer(learner):
    copies = [{"copy": copy} for copy in range(16)]
    with Asker(learner.address, "resender", copies=16) as first:
        first.ask(*(copy | FIRST for copy in copies))
        answer = first.ask(*copies)
    assert (first.snapshot, first.credit, len(answer.actions)) == (None, 0, 16)
    with Asker(learner.address, "resender", copies=16) as second:
        assert second.ask(*copies, sequence=2) == answer
        second.ask(*(copy | LAST for copy in copies))
        assert row_of(learner, "resender")["env_steps"] == 32


def test_an_episode_is_counted_with_its_return(shell):
    learner = shell.serve("learner")
    with Asker(learner.address, "one") as asker:
        asker.ask(FIRST)
        asker.ask({"reward": 2})
        assert not asker.ask(LAST | {"reward": 0.5}).actions
        status = learner.until(lambda status: status["episodes"])
    assert (status["episodes"], status["env_steps"], status["mean_return"]) == (1, 2, 2.5)


def test_a_mask_is_obeyed(asker):
    asker.ask(FIRST)
    for allowed in (0, 1) * 10:
        assert asker.ask({"action_mask": [allowed == 0, allowed == 1]}).actions[0].discrete == allowed


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([{"reward": float("nan")}], "a reward is nan"),
        ([{"observation": observation(float("inf"))}], "an observation is NaN or infinite"),
        ([{"observation": observation(0, 0)}], "float32 (2,), not float32 (1,)"),
        ([{"copy": 1}], "of copy 1, and the Welcome gave 1"),
        ([{"agent_id": "guest"}], "there is no agent guest"),
        ([{"action_mask": [True] * 3}], "has 3 entries, not 2"),
        ([{}, {}], "must be its agent's last"),
    ],
)
def test_a_bad_time_step_ends_the_stream_with_the_reason_and_loses_no_earlier_step(
    learner, asker, steps, reason
):
    learner.admin.resume()  # a control runs after whatever was accepted before it
    before = learner.admin.status()["env_steps"]
    asker.ask(FIRST)
    asker.ask({})
    with pytest.raises(grpc.RpcError) as refusal:
        asker.ask(*steps)
    assert (refusal.value.code().name, reason in refusal.value.details()) == ("INVALID_ARGUMENT", True)
    learner.admin.resume()
    assert learner.admin.status()["env_steps"] == before + 1


def test_acting_goes_on_through_a_load_and_the_step_that_spans_it_is_refused(learner, asker):
    asker.ask(FIRST)
    learner.admin.save("here.ckpt")
    learner.admin.load("here.ckpt")
    asker.ask({})
    asker.ask({})
    row = row_of(learner, asker.name)
    assert (row["env_steps"], row["refused_steps"], row["last_error"]) == (1, 1, "")


@pytest.mark.parametrize(
    "settings",
    [
        {"env": f"{TASKS}:Sides", "env_args": {"observation": "nested", "action": "multi-discrete"}},
        {"env": f"{TASKS}:Sides", "env_args": {"action": "float64 matrix"}, "algo": "sac"},
        {"env": f"{TASKS}:Doors", "env_args": {"where": "info"}, "target_return": 1.1},
        {"env": f"{HIDDEN}:Cue", "env_args": {"delay": 2}, "memory": {"kind": "history", "steps": 2}},
        {"env": f"{HIDDEN}:Cues", "memory": {"kind": "gru", "size": 16, "steps": 4}, "simulators": 2},
        {"env": f"{GAMES}:Signal"},
    ],
    ids=["nested", "continuous", "masks", "history", "two agents with a GRU", "two policies"],
)
def test_a_task_is_learned_with_the_learners_actions(train, settings):
    result = train(**QUICK | {"target_return": 0.85} | settings)
    assert result.reason == "target"


def test_self_play_runs_and_is_evaluated(train):
    self_play, evaluation = {"enabled": True, "interval": 1}, {"episodes": 4, "interval_steps": 500}
    settings = QUICK | {"self_play": self_play, "evaluation": evaluation, "steps": 1500}
    result = train("pettingzoo:classic/tictactoe-v3", **settings)
    assert result.updates > 10
    assert any("eval/mean_return" in row for row in result.history)


def test_both_kinds_share_a_run_wait_in_a_pause_and_lose_no_step_when_stopped(shell):
    tokens = {"THRUST_RL_TOKEN": "simulate", "THRUST_RL_ADMIN_TOKEN": "steer"}
    settings = options(inference="learner", a2c__batch_size=32, evaluation__episodes=0)
    learner = shell.serve("learner", *settings, variables=tokens)
    with Relay(learner.address) as asking, Relay(learner.address) as acting:
        simulators = [
            shell("simulator", "--learner", relay.address, "--env", LOGGED, *more, variables=tokens)
            for relay, more in ((asking, ()), (acting, ("--inference", "simulator")))
        ]
        learner.until(lambda status: [row["env_steps"] > 500 for row in status["simulators"]] == [True] * 2)
        assert "token is missing" in learner("simulator", "--env", LOGGED).wait(1).stderr
        learner.admin.pause()
        paused = learner.until(all_fall_silent())
        assert asking.bytes["down"] < acting.bytes["down"]  # snapshots go to one alone
        learner.admin.resume()
        learner.until(lambda status: status["env_steps"] > paused["env_steps"] + 500)
        simulators[0].process.send_signal(signal.SIGTERM)
        simulators[0].wait()
        simulators[0] = learner("simulator", "--env", LOGGED, variables=tokens)
        learner.until(lambda status: [row["env_steps"] > 0 for row in status["simulators"]] == [True] * 2)
        learner.admin.shutdown()
        result = learner.command.json()
        for simulator in simulators:
            simulator.wait()
    assert result["env_steps"] == (shell.cwd / "steps").stat().st_size


def test_an_environment_that_returns_nan_is_named(shell):
    command = shell("train", f"{ENVS}:NotANumber", "--inference", "learner", "--listen", "127.0.0.1:0")
    until(lambda: command.process.poll() is not None)
    assert "Check what the environment returns" in command.wait(2).stderr


def test_what_needs_a_policy_in_the_simulator_is_refused(train):
    with pytest.raises(UsageError, match="a hook needs fragments"):
        train("CartPole-v1", inference="learner", hook=f"{SUPPORT}/extensions.py:NotesRewards")
    with pytest.raises(UsageError, match="always runs the policy itself"):
        thrust_rl.Simulator(spaces.Discrete(2), spaces.Discrete(2), inference="learner")
