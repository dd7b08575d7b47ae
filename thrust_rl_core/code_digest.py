"""A digest of the user's environment and wrappers, by which an edit to their code is noticed.

It covers each named file or module and what that imports from beside it, or else the classes and functions
that a notebook or script defined. Comments, layout, paths, data files and installed packages do not count.
"""

import ast
import dis
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from thrust_rl_core import importing
from thrust_rl_core.environment import EnvironmentSpec

_INSTALLED = {"site-packages", "dist-packages"}


def code_digest(spec: EnvironmentSpec) -> str:
    """Return the digest, or nothing if there is no such code here. None of the code is run."""
    texts: list[str] = []
    for name in dict.fromkeys([spec.name, *spec.code]):
        if name in importing.provided:
            texts += _describe(importing.provided[name], [])
        elif where := name.rpartition(":")[0]:
            try:
                texts += sorted(_sources(where))
            except (OSError, SyntaxError, ValueError, RecursionError):
                return ""  # importing it will say what is wrong
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16] if texts else ""


def files_digest(spec: EnvironmentSpec) -> str:
    """Return the digest unless objects were handed over, since those cannot be edited during a run."""
    return "" if importing.provided.keys() & {spec.name, *spec.code} else code_digest(spec)


def _sources(where: str) -> Iterator[str]:
    """Yield the source of a file or module, and of all that it imports from the same folder."""
    if where.endswith(".py"):
        waiting = [Path(where).expanduser().resolve()]
        root = waiting[0].parent
    elif top := PathFinder.find_spec(where.partition(".")[0], [*sys.path, str(Path.cwd())]):
        root = Path(next(iter(top.submodule_search_locations or [top.origin or ""]))).parent
        waiting = [] if _INSTALLED & set(root.parts) else list(_files_of(root, where))
    else:
        return
    seen = set(waiting)
    while waiting:
        path = waiting.pop()
        tree = ast.parse(path.read_bytes())
        yield ast.unparse(tree)
        for file in _imported_files(tree, path, root):
            if file not in seen:
                seen.add(file)
                waiting.append(file)


def _imported_files(tree: ast.Module, path: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_of(root, alias.name)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            for alias in node.names:
                folder = path.parents[node.level - 1] if node.level else root
                yield from _files_of(folder, f"{node.module or ''}.{alias.name}")


def _files_of(folder: Path, module: str) -> Iterator[Path]:
    """Yield the files below `folder` that importing a dotted name would run."""
    for part in filter(str.isidentifier, module.split(".")):
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part


def _describe(thing: Any, seen: list[Any]) -> Iterator[str]:
    """Yield the code and the constants that an object reaches. Whatever is mutable is left out."""
    if isinstance(thing, int | float | str | bytes | None):
        yield repr(thing)
    elif not any(thing is each for each in seen):
        seen.append(thing)
        for part in _parts(thing):
            yield from _describe(part, seen)


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, tuple):
        return list(thing)
    if isinstance(thing, partial):
        return [thing.func, thing.args, *sorted(thing.keywords.items())]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts]
    if not isinstance(thing, type | FunctionType):  # a method, a property, a wrapper, or a registry's entry
        names = ("__func__", "fget", "env", "entry_point")
        return [type(thing), *(getattr(thing, name) for name in names if name in dir(thing))]
    if thing.__module__ != "__main__" and "<" not in thing.__qualname__:
        return [thing.__qualname__]
    if isinstance(thing, type):
        members = sorted(vars(thing).items())
        return [thing.__bases__, *(each for each in members if callable(each[1]) or each[0][:2] != "__")]
    parts = [thing.__code__, thing.__defaults__, *sorted((thing.__kwdefaults__ or {}).items())]
    for cell in thing.__closure__ or ():
        with suppress(ValueError):  # it is empty
            parts.append(cell.cell_contents)
    return parts + [
        thing.__globals__[name] for name in _globals_of(thing.__code__) if name in thing.__globals__
    ]


def _globals_of(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_of(constant)
