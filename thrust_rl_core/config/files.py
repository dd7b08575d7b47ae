"""Reading a TOML or YAML file as people save it."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from thrust_rl_core.errors import UsageError


def read_settings(path: Path) -> dict[str, Any]:
    parsers = {".toml": _parse_toml, ".yaml": _parse_yaml, ".yml": _parse_yaml, ".json": _parse_yaml}
    if path.suffix.lower() not in parsers:
        raise UsageError(f"cannot tell the format of {path}. Name it .toml or .yaml.")
    try:
        settings = parsers[path.suffix.lower()](_text(path))
    except OSError as error:
        raise UsageError(f"cannot read the config {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise UsageError(f"cannot read the config {path}: {error}.") from error
    if not isinstance(settings, dict):
        raise UsageError(f"the config {path} should hold keys and values, such as lr: 0.001.")
    return settings


def _text(path: Path) -> str:
    data = path.read_bytes()
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8. Save the file as UTF-8") from error
    return re.sub(r"\r\n?", "\n", text)


def _parse_toml(text: str) -> Any:
    return tomllib.loads(text)


def _parse_yaml(text: str) -> Any:
    import yaml  # only here, since most simulators start without it

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise ValueError(f"line {key.start_mark.line + 1} sets {key.value} again. Keep one")
                seen.add(str(key.value))
            return super().construct_mapping(node, deep)

    # YAML 1.1 reads 3e-4 as text, 1:30 as 90 and 2026-01-02 as a date. Nobody means those here.
    number = r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?$|[-+]?\.(inf|nan)$"
    Loader.yaml_implicit_resolvers = {
        first: [(tag, rule) for tag, rule in rules if not tag.endswith((":int", ":float", ":timestamp"))]
        for first, rules in Loader.yaml_implicit_resolvers.items()
    }
    for kind, rule in (("int", r"[-+]?(0|[1-9][\d_]*)$"), ("float", r"(?![-+]?0\d+$)(" + number + ")")):
        Loader.add_implicit_resolver(f"tag:yaml.org,2002:{kind}", re.compile(rule), list("-+.0123456789"))
    try:
        settings = yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = f" (at line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{line}") from error
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from error
    return {} if settings is None else settings
