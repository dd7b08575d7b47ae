"""An algorithm's encoder, as its setup asks for it."""

from collections.abc import Callable
from functools import partial

from torch import nn

from thrust_rl_learner.algorithms.base import Setup
from thrust_rl_learner.networks.encoders import build_encoder
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.networks.onnx_graph import export_encoder


def encoder_for(setup: Setup) -> tuple[nn.Module | None, int, Callable[[], bytes | None]]:
    """Return the encoder if there is one, the width of the MLPs' input, and a function that exports it."""
    seed, history = child_seed(setup.seed, 4), setup.history
    encoder, width = build_encoder(setup.config.observations, setup.spaces, seed, history)
    return encoder, width, partial(export_encoder, encoder, history.width)
