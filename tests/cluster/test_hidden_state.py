"""Memory, mixed actions and the central critic, through the real cluster."""

import grpc
import numpy as np
import pytest

import thrust_rl
from support import hidden
from support.client import Client
from support.commands import GAMES, HIDDEN, options
from thrust_rl import UsageError

REPLAY = {
    "hidden": [32, 32],
    "batch_size": 32,
    "warmup_steps": 200,
    "replay_size": 20_000,
    "policy_tau": 0.05,
}
QUICK = {
    "a2c": {"batch_size": 64, "lr": 3e-3},
    "ppo": {"batch_size": 256, "minibatch_size": 128, "lr": 3e-3},
    "dqn": REPLAY | {"epsilon_steps": 200, "max_repeat": 2},
    "sac": REPLAY,
    "envs": 4,
    "steps": 60_000,
    "return_window": 100,
}
CUE = {"env": f"{HIDDEN}:Cue", "env_args": {"delay": 2}}
GRU, HISTORY = {"kind": "gru", "size": 16, "steps": 4}, {"kind": "history", "steps": 2}


@pytest.mark.parametrize(
    "settings",
    [
        CUE | {"algo": "ppo", "memory": GRU, "simulators": 2},
        CUE | {"algo": "a2c", "memory": GRU, "delivery_interval": 0},
        CUE | {"algo": "a2c", "memory": HISTORY},
        CUE | {"algo": "dqn", "memory": HISTORY},
        CUE | {"algo": "sac", "memory": HISTORY, "env_args": {"delay": 2, "continuous": True}},
        {"env": f"{HIDDEN}:Cues", "algo": "a2c", "memory": GRU},
    ],
    ids=["ppo", "one-step fragments", "a2c", "dqn", "sac", "two agents"],
)
def test_a_cue_is_recalled_after_a_resume_and_in_eval(train, settings):
    first = train(**QUICK | settings | {"steps": 300})
    second = train(target_return=0.9, **QUICK | settings)
    assert (second.reason, second.updates > first.updates) == ("target", True)
    assert thrust_rl.evaluate(second.run_dir, episodes=40, simulators=0)["mean_return"] == 1


def test_an_own_loop_recalls_a_cue_and_predict_keeps_a_state_for_each_copy(shell):
    learner = shell.serve("learner", *options(memory__kind="gru", a2c__batch_size=64), "--lr", 3e-3)
    env, returns = hidden.Cue(2), []
    with thrust_rl.Simulator(env.observation_space, env.action_space, learner=learner.address) as simulator:
        while sum(returns[-100:]) < 95:
            assert len(returns) < 20_000
            simulator.start_episode()
            observation, done = env.reset(seed=len(returns))[0], False
            while not done:
                observation, reward, done, _, _ = env.step(simulator.act(observation))
                simulator.record(reward)
            simulator.end_episode()
            returns.append(reward)
    policy, state = thrust_rl.load_policy(learner.admin.pull(shell.cwd / "cue.policy")["path"]), None
    for cues in ([-1, 1], [1, -1]):
        for time, seen in enumerate([[[cue, 0] for cue in cues], [[0, 0]] * 2, [[0, 1]] * 2]):
            actions, state = policy.predict(np.float32(seen), state, [time == 0] * 2, deterministic=True)
        assert (2 * actions - 1).tolist() == cues


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_mode_is_learned_with_an_amount(train, algo):
    result = train(f"{HIDDEN}:Gears", algo=algo, target_return=4.3, **QUICK)
    assert result.reason == "target"
    assert (
        thrust_rl.evaluate(result.run_dir, episodes=40, simulators=0)["mean_return"] > 4
    )  # one gear gives under 3.4


@pytest.mark.parametrize("algo", ["a2c", "sac", "dqn"])
def test_nested_actions_with_masks_are_checked_trained_kept_and_trained_on_again(train, tmp_path, algo):
    settings = {"env_args": {"continuous": algo != "dqn"}, "algo": algo, "memory": HISTORY}
    assert algo in thrust_rl.check(f"{HIDDEN}:Panel", steps=50, **settings)["algorithms"]
    result = train(f"{HIDDEN}:Panel", keep_steps=True, **QUICK | settings | {"steps": 300})
    assert result.updates > 0
    assert (
        thrust_rl.evaluate(result.run_dir, episodes=3, simulators=0)["episodes"] == 3
    )  # the panel checks each action
    if algo != "a2c":
        thrust_rl.record(result.run_dir, out=tmp_path / "played.npz", episodes=3)
        data = {"data": [result.run_dir, tmp_path / "played.npz"], "run_dir": tmp_path / "again"}
        again = settings | data | {"steps": 50, algo: REPLAY | {"pretraining_updates": 5}}
        assert train(f"{HIDDEN}:Panel", **again).updates > 0


@pytest.mark.parametrize(
    ("env", "settings"),
    [("Market", {"env_args": {"sides": 4}, "critic": "central"}), ("Stall", {"critic_keys": ["tide"]})],
)
def test_a_critic_that_sees_the_tide_learns_through_it_and_the_actor_needs_none(train, env, settings):
    settings = QUICK | settings | {"algo": "ppo"}
    train(f"{HIDDEN}:{env}", **settings | {"steps": 300})
    policy = thrust_rl.load_policy(train(f"{HIDDEN}:{env}", **settings | {"steps": 8000}).run_dir)
    assert [policy.act({"side": side} if env == "Stall" else side) for side in range(4)] == [0, 1, 2, 3]


@pytest.mark.parametrize("env", [f"{GAMES}:Signal", f"{GAMES}:OneBoard", "mpe2.simple_spread_v4:env"])
def test_a_central_critic_trains_with_a_gru_whether_or_not_the_game_has_a_state(train, env):
    result = train(env, critic="central", memory=GRU, **QUICK | {"steps": 600})
    assert result.updates >= 5
    assert thrust_rl.evaluate(result.run_dir, episodes=2, simulators=0)["episodes"] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"memory__kind": "history"}, "snapshot format 3"), ({"critic": "central"}, "has a central critic")],
)
def test_an_old_simulator_is_refused(shell, settings, message):
    learner = shell.serve("learner", *options(**settings))
    with (
        Client(learner.address, "old", snapshot_format=2) as old,
        pytest.raises(grpc.RpcError, match=message),
    ):
        old.ready()


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"algo": "dqn", "memory": GRU}, "cannot train with memory.kind=gru.*a2c or ppo"),
        ("CartPole-v1", {"memory": {"steps": 3}}, "needs a memory.kind"),
        ("CartPole-v1", {"critic": "central"}, "one agent.*critic_keys"),
        (f"{GAMES}:Signal", {"algo": "dqn", "critic": "central"}, "no central critic"),
        (f"{HIDDEN}:Stall", {"critic_keys": ["tied"]}, "tied"),
        (f"{HIDDEN}:Stall", {"critic_keys": ["side", "tide"]}, "actor"),
        (f"{HIDDEN}:Gears", {"algo": "dqn"}, "needs discrete actions"),
        (f"{HIDDEN}:Gears", {"sac": {"variant": "classic"}}, "classic"),
    ],
)
def test_settings_that_cannot_work_are_refused(train, env, settings, message):
    with pytest.raises(UsageError, match=message):
        train(env, simulators=0, steps=10, **settings)


@pytest.mark.parametrize("change", [{"memory": HISTORY}, {"memory": GRU | {"size": 8}}, {"critic_keys": []}])
def test_a_run_is_not_resumed_with_another_memory_or_critic_and_loses_nothing(train, change):
    settings = QUICK | {"env": f"{HIDDEN}:Stall", "simulators": 0, "memory": GRU, "critic_keys": ["tide"]}
    first = train(**settings | {"steps": 200})
    with pytest.raises(thrust_rl.ThrustError, match=r"memory|critic"):
        train(**settings | change | {"steps": 400})
    assert train(run_dir=first.run_dir, steps=400).updates > first.updates
