import pytest

from thrust_rl_learner.server.bottleneck import Work, find_bottleneck, step_seconds


@pytest.mark.parametrize(
    ("learner_busy", "simulators_busy", "name"),
    [
        (1.0, 0.2, "learner"),
        (0.95, 1.0, "learner"),
        (0.6, 0.8, "simulators"),
        (0.1, 1.0, "simulators"),
        (0.4, 0.4, "network"),
    ],
)
def test_the_bottleneck_is_the_side_that_is_mostly_busy(learner_busy, simulators_busy, name):
    assert find_bottleneck(learner_busy, simulators_busy) == name


def test_a_slow_first_step_is_not_taken_for_a_slow_environment():
    assert step_seconds([Work(steps=8, busy_seconds=0.2)]) is None
    assert step_seconds([Work(steps=8, busy_seconds=0.5), Work(steps=2, busy_seconds=1.5)]) == 0.2
