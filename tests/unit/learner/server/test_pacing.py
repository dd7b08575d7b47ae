from thrust_rl_learner.algorithms.base import Flow
from thrust_rl_learner.server.fleet.credit import Ledger
from thrust_rl_learner.server.fleet.pacing import Pacing


def after_a_transfer(seconds, round_trip=0.0):
    pacing = Pacing(gets_receipts=True)
    pacing.begin_transfer(98)
    pacing.note_receipt(98 + round_trip)
    assert pacing.should_time(100)
    pacing.begin_transfer(100)
    pacing.note_receipt(100 + round_trip + seconds)
    return pacing


def test_a_fast_link_never_rests_and_is_timed_only_now_and_then():
    pacing = after_a_transfer(0.01)
    assert (pacing.has_rested(100.01), pacing.busy_share(100.01)) == (True, 0)
    assert (pacing.should_time(104), pacing.should_time(105)) == (False, True)


def test_a_slow_link_rests_four_times_as_long_as_its_transfer_took():
    pacing = after_a_transfer(10)
    assert (pacing.has_rested(149), pacing.has_rested(150), pacing.busy_share(150)) == (False, True, 0.2)
    assert after_a_transfer(1).should_time(101)


def test_a_long_round_trip_does_not_make_a_link_slow():
    assert not after_a_transfer(0.1, round_trip=1).is_slow
    assert after_a_transfer(0.5, round_trip=1).is_slow


def test_a_simulator_that_sends_no_receipts_is_never_waited_for():
    assert not Pacing(gets_receipts=False).should_time(100)


def test_a_snapshot_serves_while_its_steps_would_be_trained_on_within_the_lag_limit():
    assert [Flow.on_policy(100, 8).usable_lag(committed) for committed in (1, 100, 600)] == [6, 6, 1]
    assert Flow.on_policy(100, 0).usable_lag(1) == 0
    assert Flow.off_policy(1, 256).usable_lag(256) > 1e9


def test_credit_that_is_withdrawn_goes_to_others_until_its_simulator_is_readmitted():
    ledger = Ledger(Flow(4, 4))
    ledger.join("waiting", 4)
    ledger.join("other", 4)
    assert ledger.grant(0, 0) == [("waiting", 4)]
    ledger.withdraw("waiting", 4)
    assert ledger.grant(0, 0) == [("other", 4)]
    ledger.leave("other")
    assert ledger.grant(0, 0) == []
    ledger.readmit("waiting")
    assert ledger.grant(0, 0) == [("waiting", 4)]
