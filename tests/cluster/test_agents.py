"""Several agents and policies, through the real cluster."""

import grpc
import pytest

import thrust_rl
from support.client import token_of
from support.commands import GAMES, SUPPORT
from thrust_rl import ThrustError, UsageError
from thrust_rl_core import run_files
from thrust_rl_core.v1.learner_pb2 import WatchRequest
from thrust_rl_core.v1.learner_pb2_grpc import LearnerStub
from thrust_rl_learner.storage.checkpoints import Checkpoint

TIC_TAC_TOE = "pettingzoo:classic/tictactoe-v3"


def by_policy(status):
    return {each["policy_id"]: each for each in status["policies"]}


def test_policies_with_unlike_spaces_learn_together_and_each_has_its_own_versions_and_controls(shell):
    command = (
        "train",
        f"{GAMES}:Signal",
        "--set",
        "a2c.batch_size=64",
        "--lr",
        3e-3,
        "--envs",
        8,
        "--run-dir",
        "run",
    )
    learner = shell.serve(*command, "--set", "evaluation.interval=1")
    # An untrained policy's greedy choices may be right by chance, so its sampled ones must be right too.
    learner.until(lambda status: status["episodes"] > 200 and status["mean_return"] > 0.9)
    status = learner.until(lambda status: (status["evaluation"] or {}).get("mean_return") == 1)
    assert [each["policy_id"] for each in status["stats"]] == ["doer", "seer"]
    with grpc.insecure_channel(learner.address) as channel:
        request = WatchRequest(policy_id="seer")
        update = next(LearnerStub(channel).WatchUpdates(request, metadata=token_of(learner.address)))
    assert (update.agent_id, update.stats.policy_id, update.model_path) == (
        "seer",
        "seer",
        f"snapshots/seer/{update.version}",
    )

    learner("set-lr", "1e-4", "--policy", "seer").wait()
    frozen = learner.admin.pause("seer")["policy_version"]
    policies = by_policy(learner.trains_on(30))
    assert [(each["learning_rate"], each["paused"]) for each in policies.values()] == [
        (3e-3, False),
        (1e-4, True),
    ]
    assert policies["doer"]["version"] > policies["seer"]["version"] == frozen
    assert "seer    a2c, paused" in learner("status").wait().stdout
    with pytest.raises(ThrustError, match=r"no policy sear\. This run has doer, seer"):
        learner.admin.pause("sear")

    learner.admin.pause()
    learner.admin.save("kept")
    saved = by_policy(learner.admin.status())
    learner.admin.pull(shell.cwd / "both")
    assert learner.admin.pull(shell.cwd / "one", policy="seer")["policy_version"] == frozen
    learner.admin.resume()
    learner.until(lambda status: by_policy(status)["seer"]["version"] > frozen)
    learner.admin.pause()
    learner.admin.load("kept")
    loaded = by_policy(learner.admin.status())
    assert all(
        loaded[name]["updates"] == each["updates"] and loaded[name]["version"] > each["version"]
        for name, each in saved.items()
    )
    learner.admin.shutdown()
    learner.command.wait()

    for source in ("run", "run/best.policy", "both"):
        assert thrust_rl.evaluate(shell.cwd / source, f"{GAMES}:Signal", episodes=10)["mean_return"] == 1
    with pytest.raises(UsageError, match="doer follows the policy doer, which this source lacks"):
        thrust_rl.evaluate(shell.cwd / "one", f"{GAMES}:Signal")
    assert "Pick one with --policy: doer, seer" in shell("export", "run", "a.onnx").error(2)
    assert thrust_rl.load_policy(shell.cwd / "run", policy="seer").act(0) in range(3)
    assert {"doer/entropy", "seer/mean_return"} <= set().union(*run_files.read_metrics(shell.cwd / "run"))


@pytest.mark.parametrize("simulators", [0, 1])
def test_agents_that_come_and_go_train_and_resume(train, simulators):
    settings = {"a2c": {"batch_size": 24}, "simulators": simulators, "window": {"mode": "episodes"}}
    first = train(f"{GAMES}:Shifts", steps=240, **settings)
    second = train(f"{GAMES}:Shifts", steps=600, reopen=True, **settings)
    assert second.updates > first.updates >= 9
    assert second.mean_return == pytest.approx(10.5, abs=0.2)
    assert thrust_rl.evaluate(second.run_dir, simulators=0)["mean_return"] == 10.5


@pytest.mark.parametrize(("simulators", "lag"), [(0, 0), (1, 0), (1, 2)])
def test_agents_keep_to_their_credit_and_lose_few_steps(train, simulators, lag):
    a2c = {"batch_size": 48, "max_policy_lag": lag}
    result = train("mpe2.simple_spread_v4:parallel_env", a2c=a2c, envs=4, simulators=simulators, steps=2400)
    assert result.env_steps <= 2400 + 2 * 48
    assert result.dropped_steps <= 0.05 * result.env_steps


def test_continuous_agents_train_with_sac_by_a_mapping(train):
    sac = {"hidden": [8, 8], "warmup_steps": 100, "replay_size": 1000, "updates_per_step": 0.1}
    result = train(
        "mpe2.simple_spread_v4:parallel_env",
        env_args={"continuous_actions": True},
        policies={"agent_0": "first", "agent_*": "rest"},
        sac=sac,
        steps=900,
    )
    row = result.history[-1]
    assert row["rest/env_steps"] == 2 * row["first/env_steps"]
    assert [row[f"{name}/updates"] for name in ("first", "rest")] == [
        (row[f"{name}/env_steps"] - 100) // 10 for name in ("first", "rest")
    ]


def test_self_play_keeps_a_pool_and_beats_random_play_in_both_seats(train, shell, monkeypatch):
    def is_good(run):
        # Both scores take so many games that chance cannot part them by the 0.2 between their bars.
        if (run.status["evaluation"] or {}).get("mean_return", 0) > 0.5 and run.status["updates"] > 12:
            run.stop()

    monkeypatch.chdir(shell.cwd)
    train(
        TIC_TAC_TOE,
        algo="ppo",
        envs=16,
        self_play={"enabled": True, "interval": 2, "pool": 4},
        evaluation={"episodes": 300, "interval": 2},
        hook=f"{SUPPORT}/extensions.py:NotesRewards",
        callback=is_good,
    )
    pool = Checkpoint.read(run_files.file_of(shell.cwd / "run")).policies["default"].opponents
    assert len({each.version for each in pool}) == 4
    # Against the latest policy, a win and its loss leave in one fragment, and add up to 0.
    sums = map(float, (shell.cwd / "rewards").read_text().split())
    assert any(sums), "no game was played against a past snapshot"
    report = shell(
        "eval", "run/best.policy", "--opponent", "random", "--episodes", 800, "--baseline", "--json"
    ).json()
    assert report["mean_return"] == pytest.approx((report["wins"] - report["losses"]) / 800)
    assert report["mean_return"] > 0.3 > report["random_mean_return"]
    assert [sum(counts.values()) for counts in report["seats"].values()] == [400, 400]
    mirror = thrust_rl.evaluate(shell.cwd / "run", opponent=shell.cwd / "run", episodes=2)
    assert mirror["wins"] == mirror["losses"]
