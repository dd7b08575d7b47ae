"""Whatever a file or a fragment holds, its reader gives a usable result or a `FormatError`.

Checksums would stop random damage at the door, so the damage is also done before they are computed.
FUZZ_EXAMPLES sets the length of a run.
"""

import copy
import json
import os
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.data import make_fragment, make_spaces, specs_of
from thrust_rl import load_policy
from thrust_rl_core import archive, run_files
from thrust_rl_core.config import load_config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.transport.codec import decode_fragment, encode_fragment
from thrust_rl_learner.admission.validation import check_fragment
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.messages.inbox import Arrival
from thrust_rl_learner.storage.checkpoints import Checkpoint
from thrust_rl_learner.storage.run_directory import RunDirectory
from thrust_rl_learner.training.training_state import TrainingState

ODD_NUMBERS = st.sampled_from([0, -1, 1, 2**31, 2**63, 10**400, 1e308, 0.5, float("nan"), float("inf")])
ODD_VALUES = ODD_NUMBERS | st.sampled_from([None, True, "", "tanh", "sac", [], [0], [[]], {}, {"a": None}])
ARRAYS = hnp.arrays(
    st.sampled_from(["?", "u1", "i8", "f2", "f4", "f8"]), hnp.array_shapes(min_dims=0, min_side=0)
)


def spaces_of_run(run):
    return make_spaces("multi" if run.config.algo == "dqn" else "box")


def fuzz(read, *strategies):
    """Call `read` on many inputs. It must refuse some and accept others, and returns a check of those."""
    outcomes = set()

    @settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 250)))
    @given(st.tuples(*strategies))
    def attempt(arguments):
        try:
            use = read(*arguments)
        except FormatError:
            outcomes.add("refused")
        else:
            outcomes.add("accepted")
            use()

    attempt()
    assert outcomes == {"accepted", "refused"}


def places(value):
    """Yield every (container, key) in a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def damaged_array(data, array):
    filled = st.sampled_from([np.nan, np.inf, -1, 0]).map(
        lambda value: np.full(array.shape, value).astype(array.dtype)
    )
    reshaped = st.sampled_from(
        [array.ravel()[:-1], array[None], array.T, array.astype("f8"), array.astype("u1")]
    )
    return data.draw(ARRAYS | filled | reshaped)


def damage(data, header, tensors):
    header, tensors = copy.deepcopy(header), dict(tensors)
    if data.draw(st.booleans()):
        spots = list(places(header))
        container, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        replacement = data.draw(ODD_VALUES)
    else:
        container, key = tensors, data.draw(st.sampled_from(sorted(tensors)))
        replacement = damaged_array(data, tensors[key])
    if data.draw(st.integers(0, 4)):
        container[key] = replacement
    else:
        del container[key]
    return header, tensors


@pytest.fixture(scope="module", params=["a2c", "ppo", "sac", "sac classic", "dqn"])
def trained(request, tmp_path_factory):
    """A run directory, its factory, and the path of a checkpoint of it."""
    small = {"hidden": [4, 4], "batch_size": 8}
    algo, _, variant = request.param.partition(" ")
    flags = {
        "algo": algo,
        "seed": 0,
        "fast_paths": algo in ("a2c", "ppo"),  # a recording is not worth its cost for one update
        "a2c": small,
        "ppo": small | {"epochs": 1},
        "sac": small | {"warmup_steps": 8, "replay_size": 20, "value_bins": 5, "variant": variant or "xqc"},
        "dqn": small | {"warmup_steps": 8, "replay_size": 20, "value_bins": 5},
    }
    run = RunDirectory(
        load_config(flags | {"run_dir": tmp_path_factory.mktemp("run"), "device": "cpu"}, environ={})
    )
    factory = AlgorithmFactory(run.config, 0)
    training = TrainingState(run, factory, 1, specs_of(spaces_of_run(run)), EnvironmentSpec("Task-v0"))
    training.receive(Arrival("one", 1, make_fragment(spaces_of_run(run)), []))
    training.update()
    training.checkpoint().write(run.path / "whole")
    yield run, factory, run.path / "whole"
    run.close()


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::FutureWarning", "ignore:this policy was")
def test_a_snapshot_is_refused_or_can_act(trained):
    whole = archive.unpack(run_files.read_snapshots(trained[2])["default"].data, "snapshot")

    def read(data):
        snapshot = Snapshot.parse(archive.pack("snapshot", *damage(data, *whole)))
        policy, environment = Policy(snapshot, seed=0), snapshot.environment_spec

        def act():
            assert isinstance(environment.name, str)
            observation = np.zeros(policy.spaces.observation.leaves[0].shape)
            assert np.isfinite(policy.act(observation, stochastic=True)).all()

        return act

    fuzz(read, st.data())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_checkpoint_is_refused_or_can_train(trained):
    run, factory, path = trained
    header, tensors = archive.read(path, "checkpoint")

    def read(data):
        archive.write(run.path / "damaged", "checkpoint", *damage(data, header | {"config": {}}, tensors))
        return partial(train, TrainingState.restore(run, factory, 1, Checkpoint.read(run.path / "damaged")))

    def train(state):
        state.receive(
            Arrival(
                "one", 1, make_fragment(spaces_of_run(run), version=state.snapshots["default"].version), []
            )
        )
        state.update()
        view = state.view()
        (policy,) = view.policies.values()
        figures = vars(view.totals) | {"rate": view.learning_rate, "reward": view.reward_per_step}
        json.dumps(figures, allow_nan=False)
        assert policy.stats() is None or policy.stats().step == policy.updates
        assert all(np.isfinite(weight).all() for weight in policy.snapshot.actor.weights.values())

    fuzz(read, st.data())


@pytest.mark.parametrize(
    "contents",
    [lambda path: Checkpoint.read(path).pack(), lambda path: load_policy(path).snapshot.data],
    ids=["checkpoint", "policy"],
)
def test_a_file_with_other_bytes_is_refused_or_unchanged(trained, contents):
    run, _, path = trained
    whole, expected = path.read_bytes(), contents(path)

    def read(place, inserted, removed):
        (run.path / "damaged").write_bytes(whole[:place] + inserted + whole[place + removed :])
        return partial(np.testing.assert_equal, contents(run.path / "damaged"), expected)

    fuzz(read, st.integers(0, len(whole)), st.binary(max_size=12), st.integers(0, 12))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fragment_is_refused_or_can_be_trained_on(trained):
    run, factory, _ = trained
    whole = make_fragment(spaces_of_run(run))

    def read(data):
        arrays, segments = whole.columns | {"observation": whole.observations[0]}, list(whole.segments)
        name = data.draw(st.sampled_from([*arrays, "value", "mask", "action_mask"]))
        arrays[name] = damaged_array(data, arrays.get(name, arrays["reward"]))
        if data.draw(st.booleans()):
            field = data.draw(st.sampled_from(["length", "overlap"]))
            segments[0] = segments[0]._replace(**{field: data.draw(st.integers(0, 7) | st.just(2**32 - 1))})
        fragment = decode_fragment(encode_fragment(Fragment(segments, [arrays.pop("observation")], arrays)))
        check_fragment(fragment, specs_of(spaces_of_run(run)), {"default": range(1)})
        return partial(train, fragment)

    def train(fragment):
        algorithm = factory.build(run.config.algo, spaces_of_run(run))
        algorithm.receive(fragment.without_overlap(), "one")
        algorithm.update()
        assert all(np.isfinite(weight).all() for weight in algorithm.actor().weights.values())

    fuzz(read, st.data())
