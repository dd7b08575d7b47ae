import numpy as np
import pytest

from support.data import make_fragment, make_spaces
from thrust_rl import UsageError
from thrust_rl_core.config import load_config
from thrust_rl_core.config.search import Range
from thrust_rl_core.fragment import Fragment, Segment
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.population.population import Population
from thrust_rl_learner.population.turn import Score, Turn
from thrust_rl_learner.population.variation import first_settings, perturbed

SPACES = make_spaces("multi")
SMALL = {"dqn": {"hidden": [8], "batch_size": 8, "warmup_steps": 5}, "a2c": {"batch_size": 5}}


def population(algo="dqn", search="lr=1e-4..1e-2:log"):
    config = load_config(
        SMALL | {"population": 3, "search": search, "seed": 0, "turn_steps": 5, "device": "cpu"}
    )
    factory = AlgorithmFactory(config, 0)

    def build(index, config, sibling):
        return factory.build(algo, SPACES, index=index, config=config, sibling=sibling)

    return Population(build, config, algo, None)


def steps(reward, version=0, copy=0, first=0, ends=True, episode=0):
    """Return five steps of one episode."""
    made = make_fragment(SPACES, lengths=[5], seed=episode)
    columns = {"reward": np.full(5, reward, np.float32), "policy_version": np.full(5, version)}
    columns |= {"terminated": (np.arange(5) == 4) & ends, "truncated": np.zeros(5, bool)}
    return Fragment([Segment(copy, episode, first, 5)], made.observations, made.columns | columns)


def play(members, rewards, version=0):
    """Give each reward to a turn of one episode, and run the updates, as the training thread would."""
    for reward in rewards:
        members.receive(steps(reward, version, episode=version), "one")
        while not members.steps_wanted():
            assert members.update()
        members.drop_stale(version := version + 1)
    return members


def weights(state, index):
    prefix = f"member-{index}/weights/"
    return np.concatenate([each.ravel() for name, each in state.tensors.items() if name.startswith(prefix)])


def test_a_turn_waits_for_the_episodes_that_began_in_it_and_counts_no_others():
    turn = Turn(first_version=3, steps=10)
    turn.observe(steps(100, version=2, copy=0, ends=False), "one")
    turn.observe(steps(1, version=3, copy=1, ends=False), "one")
    turn.observe(steps(2, version=3, copy=2), "one")
    turn.observe(steps(0, version=3, copy=0, first=5), "one")
    turn.observe(steps(0, version=3, copy=2), "one")
    assert turn.score() is None
    turn.observe(steps(3, version=4, copy=1, first=5), "one")
    assert turn.score() == Score(15, 30 / 25)


def test_a_turn_in_an_endless_episode_is_scored_by_its_reward_per_step():
    turn = Turn(0, steps=1)
    for first in (5, 10):
        assert turn.score() is None
        turn.observe(steps(2, first=first, ends=False), "one")
    assert turn.score() == Score(None, 2)


def test_members_start_spread_over_a_range_and_a_copy_moves_numbers_alone():
    config, random = load_config(), np.random.default_rng(0)
    ranges = [
        Range.parse(text, config) for text in ("lr=1e-5..1e-1:log", "ppo.epochs=1..3", "ppo.hidden=[8],[4,4]")
    ]
    settings = first_settings(ranges, 4, random)
    assert sorted(np.floor(np.log10([each["lr"] for each in settings]))) == [-5, -4, -3, -2]
    assert sorted(each["ppo.hidden"] for each in settings) == [[4, 4], [4, 4], [8], [8]]
    parent, copy = settings[0], perturbed(ranges, settings[0], random)
    assert copy["lr"] / parent["lr"] in (0.5, 2)
    assert (abs(copy["ppo.epochs"] - parent["ppo.epochs"]), copy["ppo.hidden"]) == (1, parent["ppo.hidden"])


@pytest.mark.parametrize("algo", ["dqn", "a2c"])
def test_the_weakest_becomes_a_changed_copy_of_the_strongest_which_has_the_last_policy(algo):
    members = play(population(algo), [3, 1])
    members.receive(steps(2, version=2, episode=2), "one")
    strongest, copy, other = members.status()
    assert [(each.score, each.HasField("parent")) for each in (strongest, copy, other)] == [
        (15, False),
        (15, True),
        (10, False),
    ]
    assert float(copy.settings["lr"]) / float(strongest.settings["lr"]) in (0.5, 2)
    state = members.state()
    assert np.array_equal(weights(state, 0), weights(state, 1))
    rates = [each["values"]["learning_rate"] for each in state.values["members"]]
    assert rates == [float(each.settings["lr"]) for each in (strongest, copy, other)]
    assert other.acting
    assert members.end()
    assert not members.status()[2].acting


@pytest.mark.parametrize(("algo", "trained"), [("dqn", [True] * 3), ("a2c", [False, True, False])])
def test_all_members_learn_from_one_replay_and_without_one_only_the_member_that_acts(algo, trained):
    members = population(algo)
    before, after = members.state(), play(members, [1, 2] if algo == "dqn" else [1]).state()
    assert [not np.array_equal(weights(before, each), weights(after, each)) for each in range(3)] == trained
    with_steps = {name.split("/")[0] for name in after.tensors if "/replay/" in name or "/queue/" in name}
    assert with_steps == ({"member-0"} if algo == "dqn" else set())


def test_a_restored_population_goes_on_bit_for_bit():
    original, restored = play(population(), [3, 1, 2, 5]), population()
    restored.load_state(original.state())
    restored.drop_stale(4)
    ours, theirs = (play(each, [1, 4, 2], version=4).state() for each in (original, restored))
    assert ours.values == theirs.values
    assert all(np.array_equal(weights(ours, each), weights(theirs, each)) for each in range(3))


@pytest.mark.parametrize(
    ("algo", "search"), [("dqn", "dqn.slack_steps=8,16"), ("a2c", "a2c.batch_size=8,16"), ("a2c", "seed=1,2")]
)
def test_what_members_share_cannot_be_searched(algo, search):
    with pytest.raises(UsageError, match="share"):
        population(algo, search)
