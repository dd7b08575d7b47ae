"""Reading a TOML, YAML or .env file as people save it.

Each parser is imported when it is needed, since most simulators start without any.
"""

import io
import re
from functools import cache
from pathlib import Path
from typing import Any

from thrust_rl_core.errors import UsageError

PLACEHOLDERS = ("index", "port", "workdir")
MAX_VALUES = 100_000


def holds_variables(path: Path) -> bool:
    return path.name.lower().startswith(".env") or path.suffix.lower() == ".env"


def read_settings(path: Path) -> dict[str, Any]:
    """Return a file's keys and values. Those of a .env file are environment variables."""
    parsers = {".toml": _parse_toml, ".yaml": _parse_yaml, ".yml": _parse_yaml, ".json": _parse_yaml}
    parse = parsers.get(path.suffix.lower())
    if parse is None and not holds_variables(path):
        raise UsageError(f"cannot tell the format of {path}", "Name it .toml, .yaml or .env.")
    try:
        settings = (parse or _parse_variables)(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the config {path}: {error.strerror}", "Check the path.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"cannot read the config {path}: it is not UTF-8", "Save it as UTF-8.") from error
    except RecursionError:
        problem = f"cannot read the config {path}: it is nested too deeply, or holds itself."
        raise UsageError(problem) from None
    except ValueError as error:
        raise UsageError(f"cannot read the config {path}: {error}.") from error
    if not isinstance(settings, dict):
        raise UsageError(f"the config {path} should hold keys and values, such as lr: 0.001.")
    return settings


def _parse_variables(text: str) -> dict[str, str]:
    from dotenv.parser import parse_stream

    variables = {}
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and binding.value is None):
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            raise ValueError(f"line {line} should be NAME=VALUE")
        if binding.key:
            variables[binding.key] = binding.value or ""
    return variables


def _parse_toml(text: str) -> Any:
    import tomllib

    return tomllib.loads(text)


def _parse_yaml(text: str) -> Any:
    import yaml

    @cache
    def size(node: yaml.Node) -> int:
        """Count the values that a node stands for, with each alias written out."""
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(size(key) + size(value) for key, value in node.value)
        return 1 + (sum(map(size, node.value)) if isinstance(node, yaml.SequenceNode) else 0)

    class Loader(yaml.SafeLoader):
        def construct_document(self, node: yaml.Node) -> Any:
            if size(node) > MAX_VALUES:
                raise ValueError(f"with its aliases written out, it has over {MAX_VALUES:,} values")
            return super().construct_document(node)

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise ValueError(f"line {key.start_mark.line + 1} sets {key.value} again. Keep one")
                seen.add(str(key.value))
            return super().construct_mapping(node, deep)

    def table_or_placeholder(loader: Loader, node: yaml.MappingNode) -> Any:
        """Read an unquoted {port} as the text that was meant."""
        table = loader.construct_mapping(node, deep=True)
        names = (name for name in PLACEHOLDERS if node.flow_style and table == {name: None})
        return next((f"{{{name}}}" for name in names), table)

    Loader.add_constructor("tag:yaml.org,2002:map", table_or_placeholder)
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
