"""The name and arguments of an environment, as they are passed around."""

import json
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from thrust_rl_core.errors import FormatError, printable

if TYPE_CHECKING:  # a supervisor needs this module, and is smaller without protobuf
    from thrust_rl_core.v1.learner_pb2 import Environment


@dataclass(frozen=True)
class EnvironmentSpec:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def is_plain_id(self) -> bool:
        """Whether it can only be looked up in Gymnasium's registry, and so names no code to import."""
        return re.fullmatch(r"[\w.-]+(/[\w.-]+)?", self.name) is not None

    @property
    def task(self) -> str:
        """The name without what varies between hosts: its file or module, and its version."""
        return re.sub(r"-v\d+$", "", self.name.rpartition(":")[2])

    def is_another_task_than(self, other: "EnvironmentSpec") -> bool:
        """Whether both are plain ids, and differ in more than their version."""
        return self.is_plain_id and other.is_plain_id and self.task != other.task

    def difference(self, expected: "EnvironmentSpec") -> str | None:
        """Say how this differs from the expected task and arguments."""
        if self.task != expected.task:
            return printable(f"{self.name} in place of {expected.name}")
        differences = [
            f"{key} {self._shown(key)} in place of {expected._shown(key)}"
            for key in sorted({*self.arguments, *expected.arguments})
            if self.arguments.get(key, ...) != expected.arguments.get(key, ...)
        ]
        return printable(", ".join(differences)) or None

    def _shown(self, key: str) -> str:
        return json.dumps(self.arguments[key]) if key in self.arguments else "unset"

    def wire_fields(self) -> dict[str, str]:
        """Return the fields of its `Environment` message."""
        return {"name": self.name, "arguments_json": json.dumps(self.arguments)}

    @classmethod
    def from_message(cls, message: "Environment") -> "EnvironmentSpec":
        try:
            arguments = json.loads(message.arguments_json or "{}")
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict) or message.ByteSize() > 65536:
            raise FormatError("the environment's arguments must be a JSON object of at most 64 KiB")
        return cls(message.name, arguments)
