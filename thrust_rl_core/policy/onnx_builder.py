"""The building of an ONNX graph whose inputs and outputs are batches."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from thrust_rl_core.arrays import Array

OPSET, IR_VERSION = 18, 8


class Graph:
    """Nodes and constants so far. Each method that adds a node returns the name of its output."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.opsets, self.ir_version = [helper.make_opsetid("", OPSET)], IR_VERSION
        self.functions: list[onnx.FunctionProto] = []

    def input(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
        self.inputs.append(_batched(name, dtype, shape))
        return name

    def output(self, name: str, x: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.outputs.append(_batched(self.reshape(x, *shape, name=name), dtype, shape))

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

    def columns(self, x: str, start: int, stop: int) -> str:
        return self("Slice", x, *np.array([[start], [stop], [1]], np.int64))

    def ones(self, width: int) -> str:
        """Return float32 ones, [batch, width]."""
        shape = self("Concat", self("Shape", self.inputs[0].name, end=1), np.array([width], np.int64), axis=0)
        return self("Expand", np.float32(1), shape)


def _batched(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["batch", *shape])
