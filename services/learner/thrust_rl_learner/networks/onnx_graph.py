"""An encoder as an ONNX graph that takes its weights as inputs, and so serves every version."""

import logging
import os
import warnings

import torch
from torch import Tensor, nn

from thrust_rl_core.errors import UsageError, printable
from thrust_rl_core.policy import onnx_encoder
from thrust_rl_learner.networks.state_dict import weights_of
from thrust_rl_learner.runtime.process import set_while_training

PREFIX = "encoder."


class _WithWeightsAsInputs(nn.Module):
    def __init__(self, encoder: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.inner, self._names = encoder, names

    def forward(self, features: Tensor, weights: list[Tensor]) -> Tensor:
        named = dict(zip(self._names, weights, strict=True))
        encoded: Tensor = torch.func.functional_call(self.inner, named, features)
        return encoded


def export_encoder(encoder: nn.Module | None, width: int) -> bytes | None:
    """Return the ONNX graph of an encoder that takes `width` features, if there is an encoder."""
    if encoder is None:
        return None
    weights = {PREFIX + name: weight for name, weight in weights_of(encoder).items()}
    samples = [weight.detach().clone() for weight in weights.values()]
    features = torch.zeros(2, width, device=samples[0].device if samples else None)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    set_while_training(logging.getLogger("torch.onnx"), "level", logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _WithWeightsAsInputs(encoder, [name.removeprefix(PREFIX) for name in weights]).eval(),
                (features, samples),
                input_names=[onnx_encoder.INPUT, *weights],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC}, [None] * len(samples)),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = printable(str(error.__cause__ or error).strip().splitlines()[0], 200)
        raise UsageError(
            f"the encoder cannot be exported to ONNX: {cause}",
            "Use plain torch operations, with no branch on the data.",
        ) from error
    assert program
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")  # stack traces, with the paths of this host
    data: bytes = model.SerializeToString()
    return data
