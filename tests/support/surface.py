"""Describes the public surface as JSON, through public names alone, for comparison with a release's."""

import importlib
import inspect
import re

from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from pydantic import BaseModel

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
PROTOCOL_METHODS = ("__enter__", "__exit__", "__iter__", "__len__")


def resolve(path):
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


def parameters(function):
    """List the parameters as "name KIND required" or "name KIND optional"."""
    return [
        f"{each.name} {each.kind.name} "
        + ("required" if each.default is each.empty and each.kind.name not in VARIADIC else "optional")
        for each in inspect.signature(function).parameters.values()
    ]


def broken_calls(released, current):
    """Say in which ways a call that fits the released parameters may fail to fit the current ones."""
    old, new = ([tuple(each.split()) for each in side] for side in (released, current))
    old_order, new_order = ([name for name, kind, _ in side if kind in POSITIONAL] for side in (old, new))
    if new_order[: len(old_order)] != old_order:
        yield f"the positional parameters were {old_order}, and are {new_order}"
    kinds = {name: kind for name, kind, _ in new}
    for name, kind, _ in old:
        if kind in VARIADIC:
            if kind not in kinds.values():
                yield f"{name} is gone"
            elif kind == "VAR_POSITIONAL" and len(new_order) > len(old_order):
                yield f"a new positional parameter takes the first of {name}"
        elif kinds.get(name) not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is gone, or is passed in another way"
    required = {name for name, _, need in old if need == "required"}
    yield from (
        f"{name} is now required" for name, _, need in new if need == "required" and name not in required
    )


def members(cls):
    """Map the public methods of a class to their parameters, and its other public members to None."""
    names = set(getattr(cls, "_fields", ()))
    for base in cls.__mro__:
        if base.__module__.startswith("thrust_rl"):
            names |= {*vars(base), *inspect.get_annotations(base)}
    if issubclass(cls, BaseModel):
        names -= set(dir(BaseModel))
    return {
        name: parameters(member) if callable(member := getattr(cls, name, None)) else None
        for name in sorted(names)
        if not name.startswith("_") or name in PROTOCOL_METHODS
    }


def describe(thing):
    """Describe a function, or a class with its members and the methods that a subclass must write."""
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing)}
    description = {"members": members(thing), "abstract": sorted(getattr(thing, "__abstractmethods__", ()))}
    # A config's parameters are its keys, which are described apart, and an error takes any arguments.
    if not issubclass(thing, BaseModel | Exception):
        description["parameters"] = parameters(thing)
    return description


def breaches(released, thing):
    """Say what code that was written for the released description would miss in `thing`."""
    current = describe(thing)
    if "parameters" in released:
        yield from broken_calls(released["parameters"], current["parameters"])
    for name, old in released.get("members", {}).items():
        if name not in current["members"]:
            yield f"{name} is gone"
        elif (old is None) != (current["members"][name] is None):
            yield f"{name} changed between a method and an attribute"
        elif old is not None:
            yield from (f"{name}: {each}" for each in broken_calls(old, current["members"][name]))
    for name in set(current.get("abstract", ())) - set(released.get("abstract", ())):
        yield f"a subclass must now write {name}"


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
