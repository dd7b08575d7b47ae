"""Runs recorded calls of torch's kernels in ONNX Runtime, on the memory of their own tensors."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import helper
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from thrust_rl_core.arrays import Array
from thrust_rl_core.policy.onnx_builder import Graph

_DTYPES = {torch.float32: np.float32, torch.int64: np.int64, torch.bool: np.bool_}
_OF_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format"}  # keywords that it shows too


class Call(NamedTuple):
    """A call of one of torch's kernels. Its tensors stay alive, so each has memory of its own."""

    operator: OpOverload
    args: Sequence[Any]
    kwargs: dict[str, Any]
    outputs: list[Tensor]

    @property
    def name(self) -> str:
        return str(self.operator.overloadpacket.__name__)

    @property
    def inputs(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))


def tensors_in(nested: object) -> list[Tensor]:
    return [each for each in tree_leaves(nested) if isinstance(each, Tensor)]


def storage_of(tensor: Tensor) -> int:
    """Return what a tensor has in common with all its views."""
    return tensor.untyped_storage().data_ptr()


def has_translation(call: Call) -> bool:
    if call.name == "index_add" and (call.args[1] or torch.get_num_threads() > 1):
        return False  # threads would race for a row that is named twice
    is_plain = all(each.dtype in _DTYPES and each.numel() for each in (*call.inputs, *call.outputs))
    return is_plain and call.kwargs.keys() <= _OF_THE_RESULT and (call.name in _ELEMENTWISE | _OTHERS)


def in_onnx(calls: Sequence[Call], wanted: Sequence[Tensor]) -> Callable[[], object]:
    """Return a function that makes these calls as one graph, and writes only the `wanted` results."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    graph = _Translation()
    for call in calls:
        graph.add(call)
    outputs = {graph.of(each): each for each in wanted}
    ends = [[_described(*each) for each in named.items()] for named in (graph.read, outputs)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "update", ends[0], ends[1], graph.constants),
        opset_imports=[*graph.opsets, helper.make_opsetid("com.microsoft", 1)],
        ir_version=graph.ir_version,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the next stage needs the cores
    # Its rewrites gain nothing here, and some of them are wrong for these graphs.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for bind, tensors in ((binding.bind_input, graph.read), (binding.bind_output, outputs)):
        for name, tensor in tensors.items():
            bind(name, "cpu", 0, _DTYPES[tensor.dtype], list(tensor.shape), tensor.data_ptr())
    return partial(session.run_with_iobinding, binding)


def _described(name: str, tensor: Tensor) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(_DTYPES[tensor.dtype]))
    return helper.make_tensor_value_info(name, kind, list(tensor.shape))


class _Translation(Graph):
    """An ONNX graph whose values stand for tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.read: dict[str, Tensor] = {}  # the inputs
        self._made: dict[int, tuple[str, Tensor]] = {}  # by storage
        self._views: dict[object, str] = {}

    def add(self, call: Call) -> None:
        name, dtype = call.name, call.outputs[0].dtype
        if name in _ELEMENTWISE:
            dtype = torch.result_type(*call.args) if name in _COMPARISONS else dtype
            dtypes = {{"where": 0, "masked_fill": 1}.get(name): torch.bool}
            names = (x if x is None else self.of(x, dtypes.get(i, dtype)) for i, x in enumerate(call.args))
            made = _ELEMENTWISE["bitwise_and" if (name, dtype) == ("mul", torch.bool) else name](self, *names)
        else:
            made = _OTHERS[name](self, call.outputs[0], *call.args)
        for name, tensor in zip([made] if isinstance(made, str) else made, call.outputs, strict=True):
            self._made[storage_of(tensor)] = name, tensor

    def of(self, value: Tensor | float, dtype: torch.dtype | None = None) -> str:
        if not isinstance(value, Tensor):
            return self.constant(np.array(value, _DTYPES[dtype or torch.float32]))
        key = (value.data_ptr(), value.shape, value.stride())
        name = self._views[key] = self._views.get(key) or self._view(value)
        return name if dtype in (None, value.dtype) else self.cast(name, _DTYPES[dtype])

    def shaped(self, name: str, now: Sequence[int], shape: Sequence[int]) -> str:
        return name if list(now) == list(shape) else self("Reshape", name, _ints(shape))

    def _view(self, tensor: Tensor) -> str:
        """Work out from a tensor's strides how it is cut from its storage, transposed and broadcast."""
        name, base = self._made.get(storage_of(tensor), ("", None))
        if base is not None and tensor.is_contiguous() and tensor.numel() == base.numel():
            return self.shaped(name, base.shape, tensor.shape)
        own = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
        core = tensor.detach().as_strided(own, tensor.stride()).squeeze()
        order = sorted(range(core.dim()), key=lambda axis: -core.stride()[axis])
        part = core.permute(order)
        if base is None:
            whole = tensor.untyped_storage().nbytes() // tensor.itemsize
            base = part if part.is_contiguous() else part.as_strided([whole], [1], 0)
            name = f"input_{base.data_ptr()}_{'x'.join(map(str, base.shape))}"
            self.read[name] = base
        name = self._cut(name, base, part)
        if order != sorted(order):
            name = self("Transpose", name, perm=np.argsort(order).tolist())
        name = self.shaped(name, core.shape, own)
        return name if own == list(tensor.shape) else self("Expand", name, _ints(tensor.shape))

    def _cut(self, name: str, base: Tensor, part: Tensor) -> str:
        if part.is_contiguous() and part.numel() == base.numel():
            return self.shaped(name, base.shape, part.shape)
        strides = [base.numel(), *part.stride(), 1]
        grid = [outer // inner for outer, inner in pairwise(strides)]
        if math.prod(grid) == base.numel():
            starts = np.array(np.unravel_index(int(part.storage_offset()), grid))
            ends = starts + _ints([*part.shape, 1])
            if grid[-1] == 1:
                grid, starts, ends = grid[:-1], starts[:-1], ends[:-1]
            if (ends <= grid).all():
                block = self("Slice", self.shaped(name, base.shape, grid), starts, ends)
                return self.shaped(block, (ends - starts).tolist(), part.shape)
        places = torch.arange(base.numel()).as_strided(part.shape, part.stride(), part.storage_offset())
        return self("Gather", self.shaped(name, base.shape, [base.numel()]), places.numpy())


def _ints(values: Any) -> Array:
    return np.array(values, np.int64).reshape(-1)


def _op(name: str) -> Callable[..., str]:
    return lambda g, *names: g(name, *names)


def _reduction(name: str) -> Callable[..., str]:
    def reduce(g: _Translation, out: Tensor, x: Tensor, dims: Sequence[int] = (), keep: bool = False) -> str:
        if name != "ReduceMin" and list(dims or ()) == [0] and x.dtype == out.dtype == torch.float32:
            # A product with ones is many times faster than its own kernel for this axis.
            ones = np.full((1, len(x)), 1 / len(x) if name == "ReduceMean" else 1, np.float32)
            sums = g("MatMul", ones, g.shaped(g.of(x), x.shape, [len(x), out.numel()]))
            return g.shaped(sums, [1, out.numel()], out.shape)
        return g(name, g.of(x, out.dtype), _ints(dims or ()), keepdims=keep)

    return reduce


def _product(g: _Translation, out: Tensor, a: Tensor, b: Tensor) -> str:
    if b.dim() == 1:
        return g.shaped(_product(g, out, b[None], a.reshape(-1, len(b)).T), [1, out.numel()], out.shape)
    flips = [each.stride(-2) < each.stride(-1) for each in (a, b)]
    names = (g.of(each.mT if flip else each) for each, flip in zip((a, b), flips, strict=True))
    return g("FusedMatMul", *names, domain="com.microsoft", transA=flips[0], transB=flips[1])


def _softmax_backward(g: _Translation, out: Tensor, dy: Tensor, y: Tensor, axis: int, _: object) -> str:
    weighted = g("Mul", g.of(dy), g.of(y))
    return g("Sub", weighted, g("Mul", g.of(y), g("ReduceSum", weighted, _ints(axis))))


def _log_softmax_backward(g: _Translation, out: Tensor, dy: Tensor, y: Tensor, axis: int, _: object) -> str:
    return g("Sub", g.of(dy), g("Mul", g("Exp", g.of(y)), g("ReduceSum", g.of(dy), _ints(axis))))


def _slice_backward(g: _Translation, out: Tensor, dy: Tensor, sizes: list[int], axis: int, *part: int) -> str:
    start, end, step = slice(*part).indices(sizes[axis])
    if step != 1:
        raise NotImplementedError("a slice with a step")
    pads = np.zeros((2, len(sizes)), np.int64)
    pads[:, axis] = start, sizes[axis] - end
    return g("Pad", g.of(dy), pads.ravel())


def _layer_norm(g: _Translation, out: Tensor, x: Tensor, shape: list[int], *more: Any) -> list[str]:
    weight, bias, epsilon = more
    names = [f"norm_{len(g.nodes)}_{each}" for each in range(3)]
    inputs = [g.of(x), g.constant(np.ones(shape, np.float32)) if weight is None else g.of(weight)]
    inputs += [] if bias is None else [g.of(bias)]
    g.nodes.append(helper.make_node("LayerNormalization", inputs, names, axis=-len(shape), epsilon=epsilon))
    return names


def _clamp(g: _Translation, x: str, low: str | None = None, high: str | None = None) -> str:
    x = g("Max", x, low) if low else x
    return g("Min", x, high) if high else x


def _filled(g: _Translation, out: Tensor, value: float) -> str:
    return g("Expand", g.of(value, out.dtype), _ints(out.shape))


_ONE = np.float32(1)
_COMPARISONS = {
    "eq": _op("Equal"),
    "gt": _op("Greater"),
    "lt": _op("Less"),
    "ge": _op("GreaterOrEqual"),
    "le": _op("LessOrEqual"),
    "ne": lambda g, a, b: g("Not", g("Equal", a, b)),
}
_ELEMENTWISE: dict[str, Callable[..., str]] = _COMPARISONS | {
    **{name: _op(name.title()) for name in ("abs", "add", "div", "erf", "exp", "log", "mul", "neg")},
    **{name: _op(name.title()) for name in ("pow", "relu", "sqrt", "sub", "tanh", "where")},
    "bitwise_and": _op("And"),
    "bitwise_not": _op("Not"),
    "minimum": _op("Min"),
    "clone": _op("Identity"),
    "_to_copy": _op("Identity"),
    "rsqrt": lambda g, x: g("Reciprocal", g("Sqrt", x)),
    "rsub": lambda g, a, b: g("Sub", b, a),
    "clamp": _clamp,
    "masked_fill": lambda g, x, mask, value: g("Where", mask, value, x),
    "logaddexp": lambda g, a, b: g("Add", g("Max", a, b), g("Softplus", g("Neg", g("Abs", g("Sub", a, b))))),
    "tanh_backward": lambda g, dy, y: g("Mul", dy, g("Sub", _ONE, g("Mul", y, y))),
    "threshold_backward": lambda g, dy, y, low: g("Mul", dy, g.cast(g("Greater", y, low), np.float32)),
}
_OTHERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["mm", "bmm", "mv", "dot"], _product),
    **dict.fromkeys(["zeros_like", "new_zeros"], lambda g, out, *_: _filled(g, out, 0)),
    "ones_like": lambda g, out, _: _filled(g, out, 1),
    "scalar_tensor": _filled,
    "addmm": lambda g, out, c, a, b: g("Gemm", g.of(a), g.of(b.T), g.of(c), transB=1),
    "baddbmm": lambda g, out, c, a, b: g("Add", _product(g, out, a, b), g.of(c)),
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "amin": _reduction("ReduceMin"),
    "all": lambda g, out, x: g.cast(g("ReduceMin", g.of(x, torch.float32), keepdims=0), bool),
    "argmax": lambda g, out, x, axis, keep=False: g("ArgMax", g.of(x), axis=axis, keepdims=keep),
    "cat": lambda g, out, parts, axis=0: g("Concat", *(g.of(each, out.dtype) for each in parts), axis=axis),
    "stack": lambda g, out, parts, axis=0: g(
        "Concat", *(g.of(each.unsqueeze(axis), out.dtype) for each in parts), axis=axis
    ),
    "gather": lambda g, out, x, axis, index: g("GatherElements", g.of(x), g.of(index), axis=axis),
    "index_select": lambda g, out, x, axis, index: g("Gather", g.of(x), g.of(index), axis=axis),
    "index_add": lambda g, out, x, _, index, rows: g(
        "ScatterND", g.of(x), g.of(index[:, None]), g.of(rows), reduction="add"
    ),
    "_softmax": lambda g, out, x, axis, _: g("Softmax", g.of(x), axis=axis),
    "_log_softmax": lambda g, out, x, axis, _: g("LogSoftmax", g.of(x), axis=axis),
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _log_softmax_backward,
    "slice_backward": _slice_backward,
    "native_layer_norm": _layer_norm,
}
