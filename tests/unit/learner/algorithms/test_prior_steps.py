import gymnasium as gym
import numpy as np
import pytest

from support.data import assert_same_arrays, make_algorithm, make_fragment, make_spaces
from thrust_rl_core.config import load_config
from thrust_rl_learner.buffers.experience import PriorEpisode
from thrust_rl_learner.buffers.hindsight import Hindsight

SMALL = {"hidden": [8, 8], "batch_size": 8, "pretraining_updates": 3, "warmup_steps": 5}


def episodes(spaces, count, length=5):
    """Make episodes whose rewards are 100 plus their number."""
    made = (
        make_fragment(spaces, [length], seed).with_rewards([100 + seed] * length) for seed in range(count)
    )
    return [PriorEpisode(each, True) for each in made]


def with_prior(name, spaces, count=4, **settings):
    algorithm = make_algorithm(name, spaces, **SMALL | settings)
    algorithm.add_prior(episodes(spaces, count), 5 * count)
    return algorithm


@pytest.mark.parametrize(("name", "action"), [("dqn", "multi"), ("xqc", "box"), ("sac", "box")])
def test_prior_steps_are_trained_on_first_and_then_fill_half_of_each_batch(name, action):
    algorithm = with_prior(name, spaces := make_spaces(action), n_steps=1)

    def prior_rows():
        sampler = algorithm.sampler
        return (sampler.columns(sampler.draw(8, algorithm.random))["rewards"] >= 100).sum()

    for _ in range(3):
        assert (algorithm.steps_wanted(), algorithm.backlog(), prior_rows()) == (0, 0, 8)
        assert algorithm.update()
    assert algorithm.steps_wanted() == 1
    algorithm.receive(make_fragment(spaces), "one")
    assert (algorithm.steps_wanted(), prior_rows()) == (0, 4)
    assert algorithm.update()


def test_a_resume_in_the_middle_of_pretraining_goes_on_exactly():
    spaces = make_spaces("discrete")
    first, second = with_prior("dqn", spaces), with_prior("dqn", spaces)
    first.update()
    second.load_state(first.state())
    for each in (first, second):
        each.update()
        each.update()
        assert each.steps_wanted() == 1
    assert_same_arrays(first.state().tensors, second.state().tensors)


def test_data_that_is_larger_than_the_replay_is_sampled_from_end_to_end(caplog):
    prior = with_prior("dqn", make_spaces("discrete"), 40, replay_size=50).experience.sources[1]
    assert set(prior.store.columns(np.arange(len(prior)))["reward"]) == set(range(100, 140, 4))
    assert "a sample of 50 of the data's 200 steps" in caplog.text


def test_each_relabelled_step_has_a_later_achieved_goal_and_that_goals_reward():
    box = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    spaces = make_spaces("discrete", gym.spaces.Dict(achieved_goal=box, desired_goal=box))
    episode = make_fragment(spaces, [4])
    episode.observations[0][:, 0] = range(5)
    hindsight = Hindsight(spaces.observation, 50, lambda achieved, desired, info: achieved - desired)
    copies = hindsight.relabel(episode, np.random.default_rng(0))
    (step, following), (goal, next_goal) = (leaf.reshape(-1, 2).T for leaf in copies.observations)
    assert set(zip(step, goal, strict=True)) == {(a, b) for a in range(4) for b in range(a + 1, 5)}
    assert (following == step + 1).all()
    assert (goal == next_goal).all()
    assert (copies.columns["reward"] == following - goal).all()
    assert (copies.columns["action"] == episode.columns["action"][step.astype(int)]).all()


def test_hindsight_changes_defaults_but_no_given_setting():
    config = load_config({"hindsight.enabled": "true", "dqn.gamma": 0.9}, environ={})
    assert (config.dqn.gamma, config.dqn.value_bins, config.sac.gamma) == (0.9, 9, 0.95)


def test_a_met_goal_ends_an_episode_until_the_environment_goes_on_from_one():
    box = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    spaces = make_spaces("discrete", gym.spaces.Dict(achieved_goal=box, desired_goal=box))
    hindsight = Hindsight(spaces.observation, 8, lambda achieved, desired, info: (achieved == desired) - 1.0)
    for rewards, ends in (([-1, -1, -1], True), ([-1, 0, -1], False), ([-1, -1, -1], False)):
        episode = make_fragment(spaces, [3]).with_rewards(rewards)
        columns = hindsight.relabel(episode, np.random.default_rng(0)).columns
        assert (columns["terminated"] == (ends & (columns["reward"] == 0))).all()
        assert set(columns["reward"]) == {0, -1}
