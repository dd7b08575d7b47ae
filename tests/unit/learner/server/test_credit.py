import heapq
import itertools
import random
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thrust_rl_learner.algorithms.base import Flow
from thrust_rl_learner.server.fleet.credit import Ledger

DEFAULT = Flow.on_policy(256, 8)


def ledger_of(flow=DEFAULT, **simulators):
    """Return a ledger whose simulators, each given as (copies, speed), have reported their speed."""
    ledger = Ledger(flow)
    for name, (copies, speed) in simulators.items():
        ledger.join(name, copies)
        ledger.report(name, 0, speed, 0)
    return ledger


def test_the_budget_is_three_quarters_of_the_lag_limit_and_two_batches_at_least():
    assert [Flow.on_policy(100, lag).budget for lag in (0, 1, 2, 4, 8)] == [100, 200, 200, 300, 600]
    assert (Flow.off_policy(1, 256), Flow.off_policy(0.01, 50)) == (Flow(1, 256), Flow(100, 200))


def test_a_newcomer_gets_one_step_of_all_its_copies():
    ledger = Ledger(DEFAULT)
    ledger.join("new", 7)
    assert ledger.grant(0, 0) == [("new", 7)]


def test_fast_simulators_take_turns_at_a_quarter_of_the_budget():
    ledger = ledger_of(a=(16, 1e6), b=(16, 1e6), c=(16, 1e6))
    assert ledger.grant(0, 0, learner_speed=1e5) == [("a", 384), ("b", 384), ("c", 384), ("a", 384)]
    ledger.report("a", 384, 1e6, 0)
    assert ledger.grant(0, 384, learner_speed=1e5) == []
    assert ledger.grant(0, 128, learner_speed=1e5) == [], "a grant waits until it fits"
    assert ledger.grant(0, 0, learner_speed=1e5) == [("b", 384)]


def test_a_slow_simulator_holds_a_second_of_whole_vector_steps():
    assert ledger_of(a=(3, 20), b=(4, 0.1)).grant(0, 0) == [("a", 18), ("b", 4)]


def test_slow_simulators_that_fill_most_of_the_budget_get_their_second_in_halves():
    grants = ledger_of(**{str(index): (1, 20) for index in range(64)}).grant(0, 0)
    assert [steps for _, steps in grants] == [10] * 128


def test_a_fleet_faster_than_the_budget_shares_it_by_speed():
    assert ledger_of(a=(1, 500), b=(1, 14_860)).grant(0, 0)[0] == ("a", 50)


def test_a_grant_is_cut_only_when_less_than_a_batch_is_coming():
    ledger = ledger_of(Flow(100, 200), wide=(150, 1e6))
    assert ledger.grant(0, 100) == []
    assert ledger.grant(0, 99) == [("wide", 150)]


def test_lock_step_shares_one_batch_by_copies():
    ledger = ledger_of(Flow.on_policy(80, 0), a=(12, 1e6), b=(4, 10))
    assert ledger.grant(0, 0) == [("a", 60), ("b", 20)]
    ledger.report("a", 60, 1e6, 0)
    assert ledger.grant(0, 60) == []
    ledger.report("b", 20, 10, 0)
    assert ledger.grant(0, 80) == []


def test_credit_is_revoked_after_twice_its_time_and_a_tenth_of_a_second():
    ledger = ledger_of(a=(1, 10))
    assert ledger.grant(0, 0) == [("a", 10)]
    ledger.revoke_overdue(2.09)
    assert ledger.outstanding == 10
    ledger.revoke_overdue(2.11)
    assert (ledger.outstanding, ledger.grant(3, 0)) == (0, [])
    ledger.report("a", 10, 10, 4)
    assert ledger.grant(4, 10) == [("a", 10)]


def test_a_speed_that_is_not_reported_is_estimated():
    ledger = Ledger(DEFAULT)
    ledger.join("a", 2)
    ledger.grant(5.0, 0)
    ledger.report("a", 2, 0, 5.125)
    assert ledger.grant(5.125, 0) == [("a", 16)]


def test_credit_stops_at_what_the_run_still_needs():
    assert ledger_of(a=(16, 1e6)).grant(0, 0, remaining=400) == [("a", 384), ("a", 16)]


@dataclass
class Simulated:
    copies: int
    speed: float
    fate: str  # "steady", "stalls" now and then, "freezes" for good, or "leaves"
    grants: list = field(default_factory=list)
    unreported: int = 0
    busy: bool = False


class World:
    """A fleet and a learner in simulated time, which checks the bound at every event."""

    def __init__(self, flow, fleet, learner_speed, latency, seed):
        self.flow, self.learner_speed, self.latency = flow, learner_speed, latency
        self.fleet = {str(index): Simulated(*each) for index, each in enumerate(fleet)}
        self.ledger, self.random = Ledger(flow), random.Random(seed)
        self.events, self.order = [], itertools.count()
        self.now = self.queued = self.updates = 0
        self.training = False
        for name, simulator in self.fleet.items():
            self.ledger.join(name, simulator.copies)

    def after(self, seconds, action, *arguments):
        heapq.heappush(self.events, (self.now + seconds, next(self.order), action, arguments))

    def run(self, updates):
        self.settle()
        waits = 0
        while self.updates < updates:
            if self.events:
                self.now, _, action, arguments = heapq.heappop(self.events)
                action(*arguments)
                waits = 0
            else:  # nothing is on its way, so only a revocation can help, and one for each at most
                waits += 1
                assert waits <= len(self.fleet), "deadlock"
                self.now += 1e5
            self.settle()

    def settle(self):
        ledger = self.ledger
        ledger.revoke_overdue(self.now)
        grants = ledger.grant(self.now, self.queued, self.learner_speed)
        for name, steps in grants:
            simulator = self.fleet[name]
            assert steps > 0
            assert steps % simulator.copies == 0
            simulator.unreported += steps
            assert simulator.unreported <= max(self.flow.budget, simulator.copies)
            self.after(self.latency, self.receive_grant, name, steps)
        if grants:
            widest = max(self.fleet[name].copies for name, _ in grants)
            assert ledger.outstanding + self.queued < self.flow.budget + widest, "over the budget"
        assert 0 <= ledger.outstanding <= sum(each.unreported for each in self.fleet.values())
        # Even if every revoked simulator comes back to life, the queue has a bound.
        assert self.queued <= self.flow.budget + sum(
            max(self.flow.budget, s.copies) for s in self.fleet.values()
        )
        if self.queued >= self.flow.batch and not self.training:
            self.training = True
            self.after(self.flow.batch / self.learner_speed, self.finish_update)

    def finish_update(self):
        self.queued, self.updates, self.training = self.queued - self.flow.batch, self.updates + 1, False

    def receive_grant(self, name, steps):
        self.fleet[name].grants.append(steps)
        self.step(name)

    def step(self, name):
        simulator = self.fleet[name]
        if simulator.busy or not simulator.grants:
            return
        simulator.busy, unlucky = True, self.random.random() < 0.3
        if unlucky and simulator.fate == "leaves":
            self.after(self.latency, self.ledger.leave, name)
        elif not (unlucky and simulator.fate == "freezes"):
            steps = simulator.grants.pop(0)
            stall = 30 if unlucky and simulator.fate == "stalls" else 0
            self.after(steps / simulator.speed + stall, self.send, name, steps)

    def send(self, name, steps):
        self.fleet[name].busy = False
        self.after(self.latency, self.deliver, name, steps)
        self.step(name)

    def deliver(self, name, steps):
        self.fleet[name].unreported -= steps
        self.queued += steps
        self.ledger.report(name, steps, self.fleet[name].speed, self.now)


def powers_of_ten(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


def simulators(*fates):
    return st.tuples(st.sampled_from([1, 2, 7, 16, 64, 500]), powers_of_ten(0, 6), st.sampled_from(fates))


@settings(max_examples=300)
@given(
    flow=st.builds(Flow.on_policy, st.integers(1, 300), st.integers(0, 12))
    | st.builds(Flow.off_policy, st.floats(0.02, 4), st.integers(1, 300)),
    others=st.lists(simulators("steady", "stalls", "freezes", "leaves"), max_size=24),
    survivor=simulators("steady", "stalls"),
    learner_speed=powers_of_ten(1, 6),
    latency=st.sampled_from([0, 0.0005, 0.05]),
    seed=st.integers(0, 100),
)
def test_any_fleet_stays_bounded_and_never_deadlocks(flow, others, survivor, learner_speed, latency, seed):
    world = World(flow, [*others, survivor], learner_speed, latency, seed)
    world.run(updates=25)


@pytest.mark.parametrize(
    ("method", "broken", "complaint"),
    [
        ("revoke_overdue", lambda self, now: None, "deadlock"),
        ("grant", lambda self, now, queued, speed, grant=Ledger.grant: grant(self, now, 0, speed), "budget"),
    ],
)
def test_that_simulation_catches_a_ledger_that_breaks_a_rule(monkeypatch, method, broken, complaint):
    fleet = [(16, 1e3, "freezes")] * 8 + [(16, 1e3, "steady")]
    World(Flow(16, 32), fleet, 100, 0, 0).run(updates=200)
    monkeypatch.setattr(Ledger, method, broken)
    with pytest.raises(AssertionError, match=complaint):
        World(Flow(16, 32), fleet, 100, 0, 0).run(updates=200)


def test_sixteen_fast_simulators_keep_the_learner_busy():
    world = World(DEFAULT, [(16, 2e5, "steady")] * 16, 1e5, 0.0005, 0)
    world.run(updates=500)
    assert 500 * 256 / world.now > 0.95 * 1e5


def test_two_hundred_slow_simulators_are_kept_busy():
    world = World(DEFAULT, [(1, 20, "steady")] * 200, 1e5, 0.0005, 0)
    world.run(updates=200)
    assert 200 * 256 / world.now > 0.9 * 200 * 20
