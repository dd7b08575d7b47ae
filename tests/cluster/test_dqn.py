"""DQN through the real cluster."""

from itertools import pairwise

import grpc
import numpy as np
import pytest

from support.client import Client
from support.commands import ENVS, GAMES, SUPPORT, TASKS
from support.data import make_algorithm, snapshot_of
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.learner_pb2 import Role, Welcome
from thrust_rl_simulator.rollout.runner import RolloutRunner

SMALL = {"hidden": [32], "batch_size": 32, "warmup_steps": 100, "epsilon_steps": 200, "replay_size": 5000}
QUICK = {"algo": "dqn", "dqn": SMALL | {"policy_tau": 0.05, "max_repeat": 4}, "lr": 5e-3, "steps": 20_000}


@pytest.mark.parametrize(
    ("env", "settings", "target"),
    [
        (f"{ENVS}:Match", {"env_args": {"kind": "multi"}, "simulators": 2}, 0.9),
        (f"{TASKS}:Sides", {"env_args": {"observation": "image and number"}}, 0.9),
        (f"{TASKS}:Doors", {"env_args": {"where": "info"}}, 1.1),
        (f"{GAMES}:Signal", {}, 0.9),
        (f"{SUPPORT}/slow.py:Late", {"delivery_interval": 0, "return_window": 30}, 0.9),
    ],
    ids=["several elements", "an image", "masks", "two agents", "a late reward in one-step fragments"],
)
def test_it_learns_and_resumes(train, env, settings, target):
    first = train(env, **QUICK | settings | {"steps": 150})
    second = train(env, target_return=target, **QUICK | settings)
    assert (first.dropped_steps, second.reason, second.dropped_steps) == (0, "target", 0)
    assert second.updates > first.updates


@pytest.mark.parametrize("env", ["CartPole-v1", "mpe2.simple_spread_v4:parallel_env"])
def test_a_random_action_is_held_across_snapshots_and_not_across_episodes(env):
    runner = RolloutRunner(EnvironmentSpec(env))
    runner.begin(Welcome(copies=1, roles=[Role(pattern="*", policy_id="default")]))
    spaces = next(iter(runner.agents.values()))
    dqn, pieces = make_algorithm("dqn", spaces, replay_size=500), []
    for version in range(2000):
        runner.step({"default": snapshot_of(dqn, spaces, version)})
    (chunk,) = runner.cut()
    for agent in runner.agents:
        episodes = [each for each in chunk.fragment.split() if each.segments[0].agent_id == agent]
        pieces.append([each.columns["action"][:, 0] for each in episodes])
    within = np.concatenate([each[1:] == each[:-1] for actions in pieces for each in actions]).mean()
    across = np.mean([old[-1] == new[0] for actions in pieces for old, new in pairwise(actions)])
    chance = 1 / spaces.action.mask_width
    assert within > chance + 0.15 > across


def test_a_simulator_that_cannot_run_the_policy_is_told_so_when_it_joins(shell):
    learner = shell.serve("learner", "--algo", "dqn")
    with Client(learner.address, "old") as old, pytest.raises(grpc.RpcError) as refusal:
        old.ready()
    assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert "snapshot format 2" in refusal.value.details()
    with Client(learner.address, "new", snapshot_format=2) as new:
        assert Snapshot.parse(new.ready().snapshot).actor.exploration.epsilon == 1
    with Client(learner.address, "late") as late, pytest.raises(grpc.RpcError, match="snapshot format 2"):
        late.ready()


def test_continuous_actions_are_refused(train):
    with pytest.raises(UsageError, match=r"DQN needs discrete actions, but Pendulum-v1 .* Use --algo sac"):
        train("Pendulum-v1", algo="dqn", simulators=0)
