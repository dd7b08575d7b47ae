import json

import pytest
import torch

from support.data import assert_same_arrays, make_algorithm, make_fragment, make_spaces, weights_of
from thrust_rl_core.errors import FormatError
from thrust_rl_learner.algorithms.base import State

SPACES = make_spaces("box")
SETTINGS = {
    "a2c": {"batch_size": 16},
    "ppo": {"batch_size": 16, "minibatch_size": 8},
    "sac": {"batch_size": 8, "warmup_steps": 14, "replay_size": 40},
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
each_algorithm = pytest.mark.parametrize("name", SETTINGS)


def build(name, **settings):
    return make_algorithm(name, SPACES, **{"hidden": [8, 8]} | SETTINGS[name] | settings)


def train(algorithm, seeds):
    for seed in seeds:
        algorithm.receive(make_fragment(SPACES, seed=seed), "one")
        while not algorithm.steps_wanted():
            assert algorithm.update()
    return algorithm


@each_algorithm
def test_a_loaded_state_continues_bit_for_bit(name):
    original, restored = train(build(name), range(3)), build(name, seed=1)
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
def test_a_published_actor_is_untouched_by_later_updates(name):
    algorithm = build(name)
    published = algorithm.actor().weights
    train(algorithm, range(2))
    assert_same_arrays(published, build(name).actor().weights)


@each_algorithm
def test_a_new_learning_rate_moves_every_group_in_proportion(name):
    start, moves = weights_of(build(name)), []
    for rate in (1e-4, 4e-4):
        one_step = {"a2c": {}, "ppo": {"epochs": 1, "minibatch_size": 16}, "sac": {"warmup_steps": 15}}[name]
        algorithm = build(name, **one_step | ({} if name == "sac" else {"scale_returns": False}))
        algorithm.learning_rate = rate
        moves.append(
            {key: (weight - start[key]).norm() for key, weight in weights_of(train(algorithm, [0])).items()}
        )
    for key in start:
        if not key.startswith("targets"):
            assert moves[1][key] / moves[0][key] == pytest.approx(4, rel=0.02), key


@needs_gpu
@each_algorithm
def test_a_gpu_computes_what_the_cpu_does_and_their_states_are_interchangeable(name):
    cpu, gpu = train(build(name), [0]), train(build(name, device="cuda"), [0])
    assert all(weight.is_cuda for weight in gpu.networks.parameters())
    torch.testing.assert_close(weights_of(gpu), weights_of(cpu), check_device=False, atol=1e-4, rtol=0)
    for source, device in ((cpu, "cuda"), (gpu, "cpu")):
        moved = build(name, device=device)
        moved.load_state(source.state())
        assert_same_arrays(moved.state().tensors, source.state().tensors)
        train(moved, [1])
