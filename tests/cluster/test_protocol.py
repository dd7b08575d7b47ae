"""The stream's promises, to a client that knows only the .proto files."""

import itertools
from pathlib import Path

import grpc
import numpy as np
import pytest

from support.client import Client, observation
from thrust_rl import ThrustError
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.run_files import read_metrics
from thrust_rl_core.v1 import experience_pb2, spaces_pb2
from thrust_rl_core.v1 import learner_pb2 as pb

NAMES = (f"client-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def learner(module_shell):
    return module_shell.serve("learner", "--set", "a2c.batch_size=16")


@pytest.fixture
def client(learner):
    with Client(learner.address, name := next(NAMES)) as client:
        client.name = name
        yield client.ready()


def row_of(learner, name):
    return next(each for each in learner.admin.status()["simulators"] if each["id"] == name)


def test_a_resent_fragment_is_trained_on_once(learner):
    with Client(learner.address, "resender") as first:
        start = learner.admin.pause() and learner.admin.status()["env_steps"]
        learner.admin.resume()
        first.ready().deliver([first.row()] * 3)
    with Client(learner.address, "resender") as second:
        assert second.ready().welcome.seed == first.welcome.seed
        second.deliver([second.row()] * 3)
        second.deliver([second.row()] * 4)
        assert row_of(learner, "resender")["env_steps"] == 7
    learner.admin.resume()  # a control runs after whatever was accepted before it
    assert learner.admin.status()["env_steps"] == start + 7


def test_every_simulator_gets_a_seed_of_its_own(learner, client):
    with Client(learner.address, next(NAMES)) as other:
        assert other.ready().welcome.seed != client.welcome.seed


def test_overlap_is_not_counted_again(learner, client):
    client.deliver([client.row(overlap=True)] * 2 + [client.row()] * 3)
    assert row_of(learner, client.name)["env_steps"] == 3


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"reward": float("nan")}, "a reward is NaN"),
        ({"log_prob": float("-inf")}, "a log_prob is NaN or infinite"),
        ({"observation": observation(float("inf"))}, "an observation is NaN or infinite"),
        (
            {"observation": observation(0, 0), "next_observation": observation(0, 0)},
            "float32 (2,), not float32 (1,)",
        ),
        ({"action": experience_pb2.Action(discrete=2)}, "outside Discrete(2)"),
        ({"action": experience_pb2.Action(continuous={"values": [1]})}, "each action is float32"),
        ({"action": None}, "no action"),
        ({"policy_version": 10**9}, "version 1000000000"),
    ],
)
def test_bad_steps_are_refused_with_the_reason_and_the_stream_goes_on(learner, client, change, reason):
    client.deliver([client.row(**change)] * 2)
    client.deliver([client.row()])
    (refusal,) = client.refusals
    assert (refusal.sequence, refusal.reason) == (1, pb.REFUSAL_REASON_INVALID)
    row = row_of(learner, client.name)
    assert reason in refusal.detail
    assert reason in row["last_error"]
    assert (row["env_steps"], row["refused_steps"]) == (1, 2)


def test_steps_of_an_earlier_generation_are_refused_without_blame(learner, client):
    old = client.welcome.generation
    learner.admin.save("here.ckpt")
    learner.admin.load("here.ckpt")
    client.deliver([client.row()] * 2, generation=old)
    assert client.welcome.generation == old + 1
    assert [refusal.reason for refusal in client.refusals] == [pb.REFUSAL_REASON_OLD_GENERATION]
    client.ready().deliver([client.row()])
    row = row_of(learner, client.name)
    assert (row["env_steps"], row["refused_steps"], row["last_error"]) == (1, 2, "")


def test_stale_steps_are_accepted_but_dropped_and_counted(learner, client):
    old = client.version
    while client.ready().version <= old + 8:
        client.deliver([client.row()] * client.credit)
    learner.admin.pause()
    before = row_of(learner, client.name)
    client.deliver([client.row(policy_version=old)] * 5)
    learner.admin.pause()
    after = row_of(learner, client.name)
    learner.admin.resume()
    assert [after[key] - before[key] for key in ("env_steps", "dropped_steps", "refused_steps")] == [5, 5, 0]


def test_a_silent_simulator_does_not_hold_the_others_up(learner, client):
    with Client(learner.address, next(NAMES), copies=96) as silent:  # one step of it is the whole budget
        learner.until(lambda status: any(each["copies"] == 96 for each in status["simulators"]))
        client.deliver([client.row()] * client.credit)
        assert silent.ready().credit == 96
        start = client.ready().version
        while client.ready().version < start + 3:
            client.deliver([client.row()] * client.credit)


def test_snapshots_come_only_to_those_who_ask(learner):
    with Client(learner.address, next(NAMES), wants_snapshots=False) as client:
        assert client.ready().snapshot is None


@pytest.mark.parametrize(
    ("name", "join", "code", "reason"),
    [
        ("future", {"protocol_version": 2}, "FAILED_PRECONDITION", "protocol 2"),
        ("bad id\n", {}, "INVALID_ARGUMENT", "letters"),
        ("blind", {"spaces": {"default": spaces_pb2.PolicySpaces()}}, "INVALID_ARGUMENT", "space is missing"),
        ("crowd", {"copies": 10**6}, "FAILED_PRECONDITION", "limit"),
    ],
)
def test_a_wrong_join_is_refused_with_the_reason(learner, name, join, code, reason):
    with Client(learner.address, name, **join) as client, pytest.raises(grpc.RpcError) as refusal:
        client.ready()
    assert refusal.value.code().name == code
    assert reason in refusal.value.details()


def test_a_breach_of_the_protocol_ends_the_stream_with_the_reason(client):
    client.deliver([client.row()], sequence=0, wait=False)
    with pytest.raises(grpc.RpcError, match="starts at 1"):
        client.read_until(lambda: False)


def test_a_clients_text_stays_text(learner):
    with Client(learner.address, "loud", host="\x1b[2J[bold]\nerror: forged") as client:
        client.ready().send(error=pb.SimulatorError(message="\x1b]0;title\x07"))
        client.deliver([client.row()])
        printed = learner("status").wait().stdout + learner.command.stderr
    assert r"\x1b[2J[bold]\nerror: forged" in printed
    assert r"\x1b]0;title\x07" in printed
    assert "\x1b" not in printed


def test_experience_rows_train_a_policy_to_its_target(shell):
    learner = shell.serve(
        "learner", "--target-return", 1.9, "--steps", 1e5, "--seed", 0, "--set", "a2c.batch_size=32"
    )
    waiting = learner.admin.status()
    assert (waiting["state"], waiting["mean_return"], waiting["simulators"]) == ("waiting", None, [])
    with pytest.raises(ThrustError, match="until a simulator has joined"):
        learner.admin.save("early.ckpt")
    learner.admin.set_learning_rate(0.003)

    random, step = np.random.default_rng(0), 0
    with Client(learner.address, "rows") as client:
        client.ready()
        assert learner.admin.status()["learning_rate"] == 0.003
        while not client.ready().finished:
            sides = random.choice([-1.0, 1.0], (client.credit, 1))
            actions, log_probs = Policy(Snapshot.parse(client.snapshot), seed=random).decide([sides])
            rows = []
            for side, action, log_prob in zip(sides[:, 0], actions[:, 0], log_probs, strict=True):
                step += 1
                row = client.row(observation=observation(side), log_prob=log_prob, terminated=step % 2 == 0)
                row.action.discrete, row.reward = action, float(action == (side > 0))
                rows.append(row)
            client.deliver(rows, wait=False)
    assert client.finished == "target"
    result = learner.command.json()
    assert {row["learning_rate"] for row in read_metrics(Path(result["run_dir"]))} == {0.003}
    assert result["episodes"] == result["env_steps"] // 2
    assert 1.9 <= result["mean_return"] <= 2
