"""The phases of a run and its limits, by a clock that the test moves."""

import pytest

from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.v1.learner_pb2 import PlayedEpisode
from thrust_rl_learner.training.run_control import Phase


def test_a_constructor_may_take_longer_than_the_time_limit(wired):
    learner = wired(max_time=2, build_timeout=600)
    learner.join()
    assert learner.wait(601).step().wait(1.9).control.phase == Phase.RUNNING
    assert (learner.wait(0.2).control.phase, learner.control.reason) == (Phase.STOPPED, "time")


def test_a_time_limit_ends_a_run_that_never_gets_a_step(wired, caplog):
    learner = wired(max_time=2, build_timeout=600)
    assert not learner.wait(601).control.reason
    assert learner.wait(2).control.reason == "time"
    assert "no step has come in 603 s" in caplog.text


def test_a_pause_does_not_use_up_the_time_limit(wired):
    learner = wired(max_time=2)
    learner.join()
    learner.step().wait(1).order(pause={})
    assert (learner.wait(5000).control.phase, learner.view.totals.seconds) == (Phase.PAUSED, 1)
    learner.order(resume={})
    assert not learner.wait(0.9).control.reason
    assert learner.wait(0.2).control.reason == "time"


def test_steps_that_come_in_a_pause_are_trained_on_after_it(wired):
    learner = wired()
    learner.join()
    learner.order(pause={})
    assert learner.step(32).view.totals.updates == 0
    learner.order(resume={})
    assert learner.view.totals.updates == 2


def test_asking_for_the_steps_that_are_wanted_changes_no_phase(wired):
    learner = wired(steps=8)
    learner.join()
    learner.control.state.counters.count(8, (), learner.now)
    assert (learner.control.steps_wanted(), learner.control.phase) == (16, Phase.RUNNING)
    learner.control.advance()
    assert (learner.control.steps_wanted(), learner.control.phase) == (None, Phase.HANDING_OVER)


def test_a_limit_on_steps_ends_the_run_only_once_they_are_trained_on(wired):
    learner = wired(steps=48)
    learner.join()
    totals = learner.step(48).wait().view.totals
    assert (totals.updates, learner.control.reason, learner.control.phase) == (3, "steps", Phase.STOPPED)


def test_a_simulator_that_does_not_hand_over_is_waited_for_only_so_long(wired, caplog):
    learner = wired()
    learner.join(can_hand_over=True)
    learner.order(shutdown={})
    assert learner.wait(4.9).control.phase == Phase.HANDING_OVER
    assert learner.wait(0.2).control.phase == Phase.STOPPED
    assert "did not hand over" in caplog.text


def test_set_env_has_a_job_of_its_own_and_takes_effect_only_if_that_works(wired):
    learner = wired()
    learner.join(plays_episodes=True, accepts_changes=True)

    def tried(error):
        answer = learner.step().order(set_environment={"arguments_json": '{"level": 2}'}).trial
        job = learner.view.job
        assert job.is_trial and learner.control.evaluations.job is None
        learner.inbox.note_evaluated(job.outcome({0: PlayedEpisode(total_reward=1)}, error))
        assert learner.wait().view.job is None
        return answer.exception(0)

    assert isinstance(tried("no such level"), UsageError)
    assert learner.view.env_changes == {}
    assert tried("") is None
    assert (learner.view.env_changes, learner.view.evaluation) == ({"level": 2}, None)


def test_a_stop_answers_a_set_env_that_is_still_being_tried(wired):
    learner = wired()
    learner.join(plays_episodes=True, accepts_changes=True)
    answer = learner.step().order(set_environment={"arguments_json": '{"level": 2}'}).trial
    learner.order(shutdown={})
    with pytest.raises(ThrustError, match="stopping"):
        answer.result(0)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (
            {"sac.lr": 0.1, "dqn.tau": 0.5, "a2c.gamma": 0.5},
            ["this run's algorithm ignores sac.lr, dqn.tau."],
        ),
        ({"preset": "classic"}, []),
    ],
)
def test_the_settings_of_another_algorithm_are_named_unless_a_preset_gave_them(
    wired, caplog, settings, named
):
    wired(**settings).join()
    assert [each for each in caplog.messages if "ignores" in each] == named
