"""How many updates a replay algorithm makes, and what compiling them changes."""

import shutil

import numpy as np
import pytest
import torch

from support.data import assert_same_arrays, make_algorithm, make_fragment, make_spaces, weights_of
from thrust_rl_core.errors import UsageError
from thrust_rl_learner.networks import twin_critics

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


def test_without_a_compiler_the_updates_go_on_as_they_were(caplog):
    plain, failing = make_dqn(), make_dqn(compile_after=2)
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}):
        for dqn in (plain, failing):
            updates_after(dqn, 15, idle=False)
    assert caplog.text.count("cannot compile the update") == 1
    assert_same_arrays(weights_of(failing), weights_of(plain))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.timeout(600)
def test_a_compiled_update_equals_the_plain_one(caplog, monkeypatch):
    monkeypatch.setattr(twin_critics, "has_bfloat16", lambda: False)
    spaces, small = (
        make_spaces("box"),
        {"hidden": [8, 8], "batch_size": 16, "warmup_steps": 8, "value_bins": 8},
    )
    plain, compiled = (make_algorithm("xqc", spaces, compile_after=after, **small) for after in (None, 2))
    for algorithm in (plain, compiled):
        for seed in range(2):  # the scales of observations and rewards change in between
            algorithm.receive(make_fragment(spaces, [6, 6], seed), "one")
            while not algorithm.steps_wanted():
                assert algorithm.update()
    assert "cannot compile" not in caplog.text
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    torch.testing.assert_close(weights_of(compiled), weights_of(plain), atol=2e-4, rtol=0)

    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    next_trial = make_algorithm("xqc", spaces, compile_after=2, tau=0.0123, lr=1e-4, gamma=0.9, **small)
    next_trial.receive(make_fragment(spaces, [6, 6], 0), "one")
    assert all(next_trial.update() for _ in range(4))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs


def test_in_bfloat16_the_critics_outputs_are_within_three_percent(monkeypatch):
    monkeypatch.setattr(twin_critics, "has_bfloat16", lambda: True)  # torch imitates it where there is none
    critics = twin_critics.TwinCritics([5, 32, 32, 9], "relu", np.random.SeedSequence(0))
    inputs = torch.from_numpy(np.random.default_rng(0).standard_normal((64, 5), np.float32))
    exact, _ = critics(inputs, slice(None))
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    rounded, statistics = critics(inputs, slice(None))
    for outputs in (rounded, critics.frozen(inputs, statistics)):
        assert 0 < (outputs - exact).norm() < 0.03 * exact.norm()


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
