"""The schedule of evaluations, on a clock that is passed in."""

import math

import pytest

from support.data import make_algorithm, make_spaces, snapshot_of
from thrust_rl_core.config import load_config
from thrust_rl_core.v1.group_pb2 import Evaluated
from thrust_rl_core.v1.learner_pb2 import PlayedEpisode
from thrust_rl_learner.messages.view import Totals
from thrust_rl_learner.training.evaluation_schedule import EvaluationSchedule, Standing

SPACES = make_spaces()
ALGORITHM = make_algorithm("a2c", SPACES)


def schedule_with(must_score=False, **settings):
    return EvaluationSchedule(load_config(settings, environ={}), 0, must_score)


def standing(steps, lengths=(10,), eval_steps=0, seconds=1.0):
    totals = Totals(env_steps=steps, updates=steps, eval_steps=eval_steps, seconds=seconds)
    return Standing({"default": snapshot_of(ALGORITHM, SPACES, steps)}, 0, totals, lengths)


def evaluated_at(steps, outcome):
    """Return those of the steps at which an evaluation begins, if a step takes 10 ms."""
    schedule, begun = schedule_with(evaluation={"interval_steps": 1000}), []
    for step in steps:
        schedule.consider(run := standing(step), step / 100)
        if schedule.job:
            begun.append(step)
            schedule.record(outcome, run.snapshots, step / 100)
    return begun


def test_evaluations_by_steps_come_at_each_multiple_also_after_a_resume_or_a_load():
    steps = [5500, 5900, 6100, 6900, 9500, 9999, 10_000, 2500, 2900, 3000]
    assert evaluated_at(steps, Evaluated(result={"episodes": 1})) == [6100, 9500, 10_000, 3000]


def test_after_a_failed_evaluation_the_next_waits_for_the_clock():
    assert evaluated_at(range(0, 20_000, 500), Evaluated(error="it broke")) == [1000, 13_000]


@pytest.mark.parametrize("simulators", [1, 8])
@pytest.mark.parametrize(
    ("length", "steps", "evaluations", "last_episodes"),
    [(10, 5000, 5, 10), (10, 500, 1, 5), (3000, 5000, 0, None), (3000, 70_000, 1, 2)],
)
def test_at_five_seconds_a_step_evaluations_keep_to_their_share(
    simulators, length, steps, evaluations, last_episodes
):
    schedule, spent, played = schedule_with(steps=steps), 0, []
    for step in range(50, steps + 1, 50):
        now = 5 * step / simulators
        run = standing(step, [length] * (step >= length * simulators), spent, now)
        if step < steps:
            schedule.consider(run, now)
        elif schedule.has_room_for_last(run, "steps"):
            schedule.consider_last(run, now)
        if job := schedule.job:
            played.append(len(job.request.indices))
            assert played[-1] * length <= job.request.steps <= 0.1 * step - spent
            spent += played[-1] * length
            schedule.record(Evaluated(result={"episodes": played[-1]}), run.snapshots, now)
    assert (len(played), played[-1] if played else None) == (evaluations, last_episodes)


def test_an_evaluation_has_only_the_time_that_the_run_has_left():
    schedule = schedule_with(max_time=1000)
    schedule.consider(standing(9000, seconds=900), 5000)
    assert schedule.job.deadline == 5100
    schedule.consider_last(standing(10_000, seconds=1000), 5100)
    assert schedule.job.deadline == 5200


def test_an_untrained_or_paused_policy_is_not_evaluated():
    schedule, run = schedule_with(), standing(9000)
    schedule.consider(run._replace(totals=Totals(env_steps=9000)), 100)
    schedule.consider(run, 100, is_paused=True)
    assert schedule.job is None


def test_an_episode_that_ran_out_of_steps_is_expected_to_be_longer_next_time():
    schedule = schedule_with()
    schedule.record(Evaluated(episodes=[PlayedEpisode(steps=300)]), {}, 0)
    assert schedule.episode_steps(standing(9000)) == 600


def test_steps_are_not_spread_so_thin_that_a_longer_episode_would_be_cut():
    for lengths, simulators in (([10], 10), ([5, 10], 5)):
        schedule = schedule_with()
        schedule.consider_last(standing(1000, lengths), 0)
        assert (len(schedule.job.request.indices), schedule.job.most_simulators) == (10, simulators)


def test_a_trial_of_a_study_is_scored_once_and_at_any_cost():
    schedule, run = schedule_with(must_score=True), standing(50, [100])
    schedule.consider(standing(10**6), 1000)
    assert schedule.job is None and schedule.has_room_for_last(run, "steps")
    schedule.consider_last(run, 0)
    assert (list(schedule.job.request.indices), schedule.job.deadline) == ([0], math.inf)


def test_only_the_episodes_before_the_first_that_did_not_end_are_scored():
    schedule = schedule_with()
    schedule.consider_last(standing(1000), 0)
    played = {index: PlayedEpisode(index=index, total_reward=index) for index in (0, 1, 3)}
    result = schedule.job.outcome(played | {2: PlayedEpisode(index=2, steps=10)}).result
    assert (result.episodes, result.mean_return) == (2, 0.5)
