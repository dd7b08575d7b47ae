"""One version of a policy, with all that acting needs, and its way over the wire."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from thrust_rl_core import DEFAULT_POLICY, archive
from thrust_rl_core.arrays import Array
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError
from thrust_rl_core.limits import MAX_SNAPSHOT_BYTES, SNAPSHOT_PIECE_BYTES
from thrust_rl_core.v1.policy_pb2 import PolicySnapshot

Activation = Literal["tanh", "relu"]
Distribution = Literal["categorical", "gaussian", "squashed_gaussian"]
Mode = Literal["random", "sample", "greedy"]


@dataclass(frozen=True, eq=False)
class Actor:
    """A multilayer perceptron, and how its outputs become actions.

    `weights` has `layers.<i>.weight` [out, in] and `layers.<i>.bias` [out], and for a
    Gaussian `log_std` [A].
    """

    activation: Activation
    distribution: Distribution
    mode: Mode
    weights: Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Snapshot:
    version: int
    actor: Actor
    spaces: dict[str, Any]  # as `Spaces.to_json` gives them
    environment: dict[str, Any] = field(default_factory=dict)  # its `name` and `arguments`
    policy_id: str = DEFAULT_POLICY

    @property
    def environment_spec(self) -> EnvironmentSpec:
        """The environment that it was trained in."""
        name, arguments = self.environment.get("name", ""), self.environment.get("arguments", {})
        if not isinstance(name, str) or not isinstance(arguments, dict):
            raise FormatError("its environment is malformed")
        return EnvironmentSpec(name, arguments)

    @cached_property
    def data(self) -> bytes:
        """The snapshot as a file, serialised once however many ask."""
        header = {
            "policy_id": self.policy_id,
            "version": self.version,
            "spaces": self.spaces,
            "environment": self.environment,
            "preprocessing": {"type": "flatten"},
            "network": {"type": "mlp", "activation": self.actor.activation},
            "distribution": self.actor.distribution,
            "mode": self.actor.mode,
        }
        return archive.pack("snapshot", header, self.actor.weights)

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
            _known("preprocessing", header["preprocessing"]["type"], ("flatten",))
            _known("network", header["network"]["type"], ("mlp",))
            actor = Actor(
                _known("activation", header["network"]["activation"], get_args(Activation)),
                _known("distribution", header["distribution"], get_args(Distribution)),
                _known("mode", header["mode"], get_args(Mode)),
                weights,
            )
            for name, weight in weights.items():
                archive.check_tensor(weight, np.float32, name)
            version = int(archive.number(header["version"], "version"))
            environment = dict(header["environment"])
            return cls(version, actor, header["spaces"], environment, str(header["policy_id"]))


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
