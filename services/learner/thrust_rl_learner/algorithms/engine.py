"""What holds an algorithm's networks and does its arithmetic: `autograd` or `by_hand`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from thrust_rl_core.arrays import Array
from thrust_rl_core.config import OnPolicyConfig, SACConfig
from thrust_rl_core.config.schema import ObservationConfig
from thrust_rl_core.errors import FormatError
from thrust_rl_core.policy.snapshot import Activation, Actor, Distribution, Mode
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.algorithms.base import Losses, Setup, State
from thrust_rl_learner.buffers.normalization import ObservationScaler
from thrust_rl_learner.buffers.rollout_queue import RolloutBatch
from thrust_rl_learner.networks.state_dict import (
    Live,
    Optimiser,
    assign,
    copy_in,
    copy_out,
    difference,
    named_tensors,
    shapes_of,
)


def has_encoder(config: ObservationConfig, spaces: Spaces) -> bool:
    return (
        any(leaf.image_axes for leaf in spaces.observation.leaves)
        if config.encoder == "auto"
        else config.encoder != "none"
    )


def sac_widths(setup: Setup) -> list[int]:
    """Checkpoints depend on this rule, so it cannot change."""
    is_small = setup.spaces.observation.width + setup.spaces.action.size <= 16
    return setup.config.sac.hidden or ([128, 128] if is_small else [256, 256])


def suits_hand(setup: Setup) -> bool:
    """Whether an engine `by_hand` can do the work, if that is to be on the CPU."""
    config = setup.config
    return config.fast_paths and setup.group.size == 1 and not has_encoder(config.observations, setup.spaces)


class Engine(ABC):
    weights: Mapping[str, Live]  # the policy's are `actor.*` and `encoder.*`
    optimisers: Sequence[Optimiser]
    device = "cpu"

    def __init__(self, setup: Setup, activation: Activation, distribution: Distribution) -> None:
        observations, spaces = setup.config.observations, setup.spaces
        self._activation, self._distribution = activation, distribution
        self.scaler = ObservationScaler(
            spaces.observation, observations.scale, has_encoder(observations, spaces)
        )

    @cached_property
    def graph(self) -> bytes | None:
        """The encoder as ONNX, if there is one."""
        return None

    def actor(self, mode: Mode, reward_scale: float) -> Actor:
        weights = copy_out(self._policy_weights)
        return Actor(
            self._activation, self._distribution, mode, weights, self.scaler.scaling, self.graph, reward_scale
        )

    def tensors(self) -> dict[str, Array]:
        return copy_out(named_tensors(self.weights, self.optimisers)) | self.scaler.tensors()

    def load(self, arrays: Mapping[str, Array]) -> None:
        copy_in(named_tensors(self.weights, self.optimisers), arrays)
        self.scaler.load(arrays)

    def start_from(self, actor: Actor, state: State | None) -> bool:
        """Take an earlier policy, and its other networks if they fit. Return whether they did."""
        ours = {
            "distribution": self._distribution,
            "activation": self._activation,
            **shapes_of(self._policy_weights),
        }
        theirs = {
            "distribution": actor.distribution,
            "activation": actor.activation,
            **shapes_of(actor.weights),
        }
        if mismatch := difference(theirs, ours):
            raise FormatError(f"its {mismatch}")
        self.scaler.start_from(actor.scaling)
        assign(self._policy_weights, actor.weights)
        saved = (
            {name: each for name, each in state.tensors.items() if name.startswith("weights/")}
            if state
            else {}
        )
        try:
            copy_in(named_tensors(self.weights), saved)
        except FormatError:
            return False
        return True

    @cached_property
    def _policy_weights(self) -> dict[str, Live]:
        return {
            name.removeprefix("actor."): each
            for name, each in self.weights.items()
            if name.startswith(("actor.", "encoder."))
        }


class Progress(NamedTuple):
    """What an on-policy update gave."""

    losses: Losses
    target_square: float  # the mean square of the value targets


class OnPolicyEngine(Engine):
    """Its updates return None where something was not finite, and take no step from there on."""

    def __init__(self, setup: Setup, config: OnPolicyConfig) -> None:
        super().__init__(
            setup, config.activation, "gaussian" if setup.spaces.action.continuous else "categorical"
        )
        self._config = config

    @abstractmethod
    def a2c(self, steps: RolloutBatch, rate: float) -> Progress | None:
        """Take one gradient step."""

    @abstractmethod
    def ppo(
        self, steps: RolloutBatch, minibatches: Sequence[Array], clip: float, rate: float
    ) -> Progress | None:
        """Take a gradient step on each of these sets of rows."""

    def _groups(self, names: Sequence[str]) -> list[tuple[list[str], float]]:
        """Sort parameters into those that are clipped together, each with its multiple of the rate."""
        actor, critic, encoder = (
            [name for name in names if name.startswith(part)] for part in ("actor.", "critic.", "encoder.")
        )
        if self._config.shared_trunk:
            return [(actor + critic + encoder, 1.0)]
        return [
            group
            for group in ((actor, 1.0), (critic, self._config.critic_lr_ratio), (encoder, 1.0))
            if group[0]
        ]


class SACEngine(Engine):
    def __init__(self, setup: Setup) -> None:
        self._config: SACConfig = setup.config.sac
        self._hidden = sac_widths(setup)
        super().__init__(setup, self._config.activation, "squashed_gaussian")
        target = self._config.target_entropy
        self.target_entropy = -setup.spaces.action.size if target is None else target

    @abstractmethod
    def update(self, indices: Array, noise: Array, reward_scale: float, rate: float) -> Losses | None:
        """Train on these places of the replay. `noise` is [2, B, A]: for the next actions, and for these.

        Return None where something was not finite, and take no step from there on.
        """
