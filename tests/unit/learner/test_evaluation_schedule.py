from support.data import make_algorithm, make_spaces, snapshot_of
from thrust_rl_core.config import load_config
from thrust_rl_core.v1.group_pb2 import Evaluated
from thrust_rl_learner.training.evaluation_schedule import EvaluationSchedule

SPACES = make_spaces()


def evaluated_at(steps, outcome):
    """Return those of the steps at which an evaluation begins, if a step takes 10 ms."""
    schedule = EvaluationSchedule(load_config({"evaluation.interval_steps": 1000}, environ={}), 0)
    algorithm, begun = make_algorithm("a2c", SPACES), []
    for version, step in enumerate(steps):
        snapshots = {"default": snapshot_of(algorithm, SPACES, version)}
        schedule.consider(snapshots, 0, step, step / 100, last=False)
        if schedule.job:
            begun.append(step)
            schedule.record(outcome, snapshots, step / 100)
    return begun


def test_evaluations_by_steps_come_at_each_multiple_also_after_a_resume_or_a_load():
    steps = [5500, 5900, 6100, 6900, 9500, 9999, 10_000, 2500, 2900, 3000]
    assert evaluated_at(steps, Evaluated(result={"episodes": 1})) == [6100, 9500, 10_000, 3000]


def test_after_a_failed_evaluation_the_next_waits_for_the_clock():
    assert evaluated_at(range(0, 20_000, 500), Evaluated()) == [1000, 13_000]
