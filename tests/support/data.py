"""Spaces, fragments and algorithms to test with."""

from types import SimpleNamespace

import numpy as np
import torch
from gymnasium import spaces as gym_spaces

from thrust_rl_core.config import load_config
from thrust_rl_core.fragment import Fragment, Segment
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.policy_mapping import SHARED
from thrust_rl_core.spaces.from_gymnasium import encode
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1.spaces_pb2 import PolicySpaces
from thrust_rl_learner.admission.policy_specs import PolicySpecs
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.networks.state_dict import assign, copy_out

VECTOR = gym_spaces.Box(-np.inf, np.inf, (3,), np.float32)
ACTIONS = {
    "discrete": gym_spaces.Discrete(3, start=-1),
    "multi": gym_spaces.MultiDiscrete([2, 4], start=[5, 0]),
    "binary": gym_spaces.MultiBinary(2),
    "box": gym_spaces.Box(np.float32([0, -4]), np.float32([1, 4])),
}


def make_spaces(action="discrete", observation=VECTOR):
    action = ACTIONS[action] if isinstance(action, str) else action
    return Spaces(PolicySpaces(observation=encode(observation), action=encode(action)))


def make_algorithm(
    name,
    spaces,
    seed=0,
    device="cpu",
    preset=None,
    observations=None,
    group=None,
    fast=True,
    threads=1,
    memory=None,
    **settings,
):
    """Build an algorithm. `sac` stands for its classic variant here, and `xqc` for the default one."""
    if name in ("sac", "xqc"):
        name, settings = "sac", {"variant": "classic" if name == "sac" else name} | settings
    common = {
        "device": device,
        "preset": preset,
        "observations": observations,
        "fast_paths": fast,
        "threads": threads,
        "memory": memory,
    }
    config = load_config({name: settings} | common, environ={})
    return AlgorithmFactory(config, seed, group).build(name, spaces)


def random_leaf(leaf, count, random):
    if leaf.dtype.kind == "f":
        return random.normal(size=(count, *leaf.shape)).astype(leaf.dtype)
    values = random.integers(leaf.low.astype(int), leaf.high.astype(int) + 1, (count, leaf.size))
    return values.reshape(count, *leaf.shape).astype(leaf.wire_dtype)


def make_fragment(spaces, lengths=(5, 1, 6, 4), seed=0, version=0, masked=False):
    """Make random steps whose segments end, in turn, unfinished, terminated, truncated, and both."""
    random, count, action = np.random.default_rng(seed), sum(lengths), spaces.action
    if action.continuous:
        actions = action.from_unit(random.uniform(-1, 1, (count, action.size)).astype(np.float32))
    else:
        actions = action.from_unit(random.integers(action.choices, size=(count, action.size)))
    terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
    ends, turns = np.cumsum(lengths) - 1, np.arange(len(lengths)) % 4
    terminated[ends], truncated[ends] = turns % 2, turns // 2
    columns = {
        "action": actions,
        "reward": random.normal(size=count).astype(np.float32),
        "terminated": terminated,
        "truncated": truncated,
        "log_prob": random.uniform(-3, -0.5, count).astype(np.float32),
        "policy_version": np.zeros(count, np.int64) + version,
    }
    observations = [random_leaf(leaf, count + len(lengths), random) for leaf in spaces.observation.leaves]
    if masked and not action.continuous:
        columns["action_mask"] = masks = random.random((count, sum(action.choices))) < 0.5
        np.put_along_axis(masks, action.to_unit(actions) + np.cumsum([0, *action.choices[:-1]]), True, 1)
    return Fragment(
        [Segment(copy, 0, 0, length) for copy, length in enumerate(lengths)], observations, columns
    )


def specs_of(spaces):
    return PolicySpecs({"default": spaces}, SHARED)


def snapshot_of(algorithm, spaces, version=0):
    return Snapshot(version, algorithm.actor(), spaces.to_json())


def shake(algorithm, seed=0, size=0.3):
    """Move the weights away from their start, where a policy is nearly uniform and hides mistakes."""
    random, weights = np.random.default_rng(seed), algorithm.model_state.weights
    arrays = sorted(copy_out(weights).items())
    assign(weights, {name: each + size * random.standard_normal(each.shape) for name, each in arrays})


def weights_of(algorithm):
    return {
        name: torch.tensor(each) for name, each in sorted(copy_out(algorithm.model_state.weights).items())
    }


def assert_same_arrays(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in ours:
        a, b = np.asarray(ours[name]), np.asarray(theirs[name])
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes()), name


def assert_same_fragment(ours, theirs):
    assert (list(ours.segments), ours.policy_id) == (list(theirs.segments), theirs.policy_id)
    assert_same_arrays(dict(enumerate(ours.observations)), dict(enumerate(theirs.observations)))
    assert_same_arrays(ours.columns, theirs.columns)


def transitions_of(algorithm, rows=None):
    """Return these rows of an algorithm's replay, or else all, unscaled."""
    store = algorithm.experience.replay.store
    rows = np.arange(store.start, store.end) if rows is None else np.asarray(rows)
    return SimpleNamespace(**algorithm.sampler.transitions(algorithm.experience.replay, rows))
