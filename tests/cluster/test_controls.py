"""Each control, through the real command, against one learner and its simulators."""

import threading
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from support.client import token_of
from support.commands import all_fall_silent, until
from support.data import assert_same_arrays
from thrust_rl import load_policy
from thrust_rl_core.run_files import read_metrics
from thrust_rl_core.v1 import admin_pb2, admin_pb2_grpc, learner_pb2, learner_pb2_grpc
from thrust_rl_learner.server.bottleneck import find_bottleneck


@pytest.fixture(scope="module")
def cluster(module_shell):
    served = module_shell.serve("learner", "CartPole-v1", "--run-dir", "run", "--set", "snapshot_history=20")
    served("simulator", "--envs", 4)
    served("simulator", "--envs", 2)
    served.until(lambda status: len(status["simulators"]) == 2 and status["episodes"])
    return served


@pytest.fixture
def learner(cluster):
    """The cluster, which must still train when the test is over."""
    yield cluster
    cluster.admin.set_learning_rate(1e-3)
    cluster.admin.resume()
    assert len(cluster.trains_on()["simulators"]) == 2


def weights(learner, name, version=None):
    return load_policy(learner.admin.pull(learner.shell.cwd / name, version)["path"]).snapshot.actor.weights


def test_status_describes_the_run_and_its_simulators(learner):
    learner.trains_on()
    status = learner("status", "--json").json()
    assert (status["state"], status["env"], status["algo"]) == ("training", "CartPole-v1", "a2c")
    assert status["env_steps"] >= 256 * status["updates"] + status["dropped_steps"]
    assert status["policy_version"] >= status["updates"] > 0
    assert status["mean_return"] > 8
    assert status["steps_per_second"] > 0
    assert status["bottleneck"] == find_bottleneck(status["learner_busy"], status["simulators_busy"])
    assert sorted(each["copies"] for each in status["simulators"]) == [2, 4]
    text = learner("status").wait().stdout
    assert all(each["id"] in text for each in status["simulators"])


def test_pause_stops_credit_and_updates_until_resume(learner):
    paused = learner("pause", "--json").json()
    # With no credit left, the simulators send nothing but heartbeats.
    idle = learner.until(all_fall_silent())
    learner.until(lambda status: any(row["last_seen_seconds"] < 1.2 for row in status["simulators"]))
    later = learner.until(all_fall_silent())
    assert (later["state"], later["seconds"], later["updates"], later["env_steps"]) == (
        "paused",
        idle["seconds"],
        paused["updates"],
        idle["env_steps"],
    )
    learner("resume").wait()
    assert learner.trains_on()["state"] == "training"


def test_a_new_learning_rate_governs_the_next_updates(learner):
    def movement(rate):
        assert f"{rate:g}" in learner("set-lr", rate).wait().stdout
        before = weights(learner, "before")["layers.1.weight"]
        assert learner.trains_on()["learning_rate"] == rate
        return abs(weights(learner, "after")["layers.1.weight"] - before).max()

    assert movement(1e-20) < 1e-12 < 1e-6 < movement(1e-3)


@pytest.mark.parametrize("rate", ["0", "nan", "inf", "-0.1"])
def test_a_rate_that_is_not_positive_is_refused_by_both_ends(learner, rate):
    assert "the learning rate cannot be" in learner("set-lr", rate).error(2)
    control = admin_pb2.ControlMessage(set_learning_rate=admin_pb2.SetLearningRate(rate=float(rate)))
    with grpc.insecure_channel(learner.address) as channel, pytest.raises(grpc.RpcError) as refusal:
        admin_pb2_grpc.AdminStub(channel).Control(control, metadata=token_of(learner.address, "admin"))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert learner.admin.status()["learning_rate"] == 1e-3


def test_load_brings_back_what_save_kept_under_a_newer_version(learner):
    learner.admin.set_learning_rate(5e-4)
    learner.admin.pause()
    saved, then = learner("save", "kept/é.ckpt", "--json").json(), weights(learner, "then")
    assert Path(saved["path"]) == learner.shell.cwd.resolve() / "run/kept/é.ckpt"
    learner.admin.set_learning_rate(2e-3)
    learner.admin.resume()
    learner.trains_on()
    newest = learner.admin.pause()["policy_version"]

    loaded = learner("load", "kept/é.ckpt", "--json").json()
    assert (loaded["updates"], loaded["generation"]) == (saved["updates"], saved["generation"] + 1)
    assert loaded["policy_version"] > newest
    status = learner.admin.status()
    assert (status["state"], status["learning_rate"]) == ("paused", 5e-4)
    for now in (weights(learner, "now"), load_policy(status["run_dir"]).snapshot.actor.weights):
        assert_same_arrays(now, then)


def test_both_simulators_go_on_after_a_load_in_mid_stream(learner):
    learner.admin.save("moving.ckpt")
    version = learner.admin.load("moving.ckpt")["policy_version"]
    status = learner.until(
        lambda status: all(each["policy_version"] > version for each in status["simulators"])
    )
    assert [each["last_error"] for each in status["simulators"]] == ["", ""]


def test_a_load_or_save_that_fails_leaves_the_run_as_it_was(learner):
    path = Path(learner.admin.save("whole.ckpt")["path"])
    path.with_name("cut.ckpt").write_bytes(path.read_bytes()[:-10])
    learner.admin.pull(path.with_name("policy"))
    before = learner.admin.status()
    assert "Did you mean whole.ckpt?" in learner("load", "hole.ckpt").error(1)
    assert "damaged" in learner("load", "cut.ckpt").error(1)
    assert "a snapshot, not a checkpoint" in learner("load", "policy").error(1)
    assert "not inside the run directory" in learner("save", "../outside.ckpt").error(2)
    after = learner.admin.status()
    assert after["generation"] == before["generation"]
    assert after["updates"] >= before["updates"]


def test_pull_gives_the_latest_or_a_recent_version_which_eval_can_run(learner):
    learner.trains_on(25)
    latest = learner.admin.pause()["policy_version"]
    assert learner("pull", "latest.policy", "--json").json()["policy_version"] == latest
    learner("pull", "older.policy", "--version", latest - 19).wait()
    assert load_policy(learner.shell.cwd / "older.policy").version == latest - 19
    assert f"versions {latest - 19} to {latest}" in learner(
        "pull", "gone.policy", "--version", latest - 20
    ).error(1)
    assert not (learner.shell.cwd / "gone.policy").exists()
    first, second = (
        learner.shell("eval", "latest.policy", "--episodes", 3, "--json").json() for _ in range(2)
    )
    assert first == second
    assert (first["episodes"], first["mean_return"]) == (3, pytest.approx(sum(first["returns"]) / 3))


def test_watchers_see_rising_versions_with_their_stats(learner):
    with grpc.insecure_channel(learner.address) as channel:
        stream = learner_pb2_grpc.LearnerStub(channel).WatchUpdates(
            learner_pb2.WatchRequest(), 60, token_of(learner.address)
        )
        first, second = next(stream), next(stream)
    assert second.version > first.version
    assert second.stats.step > first.stats.step
    assert (second.model_path, second.HasField("agent_id")) == (f"snapshots/default/{second.version}", False)
    stats = next(learner.admin.watch_stats())
    expected = stats["policy_loss"] + 0.5 * stats["value_loss"] - 0.01 * stats["entropy"]
    assert stats["total_loss"] == pytest.approx(expected, abs=1e-5)
    assert stats["avg_reward"] > 8
    # Simulators run ahead, so sooner or later a batch is of an older policy than the one that trains on it.
    until(lambda: next(learner.admin.watch_stats())["kl_divergence"] > 1e-5, "a divergence")


def test_health_and_reflection_are_served(learner):
    with grpc.insecure_channel(learner.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        database = ProtoReflectionDescriptorDatabase(channel)
        assert {"thrust_rl.v1.Learner", "thrust_rl.v1.Admin"} <= set(database.get_services())
        assert database.FindFileContainingSymbol("thrust_rl.v1.Admin").service[0].method[0].name == "Control"
    assert health.status == health_pb2.HealthCheckResponse.SERVING


def test_a_simulator_that_does_not_fit_is_refused_and_named(learner):
    assert "(6,), float32) in place of Box" in learner("simulator", "--env", "Acrobot-v1").error(2)
    assert "unknown environment Nope-v0" in learner("simulator", "--env", "Nope-v0").error(2)
    until(lambda: "refused simulator" in learner.command.stderr)


def test_a_second_learner_gets_neither_the_port_nor_the_directory(learner):
    assert "already in use" in learner.shell("learner", "--listen", learner.address).error(1)
    assert "another learner" in learner.shell("learner", "--listen", "127.0.0.1:0", "--run-dir", "run").error(
        1
    )
    assert not list(learner.shell.cwd.glob("runs/*"))


def test_train_takes_a_free_port_if_its_own_is_busy(learner, tmp_path):
    arguments = ("CartPole-v1", "--steps", 500, "--listen", learner.address, "--run-dir", tmp_path, "--json")
    assert learner.shell("train", *arguments).json()["reason"] == "steps"


def test_shutdown_saves_tells_everyone_and_is_final_until_reopened(shell):
    arguments = ("learner", "CartPole-v1", "--run-dir", "run")
    learner = shell.serve(*arguments, "--set", "linger=0")
    simulators = [learner("simulator"), learner("simulator", "--processes", 2)]
    learner.until(lambda status: len(status["simulators"]) == 3 and status["updates"])
    watcher = threading.Thread(target=list, args=[learner.admin.watch_stats()])
    watcher.start()
    reply = learner("shutdown", "--json").json()
    assert load_policy(reply["path"]).version == reply["policy_version"]
    result = learner.command.json()
    assert (result["reason"], result["updates"]) == ("shutdown", reply["updates"])
    watcher.join()
    for simulator in simulators:
        assert "finished" in simulator.wait().stdout

    again = shell.serve(*arguments, "--set", "linger=100")
    again("simulator").wait()
    again.command.process.terminate()
    assert again.command.json() == result
    reopened = shell(*arguments, "--reopen", "--listen", "127.0.0.1:0")
    until(lambda: f"at step {result['env_steps']:,}" in reopened.stderr)


def test_a_decaying_rate_outlasts_a_resume_until_set_lr_ends_it(shell):
    arguments = ("train", "CartPole-v1", "--run-dir", "run", "--lr", 0.01, "--set", "lr_decay_steps=4096")
    for steps in (1024, 2048, 5120):
        shell(*arguments, "--steps", steps, "--simulators", 0).wait()
    rows = read_metrics(shell.cwd / "run")
    assert {row["generation"] for row in rows} == {1, 2, 3}
    for row in rows:
        assert row["learning_rate"] == pytest.approx(0.01 - 0.0095 * min(row["env_steps"] / 4096, 1))
    served = shell.serve(*arguments)
    served.admin.set_learning_rate(0.002)
    served.trains_on()
    served.admin.shutdown()
    served.command.wait()
    assert shell.serve(*arguments, "--reopen").trains_on()["learning_rate"] == 0.002


def test_the_decayed_rate_is_the_one_that_moves_the_weights(shell):
    def trained(name, *arguments):
        shell(
            "train",
            "CartPole-v1",
            "--steps",
            1024,
            "--simulators",
            0,
            "--seed",
            0,
            "--run-dir",
            name,
            *arguments,
        ).wait()
        return load_policy(shell.cwd / name).snapshot.actor.weights

    decayed, low = (
        trained("decayed", "--lr", 0.02, "--set", "lr_decay_steps=1"),
        trained("low", "--lr", 0.001),
    )
    for name, weight in low.items():
        assert decayed[name] == pytest.approx(weight, abs=1e-6)
