"""The API's plain types, and messages as plain dictionaries."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the CLI starts sooner without protobuf
    from google.protobuf.message import Message

Json = dict[str, Any]
Source = str | os.PathLike[str]


def as_json(message: "Message") -> Json:
    """Convert a message with numbers as numbers, and `None` for what is absent."""

    def convert(value: Any) -> Any:
        if hasattr(value, "DESCRIPTOR"):
            return as_json(value)
        if isinstance(value, str | int | float):
            return value
        return dict(sorted(value.items())) if hasattr(value, "items") else [convert(item) for item in value]

    values: Json = {}
    for field in message.DESCRIPTOR.fields:
        is_absent = field.has_presence and not message.HasField(field.name)
        values[field.name] = None if is_absent else convert(getattr(message, field.name))
    return values
