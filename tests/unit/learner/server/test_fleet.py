"""Which simulators the learner counts as present, by a clock that the test moves."""

import pytest

from thrust_rl_core.v1.learner_pb2 import KeepAliveRequest
from thrust_rl_learner.server.fleet.fleet import MAX_LISTED_AS_LOST, SILENT_SECONDS


def test_a_silent_simulator_is_named_as_lost_and_is_back_when_it_speaks(wired, caplog):
    learner = wired()
    session, fleet = learner.join(), learner.fleet
    learner.say(session, heartbeat={}).wait(SILENT_SECONDS - 0.1)
    assert (fleet.present, fleet.lost) == ([session], {})
    learner.wait(5)
    assert (fleet.present, fleet.lost) == ([], {"one": session})
    assert "lost simulator one, last heard from 15 s ago" in caplog.text
    learner.say(session, heartbeat={})
    assert (fleet.present, fleet.lost) == ([session], {})


def test_calls_of_keep_alive_cover_a_step_of_any_length(wired):
    learner = wired()
    session = learner.join()
    for _ in range(100):
        learner.fleet.keep_alive(KeepAliveRequest(simulator_id="one"))
        assert learner.wait(5).fleet.present == [session]


@pytest.mark.parametrize("says_goodbye", [True, False])
def test_only_those_that_go_without_a_goodbye_are_listed_as_lost(wired, says_goodbye):
    learner = wired()
    for number in range(MAX_LISTED_AS_LOST + 5):
        session = learner.join(f"simulator-{number}")
        if says_goodbye:
            learner.say(session, goodbye={})
        learner.fleet.leave(session, session.outbox)
    assert (len(learner.fleet.lost), learner.fleet.present) == (0 if says_goodbye else MAX_LISTED_AS_LOST, [])


def test_one_that_joins_in_a_pause_gets_credit_only_after_it(wired):
    learner = wired()
    learner.order(pause={})
    session = learner.join()
    assert not learner.wait(1).fleet.holds_credit(session)
    learner.order(resume={})
    assert learner.fleet.holds_credit(session)
