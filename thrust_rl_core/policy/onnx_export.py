"""A policy as one ONNX model: raw observations in, greedy actions out, and any memory in and out."""

import json
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import compose, helper

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy import onnx_encoder
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.memory import GRU, History
from thrust_rl_core.policy.normalization import CLIP
from thrust_rl_core.policy.onnx_builder import Graph
from thrust_rl_core.spaces.actions import ActionSpace
from thrust_rl_core.spaces.leaves import KeyPath, Leaf
from thrust_rl_core.spaces.masks import CLOSED, KEY


def to_onnx(policy: Policy) -> bytes:
    graph, actor, action = Graph(), policy.snapshot.actor, policy.spaces.action
    leaves, network, floats = policy.spaces.observation.leaves, policy.network, np.dtype(np.float32)
    inputs = {
        leaf.path: graph.input(_name("observation", leaf), leaf.wire_dtype, leaf.shape) for leaf in leaves
    }
    mask = None if action.continuous else _mask(graph, inputs, policy)
    state = graph.input("state", floats, (network.memory_width,)) if network.memory_width else ""

    x = seen = graph("Concat", *(_features(graph, inputs[leaf.path], leaf) for leaf in leaves), axis=1)
    if network.history.steps:
        x = seen = _with_history(graph, x, state, network.history)
    if actor.scaling:
        x = graph("Div", graph("Sub", x, actor.scaling.mean), actor.scaling.std)
        x = graph("Clip", x, np.float32(-CLIP), np.float32(CLIP))
    if actor.encoder:
        x = _encoded(graph, x, policy)
    if network.gru:
        seen = _gru(graph, x, state, network.gru)
        x = graph("Concat", x, seen, axis=1)
    for index, (weight, bias) in enumerate(policy.layers):
        x = graph("Gemm", graph(actor.activation.capitalize(), x) if index else x, weight.T, bias, transB=1)
    if bins := actor.value_bins:
        histograms = graph("Softmax", graph.reshape(x, action.mask_width, bins))
        x = graph("MatMul", histograms, np.arange(bins, dtype=np.float32))

    choices = "" if action.continuous else _choices(graph, x, mask, action)
    reals = "" if action.discrete else _reals(graph, x, policy)
    _actions(graph, choices, reals, action)
    if state:
        taken = _action_features(graph, choices, reals, action)
        parts = [seen, taken] if network.gru else _next_history(graph, seen, taken, network.history)
        graph.output("next_state", graph("Concat", *parts, axis=1), floats, (network.memory_width,))

    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", graph.inputs, graph.outputs, graph.constants),
        opset_imports=graph.opsets,
        ir_version=graph.ir_version,
        functions=graph.functions,
        producer_name="thrust-rl",
    )
    properties = {"policy_version": str(policy.version), "spaces": json.dumps(policy.snapshot.spaces)}
    helper.set_model_props(model, properties)
    data: bytes = model.SerializeToString()
    return data


def _name(prefix: str, leaf: Leaf) -> str:
    return ".".join([prefix, *map(str, leaf.path)])


def _features(graph: Graph, x: str, leaf: Leaf) -> str:
    x = graph.reshape(x, leaf.size)
    return _one_hot(graph, x, leaf.low, leaf.choices.tolist()) if leaf.one_hot else graph.cast(x, np.float32)


def _one_hot(graph: Graph, x: str, low: Array, choices: Sequence[int]) -> str:
    elements = np.repeat(np.arange(len(choices)), choices)
    values = np.concatenate(list(map(np.arange, low, low + choices)))
    return graph.cast(graph("Equal", graph("Gather", x, elements, axis=1), values), np.float32)


def _encoded(graph: Graph, x: str, policy: Policy) -> str:
    """Copy the encoder's nodes in, with its weights as constants."""
    actor, prefix = policy.snapshot.actor, "encoder/"
    assert actor.encoder
    model = compose.add_prefix(onnx.load_from_string(actor.encoder), prefix, rename_functions=False)
    graph("Identity", x, name=prefix + onnx_encoder.INPUT)
    for each in model.graph.input:
        if (name := each.name.removeprefix(prefix)) != onnx_encoder.INPUT:
            graph.constant(actor.weights[name], each.name)
    graph.nodes += model.graph.node
    graph.constants += model.graph.initializer
    graph.opsets = list(model.opset_import)
    graph.ir_version = model.ir_version
    graph.functions = list(model.functions)
    return str(model.graph.output[0].name)


def _with_history(graph: Graph, current: str, state: str, history: History) -> str:
    """Do what `History.features` does."""
    repeated = graph("Tile", current, np.array([1, history.steps], np.int64))
    end = 1 + history.steps * history.observation_width
    begins = graph("Equal", graph.columns(state, 0, 1), np.float32(0))
    past = graph("Where", begins, repeated, graph.columns(state, 1, end))
    return graph("Concat", current, past, graph.columns(state, end, history.state_width), axis=1)


def _next_history(graph: Graph, wide: str, action: str, history: History) -> list[str]:
    """Return the parts of `History.next_state`."""
    observations = graph.columns(wide, 0, history.steps * history.observation_width)
    actions = graph.columns(wide, history.first_action, history.width - history.action_width)
    return [graph.ones(1), observations, action, actions]


def _gru(graph: Graph, x: str, state: str, gru: GRU) -> str:
    """Do what calling a `GRU` does."""
    input_weight, input_bias, hidden_weight, hidden_bias = gru.weights
    size, hidden = gru.size, graph.columns(state, 0, gru.size)
    inputs = graph("Concat", x, graph.columns(state, size, gru.state_width), axis=1)
    new = graph("Gemm", inputs, input_weight, input_bias, transB=1)
    old = graph("Gemm", hidden, hidden_weight, hidden_bias, transB=1)
    gates = graph("Sigmoid", graph("Add", new, old))
    reset, update = graph.columns(gates, 0, size), graph.columns(gates, size, 2 * size)
    new, old = (graph.columns(each, 2 * size, 3 * size) for each in (new, old))
    candidate = graph("Tanh", graph("Add", new, graph("Mul", reset, old)))
    return graph("Add", candidate, graph("Mul", update, graph("Sub", hidden, candidate)))


def _reals(graph: Graph, outputs: str, policy: Policy) -> str:
    """Return the real elements as float64 [batch, elements], within their bounds."""
    space = policy.spaces.action
    x = graph.columns(outputs, space.mask_width, space.width)
    if policy.snapshot.actor.distribution == "squashed_gaussian":
        x = graph("Tanh", x)
    x = graph("Add", graph("Mul", x, space.scale[space.reals]), space.center[space.reals])
    x = graph("Max", graph.cast(x, np.float64), space.low[space.reals])
    return graph("Min", x, space.high[space.reals])


def _mask(graph: Graph, inputs: dict[KeyPath, str], policy: Policy) -> str | None:
    """Return flags [batch, choices], as `flat_mask` reads them from the observation, or from an input."""
    action, observed = policy.spaces.action, policy.spaces.observation.leaves

    def given(*path: str | int) -> tuple[str, int]:
        """Return the entries of the mask under a path, and how many there are."""
        leaves = [leaf for leaf in observed if leaf.path[: 1 + len(path)] == (KEY, *path)]
        parts = [graph.cast(graph.reshape(inputs[leaf.path], leaf.size), np.float32) for leaf in leaves]
        return graph("Concat", *parts, axis=1) if parts else "", sum(leaf.size for leaf in leaves)

    if (KEY,) in inputs and (flat := given())[1] == action.mask_width:
        return flat[0]
    parts, is_observed = [], False
    for leaf in action.discrete_leaves:
        (x, size), width = given(*leaf.path), int(leaf.choices.sum())
        if leaf.kind == "MultiBinary" and size == leaf.size:
            x = graph("Not", graph("Equal", graph.reshape(x, size, 1), np.array([1, 0], np.float32)))
            x, size = graph.reshape(graph.cast(x, np.float32), width), width
        is_observed |= size == width
        parts.append(x if size == width else graph.ones(width))
    if is_observed:
        return graph("Concat", *parts, axis=1)
    return graph.input(KEY, np.dtype(bool), (action.mask_width,)) if policy.snapshot.masked else None


def _choices(graph: Graph, logits: str, mask: str | None, space: ActionSpace) -> str:
    """Return the discrete elements as int64 [batch, elements]."""
    choices = np.array(space.choices)
    # A row for each element. A short one repeats its last choice, and a tie goes to the first.
    offsets = np.minimum(np.arange(choices.max()), choices[:, None] - 1)
    indices = np.array(space.mask_starts)[:, None] + offsets
    x = graph("Gather", logits, indices, axis=1)
    if mask:
        flags = graph("Gather", graph.cast(graph.cast(mask, bool), np.float32), indices, axis=1)
        # Where no choice is open, all are.
        closed = graph("Less", flags, graph("ReduceMax", flags, np.array([2], np.int64)))
        x = graph("Where", closed, np.float32(CLOSED), x)
    return graph("Add", graph("ArgMax", x, axis=2, keepdims=0), space.low[: len(choices)].astype(np.int64))


def _actions(graph: Graph, choices: str, reals: str, space: ActionSpace) -> None:
    """Add an output for each leaf of the action."""
    for leaf, part in zip(space.leaves, space.parts, strict=True):
        source, first = (reals, space.reals.start) if leaf.kind == "Box" else (choices, 0)
        x = graph.cast(graph.columns(source, part.start - first, part.stop - first), leaf.dtype)
        graph.output(_name("action", leaf), x, leaf.dtype, leaf.shape)


def _action_features(graph: Graph, choices: str, reals: str, space: ActionSpace) -> str:
    """Do what `ActionSpace.features` does."""
    parts = []
    if choices:
        parts.append(_one_hot(graph, choices, space.low[: space.reals.start].astype(np.int64), space.choices))
    if reals:
        centred = graph("Sub", graph.cast(reals, np.float32), space.center[space.reals])
        parts.append(graph("Div", centred, space.scale[space.reals]))
    return graph("Concat", *parts, axis=1)
