"""An algorithm's weights, optimisers and observation scaling, as snapshots and checkpoints hold them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache

from thrust_rl_core.archive import under_prefix, with_prefix
from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError
from thrust_rl_core.policy.snapshot import Activation, Actor, Mode
from thrust_rl_core.spaces.actions import Distribution
from thrust_rl_learner.algorithms.base import Setup, State
from thrust_rl_learner.buffers.normalization import ObservationScaler
from thrust_rl_learner.networks.state_dict import (
    Optimiser,
    Weight,
    assign,
    copy_in,
    copy_out,
    difference,
    named_tensors,
    shapes_of,
)


def observation_scaler(setup: Setup, unit: bool = False) -> ObservationScaler:
    scale = setup.config.observations.scale
    return ObservationScaler(setup.spaces.observation, scale, setup.has_encoder, unit, setup.history)


class ModelState:
    """Copies named weights, torch's or NumPy's, out to snapshots and checkpoints, and back in.

    The policy is the weights named `actor.*`, which are an `MLP`, and those named `encoder.*` or `memory.*`.
    """

    def __init__(
        self,
        setup: Setup,
        weights: Mapping[str, Weight],
        optimisers: Sequence[Optimiser],
        activation: Activation,
        distribution: Distribution,
        export_encoder: Callable[[], bytes | None] = lambda: None,
    ) -> None:
        self.weights = weights
        self.optimisers = optimisers
        spaces, scale = setup.spaces, setup.config.observations.scale
        self.scaler = observation_scaler(setup)
        self.state_scaler = spaces.state and ObservationScaler(spaces.state, scale, False, name="state")
        self.memory = setup.policy_memory
        self._activation = activation
        self._distribution = distribution
        self._encoder_graph = cache(export_encoder)
        names = (name for name in weights if name.startswith(("actor.", "encoder.", "memory.")))
        self._policy = {name.removeprefix("actor."): weights[name] for name in names}

    def actor(self, mode: Mode, reward_scale: float) -> Actor:
        network = (self._activation, self._distribution, mode, copy_out(self._policy), self.scaler.scaling)
        return Actor(*network, self._encoder_graph(), reward_scale, memory=self.memory)

    @contextmanager
    def policy_unchanged(self) -> Iterator[None]:
        """Undo what the block does to the policy's weights."""
        before = copy_out(self._policy)
        yield
        assign(self._policy, before)

    def tensors(self) -> dict[str, Array]:
        scaling = self.scaler.tensors() | (self.state_scaler.tensors() if self.state_scaler else {})
        return copy_out(named_tensors(self.weights, self.optimisers)) | scaling

    def load(self, arrays: Mapping[str, Array]) -> None:
        copy_in(named_tensors(self.weights, self.optimisers), arrays)
        self.scaler.load(arrays)
        if self.state_scaler:
            self.state_scaler.load(arrays)

    def start_from(self, actor: Actor, state: State | None) -> bool:
        """Take an earlier policy, and its other networks if they fit. Return whether they did."""
        self.check_memory(actor)
        ours = {"distribution": self._distribution, "activation": self._activation, **shapes_of(self._policy)}
        theirs = {"distribution": actor.distribution, "activation": actor.activation}
        if mismatch := difference(theirs | shapes_of(actor.weights), ours):
            raise FormatError(f"its {mismatch}")
        self.scaler.start_from(actor.scaling)
        assign(self._policy, actor.weights)
        saved = under_prefix("weights/", state.tensors) if state else {}
        try:
            copy_in(named_tensors(self.weights), with_prefix("weights/", saved))
        except FormatError:
            return False
        if self.state_scaler and state:
            self.state_scaler.load(state.tensors)
        return True

    def check_memory(self, actor: Actor) -> None:
        """Refuse an earlier policy whose memory is not this run's."""
        if actor.memory != self.memory:
            theirs, ours = (str(each or "no memory") for each in (actor.memory, self.memory))
            raise FormatError(f"it has {theirs}, and this run has {ours}")
