"""A policy as one ONNX model: raw observations in, greedy actions out."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy import onnx_encoder
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.normalization import CLIP
from thrust_rl_core.spaces.leaves import Leaf
from thrust_rl_core.spaces.masks import CLOSED, KEY

OPSET, IR_VERSION = 18, 8


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.opsets, self.ir_version = [helper.make_opsetid("", OPSET)], IR_VERSION
        self.functions: list[onnx.FunctionProto] = []

    def input(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
        self.inputs.append(_batched(name, dtype, shape))
        return name

    def __call__(
        self, operator: str, *inputs: str | Array | np.generic, name: str = "", **attributes: Any
    ) -> str:
        """Add a node, and return the name of its output. Arrays among its inputs become constants."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def constant(self, value: Array | np.generic, name: str = "") -> str:
        name = name or f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, order="C"), name))
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: str, *shape: int, name: str = "") -> str:
        return self("Reshape", x, np.array([-1, *shape], np.int64), name=name)


def to_onnx(policy: Policy) -> bytes:
    graph, actor, action = _Graph(), policy.snapshot.actor, policy.spaces.action
    leaves = policy.spaces.observation.leaves
    inputs = {
        leaf.path: graph.input(".".join(["observation", *map(str, leaf.path)]), leaf.wire_dtype, leaf.shape)
        for leaf in leaves
    }
    x = graph("Concat", *(_features(graph, inputs[leaf.path], leaf) for leaf in leaves), axis=1)
    if actor.scaling:
        x = graph("Div", graph("Sub", x, actor.scaling.mean), actor.scaling.std)
        x = graph("Clip", x, np.float32(-CLIP), np.float32(CLIP))
    if actor.encoder:
        x = _encoded(graph, x, policy)
    for index, (weight, bias) in enumerate(policy.layers):
        x = graph("Gemm", graph(actor.activation.capitalize(), x) if index else x, weight.T, bias, transB=1)
    if bins := actor.value_bins:
        histograms = graph("Softmax", graph.reshape(x, action.mask_width, bins))
        x = graph("MatMul", histograms, np.arange(bins, dtype=np.float32))

    if action.continuous:
        x = _continuous(graph, x, policy)
    else:
        x = _discrete(graph, x, _mask(graph, inputs, policy), policy)
    graph.reshape(graph.cast(x, action.leaf.dtype), *action.leaf.shape, name="action")

    outputs = [_batched("action", action.leaf.dtype, action.leaf.shape)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", graph.inputs, outputs, graph.constants),
        opset_imports=graph.opsets,
        ir_version=graph.ir_version,
        functions=graph.functions,
        producer_name="thrust-rl",
    )
    properties = {"policy_version": str(policy.version), "spaces": json.dumps(policy.snapshot.spaces)}
    helper.set_model_props(model, properties)
    data: bytes = model.SerializeToString()
    return data


def _batched(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["batch", *shape])


def _features(graph: _Graph, x: str, leaf: Leaf) -> str:
    x = graph.reshape(x, leaf.size)
    if leaf.one_hot:
        elements = np.repeat(np.arange(leaf.size), leaf.choices)
        values = np.concatenate(list(map(np.arange, leaf.low, leaf.high + 1)))
        x = graph("Equal", graph("Gather", x, elements, axis=1), values)
    return graph.cast(x, np.float32)


def _encoded(graph: _Graph, x: str, policy: Policy) -> str:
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


def _continuous(graph: _Graph, outputs: str, policy: Policy) -> str:
    space = policy.spaces.action
    x = graph("Gather", outputs, np.arange(space.size), axis=1)
    if policy.snapshot.actor.distribution == "squashed_gaussian":
        x = graph("Tanh", x)
    x = graph.cast(graph("Add", graph("Mul", x, space.scale), space.center), np.float64)
    return graph("Min", graph("Max", x, space.low), space.high)


def _mask(graph: _Graph, inputs: dict[tuple[str | int, ...], str], policy: Policy) -> str | None:
    """Return flags [batch, choices], as `flat_mask` reads them from the observation, or from an input."""
    action, width = policy.spaces.action, policy.spaces.action.mask_width
    leaves = [leaf for leaf in policy.spaces.observation.leaves if leaf.path[:1] == (KEY,)]
    size = sum(leaf.size for leaf in leaves)
    by_value = action.leaf.kind == "MultiBinary" and size == action.size
    if size != width and not by_value:
        return graph.input(KEY, np.dtype(bool), (width,)) if policy.snapshot.masked else None
    parts = [graph.cast(graph.reshape(inputs[leaf.path], leaf.size), np.float32) for leaf in leaves]
    x = graph("Concat", *parts, axis=1)
    if by_value:
        x = graph("Not", graph("Equal", graph.reshape(x, size, 1), np.array([1, 0], np.float32)))
    return x


def _discrete(graph: _Graph, logits: str, mask: str | None, policy: Policy) -> str:
    space = policy.spaces.action
    choices = np.array(space.choices)
    # A row for each element. A short one repeats its last choice, and a tie goes to the first.
    offsets = np.minimum(np.arange(choices.max()), choices[:, None] - 1)
    indices = np.array(space.mask_starts)[:, None] + offsets
    x = graph("Gather", logits, indices, axis=1)
    if mask:
        flags = graph.cast(graph.cast(graph.reshape(mask, space.mask_width), bool), np.float32)
        flags = graph("Gather", flags, indices, axis=1)
        # Where no choice is open, all are.
        closed = graph("Less", flags, graph("ReduceMax", flags, np.array([2], np.int64)))
        x = graph("Where", closed, np.float32(CLOSED), x)
    return graph("Add", graph("ArgMax", x, axis=2, keepdims=0), space.leaf.low)
