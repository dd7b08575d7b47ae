"""A user's algorithm, hook and loop, and the examples."""

import importlib
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from threadpoolctl import threadpool_info

import thrust_rl
from support.commands import ENVS, EXAMPLES, SUPPORT
from support.extensions import KeepsOddEpisodes
from thrust_rl import ThrustError, UsageError
from thrust_rl.algorithms import PPO, SAC

LISTENER = f"{SUPPORT}/extensions.py:Listener"


def heard(run_dir):
    return [json.loads(line) for line in Path(run_dir, "heard").read_text().splitlines()]


@pytest.mark.parametrize("simulators", [0, 1])
def test_a_users_algorithm_receives_local_and_remote_windows_through_one_method(train, simulators):
    window = {"mode": "episodes", "length": 20, "interval": 10}
    result = train(
        f"{ENVS}:Counter",
        env_args={"length": 105},
        algo=LISTENER,
        window=window,
        simulators=simulators,
        steps=105,
        a2c={"batch_size": 35},
    )
    senders, windows = zip(*heard(result.run_dir), strict=True)
    assert [first + length for ((_, first, length, _),) in windows[:10]] == [*range(20, 101, 10), 105]
    assert (set(senders) == {"local"}) == (simulators == 0)
    assert result.env_steps == sum(length - overlap for ((_, _, length, overlap),) in windows)
    assert (result.updates, result.mean_return) == (result.env_steps // 35, 105)


def test_a_failure_of_a_users_algorithm_shows_its_traceback_and_saves_nothing_unsound(train, tmp_path):
    settings = {"algo": LISTENER, "simulators": 0}
    with pytest.raises(ThrustError, match="the gear slipped") as caught:
        train("CartPole-v1", algo_args={"fail": "raises"}, **settings)
    assert "extensions.py" in caught.value.trace
    with pytest.raises(ThrustError, match="not finite"):
        train("CartPole-v1", algo_args={"fail": "nan"}, allow_changes=True, **settings)
    assert thrust_rl.load_policy(tmp_path / "run").version == 0


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"algo": "builtins:dict"}, "subclass of thrust_rl.algorithms.Algorithm"),
        ({"algo": "thrust_rl.algorithms:Algorithm"}, "lacks actor, backlog"),
        ({"algo": LISTENER, "algo_args": {"colour": 1}}, "colour.*algo_args"),
        ({"algo_args": {"gamma": 0.5}}, "algorithm of your own"),
        ({"hook": "builtins:dict"}, "subclass of thrust_rl.Hook"),
    ],
)
def test_a_wrong_algorithm_or_hook_is_explained(train, settings, reason):
    with pytest.raises(UsageError, match=reason):
        train("CartPole-v1", simulators=0, steps=1, **settings)


def test_a_hook_keeps_fragments_back_where_user_code_reads_them(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    window = {"mode": "episodes", "length": 5}
    result = train(
        f"{ENVS}:Counter",
        algo=LISTENER,
        hook=f"{SUPPORT}/extensions.py:KeepsOddEpisodes",
        window=window,
        steps=50,
    )
    sent = [episode for _, ((episode, *_),) in heard(result.run_dir)]
    assert (sent, result.episodes) == (list(range(0, 2 * len(sent), 2)), len(sent))
    assert json.loads((tmp_path / "kept").read_text())[:9] == list(range(1, 19, 2))


def test_the_example_algorithm_is_short_learns_and_resumes(train):
    file = EXAMPLES / "cross_entropy.py"
    assert len(file.read_text().splitlines()) < 100
    settings = {"algo": f"{file}:CrossEntropy", "window": {"mode": "episodes"}, "envs": 4, "steps": 200_000}
    first = train("CartPole-v1", target_return=60, **settings)
    second = train("CartPole-v1", target_return=100, **settings)
    assert (first.reason, second.reason) == ("target", "target")
    assert thrust_rl.evaluate(second.run_dir, simulators=0)["mean_return"] > 50


def test_the_example_recorder_writes_every_episode_whole_through_a_resume(train):
    settings = {
        "algo": f"{EXAMPLES}/episode_recorder.py:Recorder",
        "window": {"mode": "episodes"},
        "simulators": 2,
    }
    first = train(f"{ENVS}:Counter", steps=50, **settings)
    result = train(f"{ENVS}:Counter", steps=first.env_steps + 50, **settings)
    files = list(Path(result.run_dir, "episodes").iterdir())
    assert len(files) == result.episodes >= 20
    assert all(np.load(file)["observation_0"][:, 0].tolist() == list(range(6)) for file in files)


def test_the_example_loop_trains_a_game_that_calls_the_agent(shell):
    learner = shell.serve(
        "learner", "--target-return", 0.9, "--set", "a2c.batch_size=64", "--lr", 3e-3, "--set", "linger=0"
    )
    shell(learner.address, program=[EXAMPLES / "own_loop.py"]).wait()
    assert learner.command.json()["reason"] == "target"


def test_a_users_loop_ends_and_abandons_episodes_and_outlives_a_load(shell):
    learner = shell.serve(
        "learner",
        "--algo",
        LISTENER,
        "--set",
        "window.mode=episodes",
        "--set",
        "window.length=99",
        "--run-dir",
        "run",
    )

    def play(simulator, steps):
        simulator.start_episode()
        for step in range(steps):
            assert simulator.act([step], action_mask=[0, 1, 0]) == 1
            simulator.record(1)
            simulator.record(1, {"is_success": True})

    hook, games_generator = KeepsOddEpisodes(shell.cwd / "kept"), random.getstate()
    with thrust_rl.Simulator(
        spaces.Box(0, 99, (1,)), spaces.Discrete(3), learner=learner.address, hook=hook
    ) as simulator:
        assert random.getstate() == games_generator
        with pytest.raises(UsageError, match="Call start_episode first"):
            simulator.act([0])
        for steps, end in [
            (3, simulator.end_episode),
            (4, simulator.end_episode),
            (5, simulator.abandon_episode),
            (6, simulator.end_episode),
        ]:
            play(simulator, steps)
            end()
        play(simulator, 7)
        with pytest.raises(UsageError, match="needs its last observation"):
            simulator.end_episode(truncated=True)
        simulator.end_episode([7], truncated=True)
        learner.until(lambda status: status["episodes"] == 2)

        learner.admin.save("kept")
        learner.admin.load("kept")
        while learner.admin.status()["episodes"] < 4:
            play(simulator, 2)
            simulator.end_episode()
    windows = [segments for _, segments in heard(shell.cwd / "run")]
    assert windows[:2] == [[[0, 0, 3, 0]], [[4, 0, 7, 0]]]
    assert all(segments[0][1:] == [0, 2, 0] for segments in windows[2:])
    assert json.loads((shell.cwd / "kept").read_text())[:2] == [1, 3]
    assert learner.admin.status()["info"]["final/is_success"] == 1


def test_the_example_replay_algorithm_is_short_learns_resumes_and_names_its_spaces(train, tmp_path):
    file = EXAMPLES / "soft_q.py"
    assert len(file.read_text().splitlines()) < 100
    small = {"warmup_steps": 50, "batch_size": 32, "temperature": 0.05}
    settings = {"env_args": {"kind": "discrete"}, "algo": f"{file}:SoftQ", "algo_args": small}
    first = train(f"{ENVS}:Match", steps=100, **settings)
    second = train(f"{ENVS}:Match", steps=5000, target_return=0.9, **settings)
    assert (first.updates, second.reason) == (50, "target")
    assert thrust_rl.evaluate(second.run_dir, simulators=0)["mean_return"] == 1
    with pytest.raises(UsageError, match=r"needs Discrete actions, .* Use --algo sac or a2c or ppo"):
        train("Pendulum-v1", algo=f"{file}:SoftQ", run_dir=tmp_path / "other")


@pytest.mark.parametrize(("limit", "earned"), [(2, 1), (-1, 0)])
def test_the_example_with_a_second_critic_is_short_and_avoids_a_cost_over_its_limit(train, limit, earned):
    file = EXAMPLES / "cost_critic.py"
    assert len(file.read_text().splitlines()) < 100
    arguments = {"warmup_steps": 100, "batch_size": 32, "lr": 0.003, "limit": limit}
    settings = {"env_args": {"kind": "discrete"}, "algo": f"{file}:CostCritic", "algo_args": arguments}
    train(f"{ENVS}:CostlyMatch", steps=200, simulators=1, **settings)
    result = train(f"{ENVS}:CostlyMatch", steps=1000, simulators=0, **settings)
    assert thrust_rl.evaluate(result.run_dir, simulators=0)["mean_return"] == earned


def test_a_subclass_of_ppo_gets_its_copies_and_a_new_rate_on_resuming(train):
    class Mine(PPO):
        pass

    def copies(running):
        seen.update(each["copies"] for each in running.status["simulators"])
        if seen:
            running.stop()

    seen = set()
    first = train("CartPole-v1", algo=Mine, ppo={"total_envs": 6}, simulators=2, callback=copies)
    assert (seen, first.history[-1]["learning_rate"]) == ({3}, 5e-4)
    steps = first.env_steps + 1
    second = train("CartPole-v1", algo=Mine, ppo={"lr": 0.002}, steps=steps, allow_changes=True)
    assert second.history[-1]["learning_rate"] == 0.002


def test_a_subclass_of_sac_is_refused_discrete_actions(train):
    class Mine(SAC):
        pass

    with pytest.raises(UsageError, match="SAC needs bounded continuous actions"):
        train("CartPole-v1", algo=Mine, simulators=0)


def test_training_and_checking_leave_the_callers_process_as_it_was(train):
    def process_state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        pools = {each["filepath"]: each["num_threads"] for each in threadpool_info()}
        return generators, pools, torch.get_num_threads(), torch.backends.cudnn.enabled

    class Recurrent(torch.nn.Module):
        def __init__(self, space):
            super().__init__()
            self.unused = torch.nn.GRU(1, 1)

        def forward(self, observation):
            return observation

    importlib.import_module("thrust_rl.api.train")  # The first import of Rich draws a random number.
    before = process_state()
    settings = {"threads": torch.get_num_threads() + 1, "observations": {"encoder": Recurrent}}
    assert train("CartPole-v1", simulators=0, steps=300, **settings).updates
    assert thrust_rl.check("CartPole-v1", steps=20, **settings)["learner_steps_per_second"]
    after = process_state()
    assert (after[0], after[2:]) == (before[0], before[2:])
    assert after[1].items() >= before[1].items()
