"""The name and arguments of an environment, as they are passed around."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from thrust_rl_core.errors import FormatError
from thrust_rl_core.v1 import learner_pb2


@dataclass(frozen=True)
class EnvironmentSpec:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def is_plain_id(self) -> bool:
        """Whether it can only be looked up in Gymnasium's registry, and so names no code to import."""
        return re.fullmatch(r"[\w.-]+(/[\w.-]+)?", self.name) is not None

    def is_another_task_than(self, other: "EnvironmentSpec") -> bool:
        """Whether both are plain ids, and differ in more than their version."""
        tasks = {re.sub(r"-v\d+$", "", spec.name) for spec in (self, other)}
        return self.is_plain_id and other.is_plain_id and len(tasks) > 1

    def to_message(self) -> learner_pb2.Environment:
        return learner_pb2.Environment(name=self.name, arguments_json=json.dumps(self.arguments))

    @classmethod
    def from_message(cls, message: learner_pb2.Environment) -> "EnvironmentSpec":
        try:
            arguments = json.loads(message.arguments_json or "{}")
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict) or message.ByteSize() > 65536:
            raise FormatError("the environment's arguments must be a JSON object of at most 64 KiB")
        return cls(message.name, arguments)
