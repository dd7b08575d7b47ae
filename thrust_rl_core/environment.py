"""The name, arguments and wrappers of an environment, as they are passed around."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from thrust_rl_core.errors import FormatError, printable
from thrust_rl_core.secret_arguments import PLACEHOLDER, masked

if TYPE_CHECKING:  # a supervisor needs this module, and is smaller without protobuf
    from thrust_rl_core.v1.learner_pb2 import Environment


@dataclass(frozen=True)
class EnvironmentSpec:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    wrappers: list[dict[str, Any]] = field(default_factory=list)  # each a `name` and `args`, innermost first

    @property
    def is_plain_id(self) -> bool:
        """Whether it can only be looked up in Gymnasium's registry, and so names no code to import."""
        return re.fullmatch(r"[\w.-]+(/[\w.-]+)?", self.name) is not None

    @property
    def code(self) -> list[str]:
        """The names in it that would be imported. A wrapper with a plain name is one of Gymnasium's."""
        wrappers = [each["name"] for each in self.wrappers if not each["name"].isidentifier()]
        return wrappers if self.is_plain_id else [self.name, *wrappers]

    @property
    def task(self) -> str:
        """The name without what varies between hosts: its file or module, and its version."""
        module, _, name = self.name.rpartition(":")
        if name in ("env", "raw_env", "parallel_env"):  # every one of PettingZoo's has these
            return re.split(r"[./\\]", module.removesuffix(".py"))[-1] + f":{name}"
        return re.sub(r"-v\d+$", "", name)

    @property
    def has_secrets(self) -> bool:
        return PLACEHOLDER in json.dumps([self.arguments, self.wrappers])

    def changed(self, arguments: Mapping[str, Any]) -> "EnvironmentSpec":
        return replace(self, arguments={**self.arguments, **arguments})

    def is_another_task_than(self, other: "EnvironmentSpec") -> bool:
        """Whether both are plain ids, and differ in more than their version."""
        return self.is_plain_id and other.is_plain_id and self.task != other.task

    def difference(self, expected: "EnvironmentSpec") -> str | None:
        """Say how this differs from the expected task, arguments and wrappers."""
        if self.task != expected.task:
            return printable(f"{self.name} in place of {expected.name}")
        differences = [
            f"{key} {self._shown(key)} in place of {expected._shown(key)}"
            for key in sorted({*self.arguments, *expected.arguments})
            if self.arguments.get(key, ...) != expected.arguments.get(key, ...)
        ]
        if self.wrapper_text != expected.wrapper_text:
            differences.append(f"the wrappers [{self.wrapper_text}] in place of [{expected.wrapper_text}]")
        return printable(", ".join(differences)) or None

    @property
    def wrapper_text(self) -> str:
        return ", ".join(
            each["name"].rpartition(":")[2]
            + (json.dumps(each["args"], sort_keys=True) if each["args"] else "")
            for each in self.wrappers
        )

    def _shown(self, key: str) -> str:
        return json.dumps(self.arguments[key]) if key in self.arguments else "unset"

    def wire_fields(self) -> dict[str, str]:
        """Return the fields of its `Environment` message."""
        arguments, wrappers = json.dumps(self.arguments), json.dumps(self.wrappers)
        return {"name": self.name, "arguments_json": arguments, "wrappers_json": wrappers}

    @classmethod
    def from_message(cls, message: "Environment") -> "EnvironmentSpec":
        try:
            if message.ByteSize() > 65536:
                raise ValueError
            arguments = json.loads(message.arguments_json or "{}")
            wrappers = json.loads(message.wrappers_json or "[]")
        except (ValueError, RecursionError):
            problem = "the environment's arguments and wrappers must be JSON of at most 64 KiB"
            raise FormatError(problem) from None
        return cls.checked(message.name, arguments, wrappers)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "EnvironmentSpec":
        """Build one from a run's stored config. Its name is empty if only the simulators gave one."""
        name, arguments = settings.get("env") or "", settings.get("env_args", {})
        return cls.checked(name, arguments, settings.get("wrappers", []))

    @classmethod
    def checked(cls, name: Any, arguments: Any, wrappers: Any) -> "EnvironmentSpec":
        """Build one from what a peer or a file says."""
        if not isinstance(name, str) or not isinstance(arguments, dict):
            raise FormatError("the environment's name must be text, and its arguments a JSON object")
        if not isinstance(wrappers, list) or not all(
            isinstance(each, dict)
            and isinstance(each.get("name"), str)
            and isinstance(each.get("args"), dict)
            for each in wrappers
        ):
            raise FormatError("the environment's wrappers must be a JSON list, each with a name and args")
        arguments = masked(arguments, is_stored=True)
        wrappers = [each | {"args": masked(each["args"], each["name"], is_stored=True)} for each in wrappers]
        return cls(name, arguments, wrappers)


def parse_changes(text: str) -> dict[str, Any]:
    """Read the arguments that `set-env` changes. An empty text has none."""
    from thrust_rl_core.v1.learner_pb2 import Environment

    return EnvironmentSpec.from_message(Environment(arguments_json=text)).arguments


def changes_json(arguments: Mapping[str, Any]) -> str:
    return json.dumps(dict(arguments), sort_keys=True) if arguments else ""
