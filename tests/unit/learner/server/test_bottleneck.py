import pytest

from thrust_rl_learner.server.bottleneck import find_bottleneck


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
