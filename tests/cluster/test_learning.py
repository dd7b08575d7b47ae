"""Toy tasks with known answers, solved through the real cluster."""

import numpy as np
import pytest

import thrust_rl
from support.commands import ENVS
from thrust_rl_core.config.presets import PRESETS

SMALL_SAC = {"hidden": [32, 32], "batch_size": 64, "warmup_steps": 200, "lr": 3e-3}


@pytest.mark.parametrize(
    "settings",
    [
        {"a2c": {"gamma": 0.9, "batch_size": 32}, "steps": 12_000, "envs": 4},
        {"a2c": {"gamma": 0.9}, "preset": "classic", "steps": 40_000},
        {"sac": SMALL_SAC | {"gamma": 0.9, "tau": 0.1}, "steps": 1000, "env_args": {"continuous": True}},
    ],
    ids=["a2c", "classic", "sac"],
)
def test_truncation_bootstraps_so_the_agent_learns_to_stay(train, settings):
    if "a2c" in settings:
        settings["a2c"]["entropy_guard"] = {"threshold": 0}
    result = train(f"{ENVS}:StayOrQuit", **settings)
    assert np.sum(thrust_rl.load_policy(result.run_dir).act([1.0])) > 0
    assert result.mean_return < 1.3


@pytest.mark.parametrize("mode", ["continuous", "episodes"])
@pytest.mark.parametrize(
    ("algo", "kind"), [("a2c", "discrete"), ("a2c", "multi"), ("a2c", "box"), ("sac", "box")]
)
def test_every_kind_of_action_is_learned_in_both_window_modes(train, algo, kind, mode):
    result = train(
        f"{ENVS}:Match",
        env_args={"kind": kind},
        algo=algo,
        window={"mode": mode},
        a2c={"batch_size": 32, "lr": 3e-3},
        sac=SMALL_SAC | {"temperature": 0.02},
        simulators=2,
        target_return=0.85,
        steps=100_000 if algo == "a2c" else 5000,
    )
    assert result.reason == "target"
    assert thrust_rl.evaluate(result.run_dir, episodes=20, simulators=0)["mean_return"] >= 0.8


@pytest.mark.parametrize("mode", ["continuous", "episodes"])
def test_cartpole_is_learned_with_the_defaults(train, mode):
    result = train("CartPole-v1", window={"mode": mode}, target_return=150, return_window=20, steps=200_000)
    assert result.reason == "target"
    assert result.history[-1]["env_steps"] == result.env_steps
    assert thrust_rl.evaluate(result.run_dir, episodes=5, simulators=0)["mean_return"] > 60, (
        "random play gets 22"
    )


def test_classic_a2c_runs_in_lock_step(train):
    result = train("CartPole-v1", preset="classic", steps=4000)
    assert (result.env_steps, result.updates, result.dropped_steps) == (4000, 50, 0)
    assert max(abs(row["kl_divergence"]) for row in result.history if row["updates"]) < 1e-6


@pytest.mark.parametrize("simulators", [1, 3])
def test_sac_ties_its_updates_to_the_steps_whatever_the_fleet(train, simulators):
    result = train(
        "Pendulum-v1", sac=SMALL_SAC | {"updates_per_step": 0.25}, steps=1000, simulators=simulators
    )
    assert result.env_steps >= 1000
    assert result.updates == (result.env_steps - 200) // 4


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"steps": 5000}),
        ("CartPole-v1", {"steps": 3000, "window": {"mode": "episodes"}}),
        ("Pendulum-v1", {"steps": 420, "sac": SMALL_SAC}),
        (f"{ENVS}:DrawsGlobally", {"steps": 2000}),
    ],
    ids=["a2c", "episodes", "sac", "global generators"],
)
def test_without_simulators_a_seed_repeats_bit_for_bit(train, tmp_path, env, settings):
    def run(name, seed):
        result = train(env, simulators=0, run_dir=tmp_path / name, seed=seed, **settings)
        assert result.updates > 5
        return thrust_rl.load_policy(result.run_dir).snapshot.data, result.mean_return, result.env_steps

    assert run("first", 3) == run("second", 3) != run("other", 4)


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"classic", "atari"}))
def test_every_preset_trains(train, preset):
    algo = "sac" if "sac" in PRESETS[preset] else "a2c"
    steps = PRESETS[preset][algo].get("warmup_steps", 256) + 5
    assert train("Pendulum-v1", preset=preset, algo=algo, steps=steps, simulators=0).updates >= 1
