"""Describes flags, JSON keys and the protocol as text, for comparison with a release's."""

import importlib
import re

from google.protobuf.descriptor_pb2 import FieldDescriptorProto


def command_line(help_text):
    """Read a command's arguments, and its options with whether each takes a value, from its help."""
    usage = " ".join(help_text.partition("\n\n")[0].split())
    options = {}
    for entry in re.split(r"\n(?=  -)", help_text.partition("\nOptions:")[2])[1:]:
        flags, value = re.match(r"  ((?:-[\w-]+(?:, | / )?)+)( \S)?", entry).groups()
        kind = ("required " if "required]" in entry else "") + ("value" if value else "switch")
        options |= dict.fromkeys(re.findall(r"-[\w-]+", flags), kind)
    return {"arguments": usage.partition("[OPTIONS]")[2].split(), "options": options}


def dotted(value, prefix=""):
    """Yield each entry of nested JSON under its dotted key. The rows of a list share the list's key."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield f"{prefix}{name}", each
            yield from dotted(each, f"{prefix}{name}.")
    elif isinstance(value, list):
        for each in value:
            yield from dotted(each, prefix)


def keys(value):
    return sorted({key for key, _ in dotted(value)})


def protocol(module):
    """List the RPCs, fields and enum values of a generated protobuf module, each as a line of text."""
    file = importlib.import_module(module).DESCRIPTOR
    lines = [
        f"rpc {method.full_name}({'stream ' * method.client_streaming}{method.input_type.full_name}) "
        f"returns ({'stream ' * method.server_streaming}{method.output_type.full_name})"
        for service in file.services_by_name.values()
        for method in service.methods
    ]
    messages, enums = list(file.message_types_by_name.values()), list(file.enum_types_by_name.values())
    while messages:
        message = messages.pop()
        messages += message.nested_types
        enums += message.enum_types
        lines += [f"message {message.full_name}", *map(_field, message.fields)]
    lines += [f"enum {enum.full_name}.{each.name} = {each.number}" for enum in enums for each in enum.values]
    return sorted(lines)


def _field(field):
    named = field.message_type or field.enum_type
    kind = named.full_name if named else FieldDescriptorProto.Type.Name(field.type)
    # Newer releases of protobuf have `is_repeated` in place of `label`.
    repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED
    label = "repeated " if repeated else "optional " if field.has_presence else ""
    oneof = f" in {field.containing_oneof.name}" if field.containing_oneof else ""
    return f"field {field.full_name} = {field.number}: {label}{kind}{oneof}"
