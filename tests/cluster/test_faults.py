"""`FaultyCluster.run` audits the fate of every step, and fails if the books do not balance."""

import pytest

from support.faults import FaultyCluster


@pytest.mark.timeout(900)
def test_the_books_balance_and_the_task_is_solved_through_every_kind_of_fault(shell):
    books = FaultyCluster(shell, seed=0, delay=0).run(faults=18, long_share=0)
    assert len(books["faults"]) == 6
    assert books["generations"] == 3
    assert books["kept"] > 475 * 100, "the returns that reached the target are of steps that were kept"


def test_the_books_balance_where_the_learner_acts(shell):
    books = FaultyCluster(shell, seed=0, delay=0, inference="learner").run(faults=9, long_share=0, target=0)
    assert (len(books["faults"]), books["generations"]) == (6, 2)
