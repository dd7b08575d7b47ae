"""Each algorithm, small enough to update in a moment."""

from support.data import make_algorithm, make_fragment, make_spaces

SPACES = make_spaces("box")
SETTINGS = {
    "a2c": {"batch_size": 16},
    "ppo": {"batch_size": 16, "minibatch_size": 8},
    "sac": {"batch_size": 8, "warmup_steps": 14, "replay_size": 40},
}


def build(name, **settings):
    return make_algorithm(name, SPACES, **{"hidden": [8, 8]} | SETTINGS[name] | settings)


def train(algorithm, seeds):
    for seed in seeds:
        algorithm.receive(make_fragment(SPACES, seed=seed), "one")
        while not algorithm.steps_wanted():
            assert algorithm.update()
    return algorithm
