"""How many updates a replay algorithm makes."""

import pytest

from support.data import make_algorithm, make_fragment, make_spaces
from thrust_rl_core.errors import UsageError

SPACES = make_spaces()


def make_dqn(**settings):
    return make_algorithm("dqn", SPACES, hidden=[8], batch_size=8, warmup_steps=10, value_bins=5, **settings)


def updates_after(dqn, steps, idle):
    """Give it steps, and count the updates that are owed, and then those that `idle` time allows."""
    dqn.receive(make_fragment(SPACES, [steps]), "one")
    owed = optional = 0
    while not dqn.steps_wanted():
        owed += bool(dqn.update())
    while idle and dqn.has_optional_update():
        optional += bool(dqn.update())
    return owed, optional


def test_auto_owes_the_fewest_updates_and_fills_idle_time_up_to_the_most():
    dqn = make_dqn(min_updates_per_step=0.5, max_updates_per_step=3)
    assert [updates_after(dqn, steps, idle=True) for steps in (8, 6, 20)] == [(0, 0), (2, 10), (10, 50)]
    assert (dqn.backlog(), dqn.steps_wanted()) == (0, 2)


def test_idle_time_makes_up_for_no_more_than_the_slack():
    dqn = make_dqn(min_updates_per_step=1, max_updates_per_step=3, slack_steps=5)
    assert (updates_after(dqn, 60, idle=False), updates_after(dqn, 1, idle=True)) == ((50, 0), (1, 10))


def test_a_number_is_kept_to_however_idle_the_learner_is():
    assert updates_after(make_dqn(updates_per_step=2), 20, idle=True) == (20, 0)


def test_after_old_steps_are_dropped_idle_time_waits_for_the_new_warm_up():
    dqn = make_dqn()
    updates_after(dqn, 30, idle=False)
    dqn.forget_steps(0)
    assert updates_after(dqn, 9, idle=True) == (0, 0)


@pytest.mark.parametrize("value", [0, "atuo"])
def test_a_wrong_ratio_is_refused_with_the_choices(value):
    with pytest.raises(
        UsageError, match=r"^dqn.updates_per_step cannot be .{1,6}: it should be auto, or a n"
    ):
        make_dqn(updates_per_step=value)
