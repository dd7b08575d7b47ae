"""Updates that are recorded once on the CPU, and then replayed without Python, as a CUDA graph is.

Small networks spend most of an update in Python, autograd and torch's dispatcher. A recording is the list of
kernels that came out of those. Most of them run in ONNX Runtime, many to a call, and the rest in torch.
Nothing is compiled, so only the first update is slow.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from thrust_rl_learner.runtime.onnx_kernels import Call, has_translation, in_onnx, storage_of, tensors_in

logger = logging.getLogger(__name__)

Kernel = Callable[[], object]

_DEPENDS_ON_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_aten = torch.ops.aten
# These say less about their results' memory than is so.
_PLAINER = {_aten._unsafe_view.default: _aten.view.default, _aten.lift_fresh.default: _aten.clone.default}


class Recorded:
    """Records the kernels of a function's first call, and replays them for the later ones.

    The function must take its inputs from tensors that stay in place, and do the same at every call. Each
    call returns the same tensor.
    """

    def __init__(self, function: Callable[[], Tensor]) -> None:
        self._function = function
        self._calls: list[Call] = []  # which keep the kernels' memory alive
        self._kernels: list[Kernel] = []
        self._result: Tensor | None = None

    def __call__(self) -> Tensor:
        if self._result is None:
            self._result = self._record()
        elif not self._kernels:
            return self._function()
        with torch.no_grad():
            for kernel in self._kernels:
                kernel()
        return self._result

    def _record(self) -> Tensor:
        """Call the function, and undo that if it can be replayed, so that the first call rounds as all do."""
        with _Recorder() as recorder:
            result = self._function()
        if unfit := [each for each in recorder.calls if _DEPENDS_ON_VALUES & {*each.operator.tags}]:
            logger.warning("the update reads a tensor's values (%s), so it runs more slowly", unfit[0].name)
            return result
        for tensor, before in reversed(recorder.touched):
            tensor.copy_(before)
        self._calls = _needed(recorder.calls, result)
        self._kernels = list(_kernels(_stages(self._calls), result))
        return result


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call] = []
        self.touched: list[tuple[Tensor, Tensor]] = []  # what a call may have changed, and a copy from before

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        func, kwargs = _PLAINER.get(func, func), kwargs or {}
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        detached = partial(tree_map_only, Tensor, Tensor.detach)
        call = Call(func, detached(args), detached(kwargs), outputs=[])
        if not has_translation(call):
            self.touched += [(each, each.clone()) for each in call.inputs if all(each.stride())]
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and not func._schema.is_mutable:
            result = result.contiguous()  # as ONNX Runtime will write it
        self.calls.append(call._replace(outputs=[each.detach() for each in tensors_in(result)]))
        return result


def _needed(calls: Sequence[Call], result: Tensor) -> list[Call]:
    """Leave out the calls that surely change no tensor, and whose results nothing reads."""
    read, needed = {storage_of(result)}, []
    for call in reversed(calls):
        if not has_translation(call) or read & {*map(storage_of, call.outputs)}:
            read |= {*map(storage_of, call.inputs)}
            needed.append(call)
    return needed[::-1]


def _stages(calls: Sequence[Call]) -> list[list[Call]]:
    """Sort calls into few stages: the even ones for ONNX Runtime, and the odd ones for torch.

    Torch's calls keep their order, and each is taken to change all of its tensors.
    """
    stages = defaultdict[int, list[Call]](list)
    written, read, latest_in_torch = defaultdict[int, int](int), defaultdict[int, int](int), 1
    for call in calls:
        inputs, outputs = [*map(storage_of, call.inputs)], [*map(storage_of, call.outputs)]
        stage = max((written[each] for each in inputs), default=0)
        if has_translation(call):
            stage += stage % 2
            read |= {each: max(read[each], stage) for each in inputs}
        else:
            stage = latest_in_torch = max(stage, latest_in_torch, *(read[each] for each in inputs)) | 1
            outputs += inputs
        written |= dict.fromkeys(outputs, stage)
        stages[stage].append(call)
    return [stages[each] for each in sorted(stages)]


def _kernels(stages: Sequence[Sequence[Call]], result: Tensor) -> Iterator[Kernel]:
    last_read = {storage_of(x): n for n, stage in enumerate(stages) for call in stage for x in call.inputs}
    last_read[storage_of(result)] = len(stages)
    for number, stage in enumerate(stages):
        wanted = [x for call in stage for x in call.outputs if last_read.get(storage_of(x), 0) > number]
        if has_translation(stage[0]):
            try:
                yield in_onnx(stage, wanted)
                continue
            except Exception as error:  # such as an operator that it lacks for some dtype
                logger.debug("%s kernels stay in torch: %s", len(stage), error)
        yield from map(_in_torch, stage)


def _in_torch(call: Call) -> Kernel:
    run = partial(call.operator, *call.args, **call.kwargs)
    if call.operator._schema.is_mutable or not call.outputs:
        return run
    return lambda: torch._foreach_copy_(call.outputs, tensors_in(run()))
