"""`best.policy` goes by greedy evidence alone."""

import pytest

from support.data import make_algorithm, make_spaces, snapshot_of
from thrust_rl_core import run_files
from thrust_rl_core.config import load_config
from thrust_rl_core.run_files import RunRecord
from thrust_rl_core.v1.group_pb2 import Evaluated
from thrust_rl_learner.messages.view import PolicyView, Totals, View
from thrust_rl_learner.storage.best_policy import BestPolicy
from thrust_rl_learner.storage.run import Run

SPACES = make_spaces()
ALGORITHM = make_algorithm("a2c", SPACES)


@pytest.fixture
def best_after(tmp_path):
    def best_after(*events):
        """Each event is a version and its steps, with a training mean or a list of greedy returns."""
        best = BestPolicy(Run(tmp_path, load_config({}, environ={}), RunRecord("run", 0)))
        for version, score in events:
            snapshot, is_greedy = snapshot_of(ALGORITHM, SPACES, version), isinstance(score, list)
            policy = PolicyView("a2c", snapshot, (), None, 0.1, version, version, None, False, None)
            view = View(
                Totals(version, mean_return=None if is_greedy else score), policies={"default": policy}
            )
            best.consider(view)
            if is_greedy:
                result = {
                    "mean_return": sum(score) / len(score),
                    "episodes": len(score),
                    "env_steps": version,
                }
                outcome = Evaluated(result=result, episodes=[{"total_reward": each} for each in score])
                best.consider_evaluated([snapshot], outcome)
        best.consider_last(view)
        best.write()
        return run_files.read_snapshots(tmp_path / run_files.BEST)["default"].version

    return best_after


def test_without_an_evaluation_the_last_policy_is_the_best(best_after):
    assert best_after((1, 100.0), (2, -5.0), (3, -50.0)) == 3


def test_a_return_of_training_does_not_beat_an_evaluation(best_after):
    assert best_after((10, [1, 1]), (15, 100.0)) == 10


def test_evaluations_are_compared_on_the_seeds_that_both_played_and_a_tie_goes_to_the_later(best_after):
    assert best_after((10, [0, 10]), (11, [1])) == 11
    assert best_after((10, [10, 0]), (11, [9])) == 10
    assert best_after((10, [3, 5]), (11, [5, 3])) == 11


def test_an_early_score_gives_way_to_long_training_unless_scores_have_fallen_since(best_after):
    assert best_after((10, [1]), (20, 0.0)) == 20
    assert best_after((10, [1]), (11, [0]), (99, 0.0)) == 10
