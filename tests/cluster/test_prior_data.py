"""Training that starts from a clone, from recorded or kept steps, or with relabelled goals."""

import shlex
import shutil

import numpy as np
import pytest

import thrust_rl
from support import prior
from support.commands import ANY_PORT, EXAMPLES, SUPPORT, options
from thrust_rl import UsageError
from thrust_rl_learner.data.prior import open_dataset
from thrust_rl_learner.storage.steps.kept_steps import step_files

GUESS, BITS = f"{SUPPORT}/prior.py:Guess", f"{EXAMPLES}/bit_flip.py:BitFlip"
SMALL = {
    "hidden": [32, 32],
    "batch_size": 32,
    "warmup_steps": 50,
    "value_bins": 21,
    "pretraining_updates": 100,
}
REPLAYS = {"dqn": SMALL | {"policy_tau": 0.1}, "sac": SMALL | {"policy_tau": 0.1}}
KINDS = {"dqn": False, "a2c": False, "sac": True, "ppo": True}  # whether the actions are continuous


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A folder with recordings and clones of good controllers, named by whether actions are continuous."""
    folder = tmp_path_factory.mktemp("recorded")
    for continuous, controller in ((False, prior.right), (True, prior.steer)):
        out = folder / str(continuous)
        thrust_rl.record(controller, GUESS, env_args={"continuous": continuous}, out=out, episodes=20)
        thrust_rl.imitate(out, f"{out}.policy", updates=100)
    return folder


def score(source, env=GUESS, **settings):
    return thrust_rl.evaluate(source, env, episodes=20, **settings)["mean_return"]


def episodes_of(run_dir, policy=None):
    dataset = open_dataset(str(run_dir), policy)
    return list(dataset.episodes(dataset.spaces))


@pytest.mark.parametrize("algo", ["dqn", "sac"])
def test_demonstrations_are_imitated_without_rewards_and_are_not_counted(train, recorded, algo):
    arguments = {"continuous": KINDS[algo], "pay": 0}
    thrust_rl.record(
        prior.steer if KINDS[algo] else prior.right, GUESS, env_args=arguments, out=recorded / algo
    )
    result = train(
        GUESS, env_args=arguments, algo=algo, data=recorded / algo, steps=10, simulators=0, **REPLAYS
    )
    assert (result.env_steps, result.updates) == (10, 110)
    assert score(result.run_dir, env_args={"pay": 1}) == 5


def test_training_ends_above_a_poor_controller(train, tmp_path):
    thrust_rl.record(prior.wrong, GUESS, out=tmp_path / "poor")
    dqn = REPLAYS["dqn"] | {"imitation_half_life": 20, "gamma": 0.5}
    assert (
        score(train(GUESS, algo="dqn", data=tmp_path / "poor", steps=500, simulators=0, dqn=dqn).run_dir) == 5
    )


@pytest.mark.parametrize("algo", ["dqn", "sac"])
def test_a_clone_teaches_a_replay_algorithm_whose_network_differs(train, recorded, algo):
    settings = {"env_args": {"continuous": KINDS[algo], "pay": 0}, "algo": algo, "simulators": 0, **REPLAYS}
    settings["init_from"] = recorded / f"{KINDS[algo]}.policy"
    early = train(GUESS, steps=20, **settings)
    assert (early.updates, score(early.run_dir, env_args={"pay": 1})) == (0, 5)
    result = train(GUESS, steps=60, **settings)
    assert (result.updates, score(result.run_dir, env_args={"pay": 1})) == (110, 5)
    assert thrust_rl.load_policy(result.run_dir).layers[0][0].shape == (1, 32)


@pytest.mark.parametrize("algo", ["a2c", "ppo"])
def test_a_clone_is_left_alone_until_the_new_critic_has_warmed_up(train, recorded, algo):
    clone = recorded / f"{KINDS[algo]}.policy"
    settings = {algo: {"batch_size": 64, "critic_warmup_steps": 192, "max_policy_lag": 0}, "init_from": clone}
    changed = []
    for steps in (128, 192, 256):
        result = train(
            GUESS, env_args={"continuous": KINDS[algo]}, algo=algo, steps=steps, simulators=0, **settings
        )
        ours, theirs = (thrust_rl.load_policy(each).layers[-1][0] for each in (result.run_dir, clone))
        changed.append(not np.array_equal(ours, theirs))
    assert changed == [False, False, True]


@pytest.mark.parametrize(("env", "simulators"), [(GUESS, 2), (f"{SUPPORT}/prior.py:Pair", 1)])
def test_every_step_is_kept_with_its_info_across_a_resume(train, env, simulators):
    for steps in (300, 600):
        result = train(env, steps=steps, keep_steps=True, info_keys=["score.right"], simulators=simulators)
    episodes = episodes_of(result.run_dir)
    assert sum(map(len, episodes)) == result.env_steps
    assert sum(len(each) == 5 for each in episodes) == result.episodes
    for each in episodes:
        right = (each.observations[0][:-1] > 0) == each.columns["action"]
        assert (
            each.columns["info/score.right"].tolist()
            == each.columns["reward"].tolist()
            == right.ravel().tolist()
        )


def test_kept_steps_teach_a_new_reward(train, tmp_path):
    first = train(
        GUESS, steps=300, keep_steps=True, info_keys=["score.right"], simulators=0, run_dir=tmp_path / "a"
    )
    settings = {"data": first.run_dir, "reward": prior.pays_for_mistakes, "dqn": SMALL | {"gamma": 0}}
    result = train(GUESS, algo="dqn", steps=1, simulators=0, **settings)
    assert score(result.run_dir) == 0


def test_a_run_that_kept_nothing_gives_its_replay_or_says_how_to_keep_steps(train, tmp_path):
    result = train(GUESS, algo="dqn", steps=40, simulators=0)
    assert [len(each) for each in episodes_of(result.run_dir)] == [5] * 8
    with pytest.raises(UsageError, match="--keep-steps"):
        open_dataset(train(GUESS, steps=40, simulators=0, run_dir=tmp_path / "a2c").run_dir)


def test_kept_steps_outlast_a_kill_and_a_closed_file_that_is_cut_off_is_refused(shell):
    learner = shell.serve("train", GUESS, "--keep-steps", "--run-dir", "run")
    saved = learner.until(lambda status: status["env_steps"] > 500)["env_steps"]
    learner.admin.save("a.ckpt")
    learner.command.kill()
    last = step_files(shell.cwd / "run")[-1]
    last.write_bytes(last.read_bytes() + b"\x7fhalf a record")
    assert sum(map(len, episodes_of(shell.cwd / "run"))) >= saved
    last.rename(last.with_suffix(".steps"))
    with pytest.raises(UsageError, match="is cut off"):
        open_dataset(str(shell.cwd / "run"))


def test_kept_steps_stay_within_their_size_by_losing_the_oldest(train, tmp_path):
    for steps in (15_000, 30_000):
        train("CartPole-v1", steps=steps, keep_steps=True, keep_steps_size="100kB", simulators=0)
        assert 70_000 < sum(file.stat().st_size for file in step_files(tmp_path / "run")) <= 100_000
    assert min(each.columns["policy_version"].min() for each in episodes_of(tmp_path / "run")) > 60


def test_data_that_does_not_fit_is_refused_before_training(shell, recorded):
    shutil.copytree(recorded / "False", shell.cwd / "cut")
    file = shell.cwd / "cut/data/main_data.hdf5"
    file.write_bytes(file.read_bytes()[:-5000])
    cases = {
        "there is no such file": ("--algo", "dqn", "--data", "absent"),
        "only DQN and SAC": ("--data", recorded / "False"),
        "its action space has Box": (
            "--algo",
            "dqn",
            "--data",
            recorded / "False",
            "--data",
            recorded / "True",
        ),
        "cut off": ("--algo", "dqn", "--data", "cut"),
    }
    for cause, arguments in cases.items():
        assert cause in shell("train", GUESS, *arguments, "--run-dir", "run", *ANY_PORT).error(2)
        assert not (shell.cwd / "run").exists()


def test_hindsight_solves_a_task_whose_goal_is_hardly_ever_met_by_chance(train):
    dqn = {"hidden": [128], "warmup_steps": 100, "policy_tau": 0.05, "batch_size": 64}
    result = train(
        BITS, env_args={"bits": 6}, algo="dqn", dqn=dqn, hindsight={"enabled": True}, steps=1500, simulators=0
    )
    assert result.env_steps == 1500
    assert thrust_rl.evaluate(result.run_dir, episodes=50, simulators=0)["success_rate"] >= 0.9


def test_check_suggests_a_command_with_hindsight_that_works(shell):
    _, *command = shlex.split(
        thrust_rl.check(BITS, env_args={"bits": 4}, steps=20)["advice"].partition(": ")[2]
    )
    assert "hindsight.enabled=true" in command
    assert shell(*command, "--steps", 30, *ANY_PORT, "--json").json()["reason"] == "steps"


def test_a_learner_that_cannot_build_the_environment_asks_for_compute_reward(shell, train):
    settings = ("--algo", "dqn", *options(hindsight__enabled=True), *ANY_PORT)
    assert "hindsight.reward=" in shell("learner", "elsewhere.py:Arm", *settings).error(2)
    calls = []
    hindsight = {"enabled": True, "goals": 2, "reward": lambda achieved, desired, info: calls.append(1) or 0}
    train(BITS, algo="dqn", hindsight=hindsight, steps=30, simulators=0)
    assert len(calls) == 60


@pytest.mark.parametrize(
    ("env", "algo", "cause"), [(BITS, "ppo", "--algo dqn"), (GUESS, "dqn", "achieved_goal")]
)
def test_hindsight_is_refused_where_it_cannot_work(train, env, algo, cause):
    with pytest.raises(UsageError, match=cause):
        train(env, algo=algo, hindsight={"enabled": True, "reward": lambda *given: 0}, simulators=0)
