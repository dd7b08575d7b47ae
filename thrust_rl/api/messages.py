"""Messages as plain dictionaries."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the CLI starts sooner without protobuf
    from google.protobuf.message import Message

Json = dict[str, Any]


def as_json(message: "Message") -> Json:
    """Convert a message with numbers as numbers, and `None` for what is absent."""

    def convert(value: Any) -> Any:
        if hasattr(value, "DESCRIPTOR"):
            return as_json(value)
        if isinstance(value, str | int | float):
            return value
        return dict(sorted(value.items())) if hasattr(value, "items") else [convert(item) for item in value]

    fields = message.DESCRIPTOR.fields
    absent = {each.name for each in fields if each.has_presence and not message.HasField(each.name)}
    return {
        each.name: None if each.name in absent else convert(getattr(message, each.name)) for each in fields
    }
