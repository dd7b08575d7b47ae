import json

import pytest

from support.data import assert_same_arrays, weights_of
from support.small import build, train
from thrust_rl_core.errors import FormatError
from thrust_rl_learner.algorithms.base import State

each_engine = pytest.mark.parametrize("fast", [False, True])
each_algorithm = pytest.mark.parametrize("name", ["a2c", "ppo", "sac"])


@each_algorithm
@each_engine
def test_a_loaded_state_continues_bit_for_bit(name, fast):
    original, restored = train(build(name, fast=fast), range(3)), build(name, seed=1, fast=fast)
    original.learning_rate = 0.004
    state = original.state()
    train(original, range(3, 5))
    restored.load_state(State(json.loads(json.dumps(state.values)), state.tensors))
    train(restored, range(3, 5))
    assert restored.state().values == original.state().values
    assert_same_arrays(restored.state().tensors, original.state().tensors)


@each_algorithm
def test_the_state_of_other_networks_is_refused(name):
    with pytest.raises(FormatError, match="networks differ"):
        build(name).load_state(build(name, hidden=[8, 9]).state())


@each_algorithm
@each_engine
def test_a_published_actor_is_untouched_by_later_updates(name, fast):
    algorithm = build(name, fast=fast)
    published = algorithm.actor().weights
    train(algorithm, range(2))
    assert_same_arrays(published, build(name).actor().weights)


@each_algorithm
@each_engine
def test_a_new_learning_rate_moves_every_group_in_proportion(name, fast):
    start, moves = weights_of(build(name)), []
    for rate in (1e-4, 4e-4):
        one_step = {"a2c": {}, "ppo": {"epochs": 1, "minibatch_size": 16}, "sac": {"warmup_steps": 15}}[name]
        algorithm = build(name, fast=fast, **one_step | ({} if name == "sac" else {"scale_returns": False}))
        algorithm.learning_rate = rate
        moves.append(
            {key: (weight - start[key]).norm() for key, weight in weights_of(train(algorithm, [0])).items()}
        )
    for key in start:
        if not key.startswith("targets"):
            assert moves[1][key] / moves[0][key] == pytest.approx(4, rel=0.02), key
