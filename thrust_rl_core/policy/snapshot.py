"""One version of a policy, with all that acting needs, and its way over the wire."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from thrust_rl_core import DEFAULT_POLICY, archive
from thrust_rl_core.arrays import Array
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError
from thrust_rl_core.limits import MAX_MEMORY_SIZE, MAX_SNAPSHOT_BYTES, MAX_VALUE_BINS, SNAPSHOT_PIECE_BYTES
from thrust_rl_core.policy.memory import Memory
from thrust_rl_core.policy.normalization import CLIP, Scaling
from thrust_rl_core.policy_mapping import SHARED, PolicyMapping, checked_mapping
from thrust_rl_core.spaces.actions import Distribution
from thrust_rl_core.v1.policy_pb2 import PolicySnapshot

Activation = Literal["tanh", "relu"]
Mode = Literal["random", "sample", "greedy", "epsilon_greedy"]

_MEAN, _STD, _GRAPH = "observation.mean", "observation.std", "onnx"


class Exploration(NamedTuple):
    """Temporally extended ε-greedy (Dabney et al., 2021): a random action is held for several steps."""

    epsilon: float  # the chance that a step which holds no action draws one
    max_repeat: int  # it is held for k steps with a chance in proportion to 1/k², cut off at this


@dataclass(frozen=True, eq=False)
class Actor:
    """A multilayer perceptron, what comes before it, and how its outputs become actions.

    `weights` has `layers.<i>.weight` [out, in] and `layers.<i>.bias` [out], for a Gaussian
    `log_std` with an entry for each real element, and whatever the encoder and a GRU take.
    """

    activation: Activation
    distribution: Distribution
    mode: Mode
    weights: Mapping[str, Array]
    scaling: Scaling | None = None
    encoder: bytes | None = None  # an ONNX graph
    reward_scale: float = 1.0  # what training divides rewards by; acting does not need it
    value_bins: int = 0  # if any, the network gives each choice a histogram of returns, and not a logit
    exploration: Exploration | None = None  # for the mode `epsilon_greedy`
    noise_correlation: float = 0.0  # of a Gaussian's noise between steps; a reader may ignore it
    memory: Memory | None = None


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One version of a policy, with its spaces and the environment that it was trained in."""

    version: int
    actor: Actor
    spaces: dict[str, Any]  # as `Spaces.to_json` gives them
    environment: dict[str, Any] = field(default_factory=dict)  # its `name`, `arguments` and `wrappers`
    policy_id: str = DEFAULT_POLICY
    roles: PolicyMapping = SHARED
    masked: bool = False  # whether it was trained with action masks, and so needs them

    @property
    def environment_spec(self) -> EnvironmentSpec:
        """The environment that it was trained in."""
        given = self.environment
        arguments, wrappers = given.get("arguments", {}), given.get("wrappers", [])
        return EnvironmentSpec.checked(given.get("name", ""), arguments, wrappers)

    @property
    def format(self) -> int:
        """The oldest format that can state it."""
        if "state" in self.spaces or self.actor.memory:
            return 3
        return 2 if self.actor.value_bins or self.actor.exploration else 1

    @cached_property
    def data(self) -> bytes:
        """The snapshot as a file, serialised once however many ask."""
        actor = self.actor
        tensors = dict(actor.weights)
        preprocessing: dict[str, Any] = {"type": "flatten", "reward_scale": actor.reward_scale}
        if actor.scaling:
            preprocessing |= {"type": "scale", "clip": CLIP, "count": actor.scaling.count}
            tensors |= {_MEAN: actor.scaling.mean, _STD: actor.scaling.std}
        if actor.encoder:
            tensors[_GRAPH] = np.frombuffer(actor.encoder, np.uint8)
        header: dict[str, Any] = {
            "policy_id": self.policy_id,
            "version": self.version,
            "spaces": self.spaces,
            "environment": self.environment,
            "roles": self.roles,
            "masked": self.masked,
            "preprocessing": preprocessing,
            "network": {"type": "onnx+mlp" if actor.encoder else "mlp", "activation": actor.activation},
            "distribution": actor.distribution,
            "mode": actor.mode,
        }
        if actor.noise_correlation:
            header["noise_correlation"] = actor.noise_correlation
        if actor.memory:
            header["memory"] = actor.memory._asdict()
        if self.format > 1:
            header["format"] = self.format
            header["network"]["value_bins"] = actor.value_bins
            header["exploration"] = actor.exploration and actor.exploration._asdict()
        return archive.pack("snapshot", header, tensors)

    @cached_property
    def _checksum(self) -> bytes:
        return hashlib.sha256(self.data).digest()

    def pieces(self) -> list[PolicySnapshot]:
        return [
            PolicySnapshot(
                policy_id=self.policy_id,
                version=self.version,
                checksum=self._checksum,
                size=len(self.data),
                offset=offset,
                data=self.data[offset : offset + SNAPSHOT_PIECE_BYTES],
            )
            for offset in range(0, len(self.data), SNAPSHOT_PIECE_BYTES)
        ]

    @classmethod
    def parse(cls, data: bytes) -> "Snapshot":
        header, weights = archive.unpack(data, "snapshot")
        with archive.malformed_as_error():
            preprocessing, network = header["preprocessing"], header["network"]
            scaled = _known("preprocessing", preprocessing["type"], ("flatten", "scale")) == "scale"
            encoded = _known("network", network["type"], ("mlp", "onnx+mlp")) == "onnx+mlp"
            graph = weights.pop(_GRAPH).tobytes() if encoded else None
            for name, weight in weights.items():
                archive.check_tensor(weight, np.float32, name)
            scaling = None
            if scaled:
                count = archive.number(preprocessing["count"], "count of observations")
                scaling = Scaling(weights.pop(_MEAN), weights.pop(_STD), count)
            actor = Actor(
                _known("activation", network["activation"], get_args(Activation)),
                _known("distribution", header["distribution"], get_args(Distribution)),
                _known("mode", header["mode"], get_args(Mode)),
                weights,
                scaling,
                graph,
                archive.number(preprocessing.get("reward_scale", 1.0), "reward scale", high=1e39),
                int(archive.number(network.get("value_bins", 0), "number of bins", high=MAX_VALUE_BINS)),
                _exploration(header["exploration"]) if header["mode"] == "epsilon_greedy" else None,
                archive.number(header.get("noise_correlation", 0.0), "noise correlation", high=1),
                _memory(header["memory"]) if "memory" in header else None,
            )
            snapshot = cls(
                int(archive.number(header["version"], "version")),
                actor,
                header["spaces"],
                dict(header["environment"]),
                str(header["policy_id"]),
                checked_mapping(header.get("roles", SHARED)),
                bool(header.get("masked")),
            )
        vars(snapshot)["data"] = data  # so that it is passed on as it came
        return snapshot


def _exploration(fields: Mapping[str, Any]) -> Exploration:
    epsilon = archive.number(fields["epsilon"], "epsilon", high=1)
    return Exploration(epsilon, int(archive.number(fields["max_repeat"], "max_repeat", 1, 2**20)))


def _memory(fields: Mapping[str, Any]) -> Memory:
    size = int(archive.number(fields["size"], "size of memory", 1, MAX_MEMORY_SIZE))
    return Memory(_known("memory", fields["kind"], ("history", "gru")), size)


def _known(what: str, value: Any, known: tuple[str, ...]) -> Any:
    if value not in known:
        raise FormatError(f"its {what} is {value!r:.60}, which needs a newer thrust-rl")
    return value


class SnapshotAssembler:
    """Puts the pieces of snapshots together."""

    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, piece: PolicySnapshot) -> bytes | None:
        """Take the next piece, and return the whole file if it was the last."""
        if piece.offset == 0:
            self._data.clear()
        if piece.offset != len(self._data) or piece.size > MAX_SNAPSHOT_BYTES:
            raise FormatError("a snapshot's pieces are out of order, or it is over the size limit")
        self._data += piece.data
        if len(self._data) < piece.size:
            return None
        if hashlib.sha256(self._data).digest() != piece.checksum:
            raise FormatError("a snapshot was damaged on its way (its checksum does not match)")
        return bytes(self._data)
