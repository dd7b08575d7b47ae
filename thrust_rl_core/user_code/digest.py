"""A digest of the user's environment and wrappers, by which an edit to their code is noticed.

It covers each named file or module and what that imports from beside it, or else a notebook's or
script's functions. Comments, layout, paths, data files and installed packages do not count.
"""

import ast
import hashlib
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType
from typing import Any

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.user_code import importing

_INSTALLED = {"site-packages", "dist-packages"}
_INNER = ("__func__", "fget", "env", "entry_point")


def code_digest(spec: EnvironmentSpec) -> str:
    """Return the digest, or nothing if there is no such code here. None of the code is run."""
    texts: list[str] = []
    for name in dict.fromkeys([spec.name, *spec.code]):
        if name in importing.provided:
            texts += _definitions(importing.provided[name])
            name = str(getattr(importing.provided[name], "entry_point", "")).partition("<")[0]  # of an id
        if where := name.rpartition(":")[0]:
            try:
                texts += sorted(_sources(where))
            except (OSError, SyntaxError, ValueError, RecursionError):
                return ""  # importing it will say what is wrong
    length = 20 if importing.provided.keys() & {spec.name, *spec.code} else 16
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:length] if texts else ""


def files_digest(spec: EnvironmentSpec) -> str:
    """Return the digest unless objects were handed over, since those cannot be edited during a run."""
    return "" if importing.provided.keys() & {spec.name, *spec.code} else code_digest(spec)


def was_edited(old_digest: str, new_digest: str) -> bool:
    """Return whether two digests differ. Those of other lengths are unknown, or made by other rules."""
    return len(old_digest) == len(new_digest) and old_digest != new_digest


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
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+:\w+", str(node.value)):
            yield from _files_of(root, str(node.value).partition(":")[0])  # the entry point of an id
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            for alias in node.names:
                folder = path.parents[node.level - 1] if node.level else root
                yield from _files_of(folder, f"{node.module or ''}.{alias.name}")


def _files_of(folder: Path, module: str) -> Iterator[Path]:
    """Yield the files below `folder` that importing a dotted name would run."""
    for part in filter(str.isidentifier, module.split(".")):
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part


def _definitions(thing: Any) -> list[str]:
    """Return the source of the notebook's functions that an object reaches, and their constants."""
    waiting, seen, trees, values = [("", thing)], {}, list[ast.AST](), []
    while waiting:
        name, each = waiting.pop()
        if isinstance(each, int | float | str):
            values.append((name, each))
        elif id(each) not in seen:
            seen[id(each)] = each  # which keeps its id from being used again
            with suppress(OSError, SyntaxError, ValueError):  # it has no source, or a name has no value yet
                waiting += _parts(each, trees)
    nodes = [node for tree in trees for node in ast.walk(tree)]
    variables = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    variables |= {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and type(node.ctx) is ast.Store
    }
    return [*map(ast.unparse, trees), *(repr(value) for name, value in values if name not in variables)]


def _parts(thing: Any, trees: list[ast.AST]) -> list[tuple[str, Any]]:
    """Return what an object is made of, by name. A function's source is added to `trees`."""
    if isinstance(thing, partial):
        return [("", each) for each in (thing.func, *thing.args, *thing.keywords.values())]
    if not isinstance(
        thing, type | FunctionType
    ):  # it may be a method, a property, a wrapper or an id's entry
        return [("", type(thing)), *(("", getattr(thing, name)) for name in _INNER if name in dir(thing))]
    if thing.__module__ != "__main__" and "<" not in thing.__qualname__:
        return []
    if isinstance(thing, type):
        members = [(name, each) for name, each in vars(thing).items() if callable(each) or name[0] != "_"]
        return members + [("", base) for base in thing.__bases__]
    trees.append(tree := ast.parse(textwrap.dedent(inspect.getsource(thing))))
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    names -= {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store
    }
    outer = thing.__globals__ | dict(inspect.getclosurevars(thing).nonlocals)
    return [(name, outer.get(name)) for name in sorted(names - {*thing.__code__.co_varnames})]
