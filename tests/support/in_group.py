"""Run under torchrun, this updates each algorithm in a group and alone, and writes down what came of it."""

import sys

import numpy as np
import torch

from support.data import make_algorithm, make_fragment, make_spaces, shake, weights_of
from thrust_rl_core.errors import UsageError
from thrust_rl_learner.algorithms import sac
from thrust_rl_learner.networks import adam
from thrust_rl_learner.runtime.group import GroupBroken
from thrust_rl_learner.runtime.torch_group import TorchGroup

DESCEND = adam.descend
CASES = {
    "a2c": ("a2c", "multi", {"batch_size": 15}),
    "a2c, with no row for one learner": ("a2c", "discrete", {"batch_size": 1, "normalize_advantages": False}),
    "ppo": ("ppo", "box", {"batch_size": 15, "minibatch_size": 5, "epochs": 2}),
    "dqn": ("dqn", "multi", {"batch_size": 7, "warmup_steps": 4, "replay_size": 99}),
    "sac": ("sac", "box", {"batch_size": 7, "warmup_steps": 4, "replay_size": 99}),
    "xqc": ("xqc", "box", {"batch_size": 7, "warmup_steps": 4, "replay_size": 99}),
}


def trace(name, action, settings, group):
    """Return the gradient of every step, and the weights after every update."""
    spaces, gradients, weights = make_spaces(action), [], []

    def descend(optimisers, given, *more):
        gradients.extend(each.clone() for each in given)
        return DESCEND(optimisers, given, *more)

    adam.descend = sac.descend = descend
    algorithm = make_algorithm(name, spaces, hidden=[8, 8], group=group, fast=False, **settings)
    shake(algorithm)
    for seed in range(4):
        algorithm.receive(make_fragment(spaces, seed=seed, masked=True), "one")
        assert algorithm.update()
        weights += [weight.flatten() for weight in weights_of(algorithm).values()]
    return torch.cat(gradients).numpy(), torch.cat(weights).numpy()


if __name__ == "__main__":
    group, arrays = TorchGroup(60), {}
    for case, terms in CASES.items():
        arrays[f"{case} gradients"], arrays[f"{case} weights"] = trace(*terms, group)
        arrays[f"{case} gradients alone"], _ = trace(*terms, None)
    try:
        with group.alike():
            if group.rank == 1:
                raise UsageError("no room")
    except GroupBroken as error:
        arrays["lone failure"] = str(error)
    np.savez(f"{sys.argv[1]}-{group.rank}.npz", **arrays)
    group.close()
