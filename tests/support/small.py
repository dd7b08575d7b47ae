"""Each algorithm, small enough to update in a moment."""

from support.data import make_algorithm, make_fragment, make_spaces

SPACES = make_spaces("box")
SETTINGS = {
    "a2c": {"batch_size": 16},
    "ppo": {"batch_size": 16, "minibatch_size": 8},
    "sac": {"batch_size": 8, "warmup_steps": 14, "replay_size": 40},
}
TORCH_ONLY = {name: SETTINGS["sac"] | {"n_steps": 1} for name in ("xqc", "dqn")}


def spaces_for(name):
    return make_spaces("multi") if name == "dqn" else SPACES


def build(name, **settings):
    return make_algorithm(
        name, spaces_for(name), **{"hidden": [8, 8]} | (SETTINGS | TORCH_ONLY)[name] | settings
    )


def train(algorithm, seeds, spaces=SPACES):
    for seed in seeds:
        algorithm.receive(make_fragment(spaces, seed=seed), "one")
        while not algorithm.steps_wanted():
            assert algorithm.update()
    return algorithm
