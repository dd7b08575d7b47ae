"""The credit and the generations of a simulator, against a scripted stream."""

from types import SimpleNamespace

from support.data import make_fragment, make_spaces
from thrust_rl_core.fragment import Chunk
from thrust_rl_core.v1.learner_pb2 import Welcome
from thrust_rl_simulator.client.deliveries import Deliveries
from thrust_rl_simulator.client.stream import Grant


class Stream:
    finished = welcome = None
    has_ended = True  # once the grants have run out

    def __init__(self, *grants):
        self.grants, self.sent = list(grants), []

    def next_grant(self, is_busy):
        if not self.grants:
            return None
        self.welcome = self.grants[0].welcome
        return self.grants.pop(0)

    def allows(self, welcome):
        return welcome is self.welcome

    def send(self, delivery):
        self.sent.append("cut short" if delivery.cut_short else delivery.credit_spent)

    def say_handed_over(self):
        self.sent.append("handed over")


def run(stream, cost, held=()):
    """Take steps of this cost until the grants end, and return their number and the generations begun."""
    begun, steps = [], 0
    source = SimpleNamespace(
        begin=lambda welcome: begun.append(welcome.generation), cut=list, release=lambda: held
    )
    deliveries = Deliveries(stream, source, delivery_interval=1000)
    while deliveries.wait_for_credit():
        deliveries.spend(cost)
        steps += 1
    return steps, begun


def test_a_step_that_costs_more_than_is_left_is_paid_from_the_next_grants():
    welcome = Welcome(generation=1)
    stream = Stream(*(Grant(steps, welcome) for steps in (4, 1, 1, 3)))
    assert run(stream, cost=3) == (3, [1])
    assert stream.sent == [4, 1, 1, 3]


def test_a_new_stream_forgives_debt_and_only_a_new_generation_begins_anew():
    stream = Stream(*(Grant(1, Welcome(generation=number)) for number in (1, 1, 2)))
    assert run(stream, cost=3) == (3, [1, 2])
    assert stream.sent == [1, 1, 1]


def test_a_hand_over_sends_what_windows_hold_and_then_says_so():
    welcome = Welcome(generation=1)
    stream = Stream(Grant(2, welcome), Grant(0, welcome))
    run(stream, cost=1, held=[Chunk(make_fragment(make_spaces()), [])])
    assert (stream.sent[0], stream.sent[-2:]) == (2, ["cut short", "handed over"])
