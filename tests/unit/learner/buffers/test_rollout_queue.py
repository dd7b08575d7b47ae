"""Joining fragments into traces, and forming batches of them."""

import heapq
import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.data import assert_same_arrays, make_fragment, make_spaces
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment, Segment, concatenate
from thrust_rl_learner.algorithms.base import Flow
from thrust_rl_learner.buffers.rollout_queue import RolloutQueue
from thrust_rl_learner.server.fleet.credit import Ledger

SPACES = make_spaces()


def steps_of(copy, start, count, length=10**6, version=0, agent=""):
    """Make steps of a copy whose episodes have this length. Each observes its copy, episode and step."""
    parts = []
    for episode, run in itertools.groupby(range(start, start + count), lambda step: step // length):
        steps = np.array(list(run)) % length
        columns = {
            "action": np.zeros((len(steps), 1), np.int64),
            "reward": np.ones(len(steps), np.float32),
            "terminated": steps == length - 1,
            "truncated": np.zeros(len(steps), bool),
            "log_prob": np.zeros(len(steps), np.float32),
            "policy_version": np.full(len(steps), version),
        }
        seen = np.float32([(copy, episode, step) for step in range(steps[0], steps[-1] + 2)])
        segment = Segment(copy, episode, int(steps[0]), len(steps), agent_id=agent)
        parts.append(Fragment([segment], [seen], columns))
    return concatenate(parts)


def traces_in(batch):
    """Return the traces' lengths, and check that each is steps in a row with the next observation."""
    traces = np.split(batch.features, np.flatnonzero(batch.last)[:-1] + 1)
    for trace, end in zip(traces, batch.end_features, strict=True):
        assert (np.diff([*trace, end], axis=0) == [0, 0, 1]).all()
    return [len(trace) for trace in traces]


@pytest.mark.parametrize("fragment_steps", [1, 3, 8, 16])
def test_a_reward_reaches_as_far_however_the_steps_were_split(fragment_steps):
    queue, batches = RolloutQueue(SPACES, 64, 16, 8), []
    for start in range(0, 96, fragment_steps):
        for copy in range(16):
            queue.add(steps_of(copy, start, fragment_steps, version=len(batches)), str(copy))
        while len(queue) - queue.held >= 64:
            batches.append(traces_in(queue.take()))
            assert not queue.set_version(len(batches))
    assert batches == [[16] * 4] * 24


def test_steps_join_only_the_step_before_them_of_the_same_sender_copy_agent_and_episode():
    def joined(second, sender="one"):
        queue = RolloutQueue(SPACES, 4, 16, 8)
        queue.add(steps_of(0, 0, 2), "one")
        queue.add(second, sender)
        return not queue.take().last[1]

    assert joined(steps_of(0, 2, 2))
    assert not joined(steps_of(0, 2, 2), "two")
    assert not joined(steps_of(1, 2, 2))
    assert not joined(steps_of(0, 2, 2, agent="other"))
    assert not joined(steps_of(0, 3, 2)), "a step is missing"
    assert not joined(steps_of(0, 10**6 + 2, 2)), "the episode was abandoned"


@pytest.mark.parametrize(("start", "joined"), [(2, True), (3, False)])
def test_steps_without_numbers_join_by_their_observations(start, joined):
    queue, second = RolloutQueue(SPACES, 4, 16, 8), steps_of(0, start, 2)
    queue.add(steps_of(0, 0, 2), "one")
    queue.add(Fragment([Segment(0, 0, 0, 2)], second.observations, second.columns), "one")
    assert traces_in(queue.take()) == ([4] if joined else [2, 2])


def test_a_batch_marks_an_end_wherever_the_next_row_is_not_the_next_step():
    queue = RolloutQueue(SPACES, 9, 32, 1)
    fragment = make_fragment(SPACES, (4, 4), version=np.array([1, 0, 1, 1, 1, 1, 1, 1]))
    queue.add(fragment, "one")
    queue.add(make_fragment(SPACES, (4,), version=1), "two")
    assert queue.set_version(2) == {"one": 1}
    batch = queue.take()
    assert np.flatnonzero(batch.last).tolist() == [0, 2, 6, 8]
    np.testing.assert_array_equal(batch.end_features[:3], fragment.observations[0][[1, 4, 9]])


def test_a_single_copy_never_waits():
    queue = RolloutQueue(SPACES, 20, 16, 8)
    queue.add(steps_of(0, 0, 20), "one")
    assert (queue.held, traces_in(queue.take())) == (0, [20])


def test_the_steps_of_a_simulator_that_has_gone_are_trained_on_before_they_are_too_old():
    queue, copies = RolloutQueue(SPACES, 16, 16, 4), set()
    for copy in range(1, 4):
        queue.add(steps_of(copy, 0, 2), "gone")
    for version in range(8):
        queue.add(steps_of(0, 16 * version, 16, version=version), "here")
        copies |= set(queue.take().features[:, 0])
        assert not queue.set_version(version + 1)
    assert copies == {0, 1, 2, 3}


def test_masks_that_begin_late_leave_the_earlier_steps_open():
    queue, masked = RolloutQueue(SPACES, 48, 32, 8), make_fragment(SPACES, masked=True)
    for index, fragment in enumerate([make_fragment(SPACES), masked, make_fragment(SPACES)]):
        queue.add(fragment, str(index))
    masks = queue.take().masks
    assert masks[:16].all() and masks[32:].all()
    np.testing.assert_array_equal(masks[16:32], masked.columns["action_mask"])


def filled_queue():
    queue = RolloutQueue(SPACES, 8, 32, 2)
    queue.add(make_fragment(SPACES, version=np.repeat([3, 4], 8), masked=True), "one")
    queue.set_version(4)
    return queue


def test_saved_steps_come_back_whole_and_keep_their_age_under_a_new_version():
    saved, loaded = filled_queue(), RolloutQueue(SPACES, 8, 32, 2)
    loaded.load(saved.tensors())
    assert not loaded.set_version(100_000)
    assert_same_arrays(loaded.tensors(), saved.tensors())
    saved.close_traces()
    assert_same_arrays(loaded.take()._asdict(), saved.take()._asdict())
    assert [loaded.set_version(version).total() for version in (100_002, 100_003)] == [0, 8]


@pytest.mark.parametrize("name", ["lengths", "reward", "lag", "observation/0"])
def test_saved_steps_whose_arrays_disagree_are_refused(name):
    tensors = filled_queue().tensors()
    with pytest.raises(FormatError):
        RolloutQueue(SPACES, 8, 32, 2).load(tensors | {f"queue/{name}": tensors[f"queue/{name}"][:-1]})


class Fleet:
    """Simulators, the real ledger and the real queue, in simulated time. A delivery leaves each second."""

    def __init__(self, batch, trace_length, lag, simulators, copies, step_seconds, update_seconds, length):
        self.flow, self.queue = Flow.on_policy(batch, lag), RolloutQueue(SPACES, batch, trace_length, lag)
        self.ledger, self.copies, self.length = Ledger(self.flow), copies, length
        self.step_seconds, self.update_seconds = step_seconds, update_seconds
        self.credit, self.steps, self.versions, self.busy = Counter(), Counter(), {}, set()
        self.events, self.order = [], itertools.count()
        self.now = self.version = self.dropped = 0
        self.traces, self.trained = [], set()
        for name in map(str, range(simulators)):
            self.ledger.join(name, copies)

    def run(self, updates):
        while self.version < updates:
            self.settle()
            assert self.events, "deadlock"
            self.now, _, action, arguments = heapq.heappop(self.events)
            action(*arguments)
        assert self.copies * self.steps.total() == len(self.trained) + self.dropped + len(self.queue)
        return self

    def after(self, seconds, action, *arguments):
        heapq.heappush(self.events, (self.now + seconds, next(self.order), action, arguments))

    def settle(self):
        flow, queue = self.flow, self.queue
        held = 0 if flow.lock_step else queue.held
        for name, steps in self.ledger.grant(
            self.now, len(queue), flow.batch / self.update_seconds, held=held
        ):
            self.credit[name] += steps
            self.versions[name] = self.version
            assert (
                self.ledger.outstanding + len(queue)
                < max(flow.budget + held / 2 + 1, held + flow.batch) + self.copies
            )
        for name in (+self.credit).keys() - self.busy:
            count = min(self.credit[name] // self.copies, max(1, int(1 / self.step_seconds)))
            self.busy.add(name)
            self.after(count * self.step_seconds, self.deliver, name, count, self.versions[name])
        if len(queue) - held >= flow.batch and "learner" not in self.busy:
            self.busy.add("learner")
            self.after(self.update_seconds, self.update)

    def deliver(self, name, count, version):
        copies = range(int(name) * self.copies, (int(name) + 1) * self.copies)
        parts = [steps_of(copy, self.steps[name], count, self.length, version) for copy in copies]
        self.queue.add(concatenate(parts), name)
        self.dropped += self.queue.set_version(self.version).total()
        self.steps[name] += count
        self.credit[name] -= count * self.copies
        self.busy.remove(name)
        self.ledger.report(name, count * self.copies, self.copies / self.step_seconds, self.now)

    def update(self):
        batch = self.queue.take()
        assert len(batch.rewards) == self.flow.batch
        assert self.queue.mean_lag <= (self.flow.max_lag or 0)
        self.traces += traces_in(batch)
        self.trained |= set(map(tuple, batch.features.tolist()))
        self.version += 1
        self.dropped += self.queue.set_version(self.version).total()
        self.busy.remove("learner")


@settings(max_examples=60)
@given(
    batch=st.integers(1, 40),
    trace_length=st.integers(1, 40),
    lag=st.integers(0, 9),
    simulators=st.integers(1, 30),
    copies=st.sampled_from([1, 2, 7]),
    step_seconds=st.sampled_from([0.01, 0.25, 5.0]),
    update_seconds=st.sampled_from([0.001, 1.0, 30.0]),
    length=st.sampled_from([1, 8, 1000]),
)
def test_in_any_fleet_each_step_is_trained_on_once_dropped_or_queued_and_none_waits_for_ever(**fleet):
    assert len(Fleet(**fleet).run(updates=12).trained) == 12 * fleet["batch"]


@pytest.mark.parametrize("step_seconds", [0.25, 5.0])
@pytest.mark.parametrize(("simulators", "reach"), [(16, 32), (64, 16), (200, 5)])
def test_many_slow_simulators_stay_busy_lose_nothing_and_make_long_traces(simulators, reach, step_seconds):
    fleet = Fleet(256, 32, 8, simulators, 1, step_seconds, 0.005, 10**6).run(updates=30)
    assert fleet.dropped == 0
    assert fleet.steps.total() > 0.9 * simulators * fleet.now / step_seconds
    assert np.mean(fleet.traces) > 0.8 * reach
