"""Running an encoder's ONNX graph, which takes its weights as inputs."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError, UsageError, printable

INPUT = "features"


def encode(graph: bytes, weights: Mapping[str, Array], features: Array) -> Array:
    """Map scaled features [N, D] to what the MLP takes, [N, F]."""
    session, names = _session(graph)
    try:
        encoded: Array = session.run(None, {INPUT: features, **{name: weights[name] for name in names}})[0]
    except Exception as error:  # ONNX Runtime's errors have no base of their own
        raise FormatError(f"the snapshot's encoder cannot be run: {printable(str(error))}") from error
    return encoded


@lru_cache(16)  # the graph is the same in every version of a policy
def _session(graph: bytes) -> tuple[Any, list[str]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise UsageError("this policy has an encoder, which needs: pip install onnxruntime") from error

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise FormatError(f"the snapshot's encoder cannot be read: {printable(str(error))}") from error
    return session, [each.name for each in session.get_inputs() if each.name != INPUT]
